//! What Ollama's own API says of one model. Its OpenAI-compatible API says none of it.

use super::dialect::{Dialect, ThinkingSwitch};
use crate::canonical::Abilities;
use crate::json::{LenientDocument, LenientValue};

/// Ollama's name for each ability that a model may lack. It ignores what a model lacks, or refuses it.
const CAPABILITIES: [(&str, Abilities); 2] =
    [("vision", Abilities::IMAGES), ("tools", Abilities::TOOLS)];

#[derive(Clone, Debug, PartialEq)]
pub struct OllamaModel {
    /// The length that it was trained for, which Ollama never exceeds.
    pub context_length_max: Option<u32>,
    /// The length that its Modelfile sets, or that it was last loaded with.
    pub context_length: Option<u32>,
    pub is_loaded: bool,
    lacks: Abilities,
    can_think: bool,
    /// Ollama passes its prompts on to another host.
    is_remote: bool,
    /// The size of the system message and the examples that its Modelfile adds to a prompt.
    added_prompt_bytes: u32,
}

impl OllamaModel {
    /// Reads the reply of `/api/show`.
    pub fn read(page: &str) -> Self {
        let page = LenientDocument::scan(page);
        let [capabilities, parameters, info, system, messages, remote] = page.root().pick([
            "capabilities",
            "parameters",
            "model_info",
            "system",
            "messages",
            "remote_host",
        ]);
        // Older versions list no capabilities.
        let has =
            |name| !capabilities.is_array() || capabilities.items().any(|it| it.inside() == name);
        let lacking = CAPABILITIES.into_iter().filter(|&(name, _)| !has(name));
        let architecture = info.get("general.architecture").inside();
        let trained = info.get(&format!("{architecture}.context_length")).count();
        let is_remote = !remote.is_blank();
        // A model in Ollama's cloud is never loaded here, and has its whole context.
        let context_length = num_ctx(parameters).or(trained.filter(|_| is_remote));
        let added_bytes = system.raw().len() + messages.raw().len();
        Self {
            context_length_max: trained,
            context_length: context_length.map(|set| set.min(trained.unwrap_or(set))),
            is_loaded: false,
            lacks: lacking.map(|(_, ability)| ability).collect(),
            can_think: has("thinking"),
            is_remote,
            added_prompt_bytes: u32::try_from(added_bytes).unwrap_or(u32::MAX),
        }
    }

    /// Reads the reply of `/api/ps`. A model that is not loaded keeps the length that it had.
    pub fn read_loaded(&mut self, name: &str, page: &str) {
        let page = LenientDocument::scan(page);
        let mut loaded = page.root().get("models").items();
        let own = loaded.find(|it| is_same_model(it.get("name").inside(), name));
        self.is_loaded = own.is_some();
        let length = own.and_then(|it| it.get("context_length").count());
        self.context_length = length.filter(|&it| it > 0).or(self.context_length);
    }

    /// This corrects the probes too, since Ollama answers at 200 when it ignores something.
    pub fn apply(&self, dialect: &mut Dialect) {
        dialect.abilities -= self.lacks | Abilities::FORCED_TOOL;
        if !self.can_think {
            dialect.thinking_switch = ThinkingSwitch::Omitted;
        }
        dialect.retains_data |= self.is_remote;
        dialect.added_prompt_bytes = self.added_prompt_bytes;
        dialect.context_is_assumed = self.context_length.is_none();
    }
}

/// Ollama ignores letter case, and takes a name with no tag for the one tagged `latest`.
pub fn is_same_model(one: &str, other: &str) -> bool {
    let [one, other] = [one, other].map(|name| name.strip_suffix(":latest").unwrap_or(name));
    one.eq_ignore_ascii_case(other)
}

fn num_ctx(parameters: LenientValue<'_>) -> Option<u32> {
    let parameters = parameters.string()?;
    let value = (parameters.lines()).find_map(|line| line.strip_prefix("num_ctx"))?;
    value.trim().parse().ok().filter(|&length| length > 0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::Engine;

    #[test]
    fn a_model_in_the_cloud_retains_data() {
        let retains = |page| {
            let mut dialect = Engine::Ollama.dialect();
            OllamaModel::read(page).apply(&mut dialect);
            dialect.retains_data
        };
        assert!(retains(r#"{"remote_host": "https://ollama.com:443"}"#));
        assert!(!retains(r#"{"capabilities": ["completion"]}"#));
    }
}
