//! Learns what a server is and what it serves from what it says of itself.

use std::collections::HashMap;

use super::ollama::is_same_model;
use super::{Dialect, Engine, TemplateFamily};
use crate::canonical::{Abilities, Fault};
use crate::json::{LenientDocument, LenientValue, Splice};
use crate::net::Endpoint;

/// Each provider's domain, which covers its subdomains, and the path of its API.
const PROVIDERS: [(&str, Engine, &str); 13] = [
    ("deepseek.com", Engine::DeepSeek, "/v1"),
    ("together.xyz", Engine::Together, "/v1"),
    ("together.ai", Engine::Together, "/v1"),
    ("fireworks.ai", Engine::Fireworks, "/inference/v1"),
    ("groq.com", Engine::Groq, "/openai/v1"),
    ("deepinfra.com", Engine::DeepInfra, "/v1/openai"),
    ("mistral.ai", Engine::Mistral, "/v1"),
    ("openrouter.ai", Engine::OpenRouter, "/api/v1"),
    ("openai.com", Engine::OpenAi, "/v1"),
    ("openai.azure.com", Engine::Azure, "/openai/v1"),
    ("cognitiveservices.azure.com", Engine::Azure, "/openai/v1"),
    ("services.ai.azure.com", Engine::Azure, "/openai/v1"),
    (
        "generativelanguage.googleapis.com",
        Engine::Gemini,
        "/v1beta/openai",
    ),
];

/// A page of an upstream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Path {
    /// Appended to the route's base URL.
    Base(&'static str),
    /// From the server's root.
    Root(&'static str),
}

impl Path {
    /// A whole POST to this page.
    pub fn post(self, endpoint: &Endpoint, body: Splice) -> Splice {
        self.post_with(endpoint, b"", body)
    }

    /// The same with further header lines, each of which ends in CRLF.
    pub fn post_with(self, endpoint: &Endpoint, lines: &[u8], body: Splice) -> Splice {
        match self {
            Self::Base(path) => endpoint.post_below(endpoint.base_path(), path, lines, body),
            Self::Root(path) => endpoint.post_below(endpoint.root_path(), path, lines, body),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Server {
    pub engine: Engine,
    pub models: Vec<ListedModel>,
    /// How many requests it runs at once.
    pub slots: Option<u32>,
    /// How many texts it embeds or scores in one request.
    pub batch_inputs_max: Option<u32>,
    pub images: Option<bool>,
    pub tools: Option<bool>,
    /// It was started with a flag that has it cut a prompt that is too long.
    pub truncates: bool,
    /// What its chat template shows, if it gives that out.
    pub template: Option<TemplateFamily>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ListedModel {
    pub id: String,
    /// The name by which a request selects it, where that is not its id.
    pub request_name: Option<String>,
    pub context_length: Option<u32>,
}

/// The hosted provider at a host name, if there is a preset for it.
pub fn hosted(host: &str) -> Option<Engine> {
    provider(host).map(|(engine, _)| engine)
}

/// Where a host has its API, if its URL does not say.
pub fn base_path(host: &str) -> &'static str {
    provider(host).map_or("/v1", |(_, path)| path)
}

fn provider(host: &str) -> Option<(Engine, &'static str)> {
    let host = format!(".{}", host.trim_end_matches('.').to_lowercase());
    let covers = |domain: &str| {
        host.strip_suffix(domain)
            .is_some_and(|it| it.ends_with('.'))
    };
    let mut providers = PROVIDERS.into_iter();
    providers.find_map(|(domain, engine, path)| covers(domain).then_some((engine, path)))
}

/// Fails only if the model list cannot be read.
pub fn identify(
    host: &str,
    configured: Option<Engine>,
    mut get: impl FnMut(Path) -> Result<Vec<u8>, Fault>,
) -> Result<Server, Fault> {
    let mut get = |path| get(path).map(|body| String::from_utf8_lossy(&body).into_owned());
    let listing = match get(Path::Base("/models")) {
        Err(absent @ Fault::Misconfigured { status: 404 }) => {
            let info = get(Path::Root("/info")).unwrap_or_default();
            return Server::of_tei(LenientDocument::scan(&info).root()).ok_or(absent);
        }
        listing => listing?,
    };
    let listing = LenientDocument::scan(&listing);
    let listing = listing.root();
    let entries = if listing.is_array() {
        listing
    } else {
        listing.try_pick(["data"]).ok_or(Fault::Broken)?[0]
    };
    let mut page = |path| get(Path::Root(path)).unwrap_or_default();
    let engine = configured
        .or_else(|| hosted(host))
        .or_else(|| entries.items().find_map(owner))
        .unwrap_or_else(|| by_own_pages(&mut page));
    let mut server = Server {
        models: entries.items().filter_map(|it| model(engine, it)).collect(),
        ..Server::unknown(engine)
    };
    match engine {
        Engine::LlamaCpp => server.read_props(LenientDocument::scan(&page("/props")).root()),
        Engine::Sglang => {
            let settings = page("/server_info");
            let flag = LenientDocument::scan(&settings)
                .root()
                .get("allow_auto_truncate")
                .boolean();
            server.truncates = flag == Some(true);
        }
        Engine::Ollama => server.read_loaded(LenientDocument::scan(&page("/api/ps")).root()),
        _ => {}
    }
    Ok(server)
}

impl Server {
    /// A server that has said nothing of itself.
    pub fn unknown(engine: Engine) -> Self {
        Self {
            engine,
            models: Vec::new(),
            slots: None,
            batch_inputs_max: None,
            images: None,
            tools: None,
            template: None,
            truncates: false,
        }
    }

    /// TEI has no model list, and describes its one model on a page of its own.
    fn of_tei(info: LenientValue<'_>) -> Option<Self> {
        let model = ListedModel {
            id: (info.get("served_model_name").or(info.get("model_id"))).string()?,
            request_name: None,
            context_length: length(info.get("max_input_length")),
        };
        Some(Self {
            models: vec![model],
            batch_inputs_max: Some(length(info.get("max_client_batch_size"))?),
            ..Self::unknown(Engine::Tei)
        })
    }

    /// The entry of the model that a route's `model` names.
    pub fn listing(&self, name: &str) -> Option<&ListedModel> {
        let is_named = |listed: &&ListedModel| match self.engine {
            // These two answer to any name.
            Engine::LlamaCpp | Engine::Tei if self.models.len() == 1 => true,
            Engine::Gemini if listed.id.strip_prefix("models/") == Some(name) => true,
            Engine::Ollama => is_same_model(&listed.id, name),
            _ => listed.id == name || listed.request_name.as_deref() == Some(name),
        };
        self.models.iter().find(is_named)
    }

    pub fn apply(&self, dialect: &mut Dialect) {
        if let Some(slots) = self.slots {
            dialect.choices_max = slots;
            dialect.abilities.set(Abilities::CHOICES, slots > 1);
        }
        if let Some(images) = self.images {
            dialect.abilities.set(Abilities::IMAGES, images);
        }
        if let Some(tools) = self.tools {
            dialect
                .abilities
                .set(Abilities::TOOLS | Abilities::FORCED_TOOL, tools);
        }
    }

    fn read_props(&mut self, props: LenientValue<'_>) {
        self.slots = props.get("total_slots").count().filter(|&slots| slots > 0);
        self.images = props.get("modalities").get("vision").boolean();
        self.tools = props
            .get("chat_template_caps")
            .get("supports_tools")
            .boolean();
        self.template = TemplateFamily::in_config(props.raw());
        let per_slot = length(props.get("default_generation_settings").get("n_ctx"));
        for model in &mut self.models {
            model.context_length = model.context_length.or(per_slot);
        }
    }

    /// Ollama tells the context length of loaded models only.
    fn read_loaded(&mut self, processes: LenientValue<'_>) {
        let loaded = processes.get("models").items().filter_map(|loaded| {
            let [name, context_length] = loaded.pick(["name", "context_length"]);
            Some((name.string()?, length(context_length)))
        });
        let loaded: HashMap<_, _> = loaded.collect();
        for model in &mut self.models {
            if let Some(&length) = loaded.get(&model.id) {
                model.context_length = length;
            }
        }
    }
}

fn owner(entry: LenientValue<'_>) -> Option<Engine> {
    match entry.get("owned_by").inside() {
        "vllm" => Some(Engine::Vllm),
        "sglang" => Some(Engine::Sglang),
        "llamacpp" => Some(Engine::LlamaCpp),
        "library" | "ollama" => Some(Engine::Ollama),
        _ => None,
    }
}

fn by_own_pages(page: &mut impl FnMut(&'static str) -> String) -> Engine {
    let mut has = |path, field| {
        !LenientDocument::scan(&page(path))
            .root()
            .get(field)
            .raw()
            .is_empty()
    };
    if has("/props", "default_generation_settings") {
        Engine::LlamaCpp
    } else if has("/api/ps", "models") {
        Engine::Ollama
    } else {
        Engine::Generic
    }
}

fn model(engine: Engine, entry: LenientValue<'_>) -> Option<ListedModel> {
    let [id, parent, meta, lengths @ ..] = entry.pick([
        "id",
        "parent",
        "meta",
        "max_model_len",
        "context_length",
        "max_context_length",
        "context_window",
    ]);
    // `n_ctx_train` is left out, because it is far more than a slot holds.
    let mut lengths = [meta.get("n_ctx")].into_iter().chain(lengths);
    let id = id.string()?;
    // Under an adapter's bare name, SGLang serves the base model.
    let base = parent.string().filter(|_| engine == Engine::Sglang);
    Some(ListedModel {
        request_name: base.map(|base| format!("{base}:{id}")),
        id,
        context_length: lengths.find_map(length),
    })
}

fn length(value: LenientValue<'_>) -> Option<u32> {
    value.count().filter(|&length| length > 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn identified(host: &str, pages: &[(&str, &str)]) -> Result<Server, Fault> {
        identify(host, None, |(Path::Base(path) | Path::Root(path))| {
            let page = pages.iter().find(|(known, _)| *known == path);
            let page = page.ok_or(Fault::Misconfigured { status: 404 })?;
            Ok(page.1.into())
        })
    }

    #[test]
    fn engines_are_told_by_owner_host_or_their_own_pages() {
        let engine = |host, pages: &[_]| identified(host, pages).unwrap().engine;
        let plain = ("/models", r#"{"data":[{"id":"m","owned_by":"me"}]}"#);
        let vllm = ("/models", r#"{"data":[{"id":"m","owned_by":"vllm"}]}"#);
        assert_eq!(engine("gpu", &[vllm]), Engine::Vllm);
        assert_eq!(engine("API.groq.com", &[plain]), Engine::Groq);
        assert_eq!(engine("api.eu.mistral.ai", &[plain]), Engine::Mistral);
        assert_eq!(engine("eu.api.openai.com", &[plain]), Engine::OpenAi);
        assert_eq!(engine("shop.openai.azure.com", &[plain]), Engine::Azure);
        assert_eq!(
            engine("generativelanguage.googleapis.com", &[plain]),
            Engine::Gemini
        );
        assert_eq!(engine("notmistral.ai", &[plain]), Engine::Generic);
        assert_eq!(
            engine("gpu", &[plain, ("/api/ps", r#"{"models":[]}"#)]),
            Engine::Ollama
        );
        assert_eq!(
            engine("gpu", &[plain, ("/props", "<html>")]),
            Engine::Generic
        );
        assert_eq!(
            identified("gpu", &[("/models", "<html>")]),
            Err(Fault::Broken)
        );
    }

    #[test]
    fn llama_cpp_tells_its_slots_context_and_template() {
        let models = r#"{"data":[{"id":"m","owned_by":"llamacpp","meta":{"n_ctx_train":8192}}]}"#;
        let props = r#"{"total_slots":2,"default_generation_settings":{"n_ctx":1024},
            "modalities":{"vision":false},"chat_template_caps":{"supports_tools":false}}"#;
        let server = identified("gpu", &[("/models", models), ("/props", props)]).unwrap();
        assert_eq!(server.models[0].context_length, Some(1024));

        let mut dialect = server.engine.dialect();
        server.apply(&mut dialect);
        assert_eq!(dialect.choices_max, 2);
        assert!(
            !dialect
                .abilities
                .intersects(Abilities::TOOLS | Abilities::IMAGES)
        );
    }

    #[test]
    fn ollama_tells_the_context_of_loaded_models() {
        let models = r#"{"data":[{"id":"a:8b","owned_by":"library"},{"id":"b:1b"}]}"#;
        let loaded = r#"{"models":[{"name":"b:1b","context_length":4096}]}"#;
        let server = identified("gpu", &[("/models", models), ("/api/ps", loaded)]).unwrap();
        let lengths: Vec<_> = server.models.iter().map(|it| it.context_length).collect();
        assert_eq!(lengths, [None, Some(4096)]);
    }
}
