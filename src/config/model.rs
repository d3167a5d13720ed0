//! Models and their routes: as written, and checked.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use http::HeaderName;
use serde::Deserialize;
use toml::Spanned;

use super::Secret;
use super::access::{self, HeadersTable, ProxySetting, TextOrSecret};
use super::family::DeclaredReasoning;
use super::members::{Discovery, DnsServerAddress, MemberSource, RoutePlace};
use super::problem::ConfigProblem;
use super::request_fields::{self, PassedName};
use super::values::{AbilityName, AnyCase, BaseUrl, Count, FilePath, PriceTable};
use crate::canonical::{Abilities, ModelKind, Prices};
use crate::engine::{Engine, ExtraBody, Family, ModelFamily, Overrides, Reasoning, detect};
use crate::routing::QUEUE_WAIT_DEFAULT;
use crate::tokens::TokenizerSource;

const NAME_BYTES_MAX: usize = 256;
/// No client could ask for a name with one of these, since they are taken off or refused before
/// the model is looked up.
const RESERVED_SUFFIXES: [&str; 4] = [":nitro", ":floor", ":free", ":online"];

#[derive(Clone, Debug, PartialEq)]
pub struct ModelConfig {
    /// The id and the aliases are lowercase.
    pub id: String,
    pub aliases: Vec<String>,
    pub kind: ModelKind,
    /// The first dimensions of an embedding are a vector of their own.
    pub matryoshka: bool,
    pub context_length: u32,
    pub prices: Prices,
    pub tokenizer: Option<TokenizerSource>,
    pub family: ModelFamily,
    /// This replaces what the family says.
    pub reasoning: Option<Reasoning>,
    pub tool_stream: bool,
    /// How long a request may wait when every route is full.
    pub queue_wait: Duration,
    /// The fleet adds the templates' members to these.
    pub routes: Vec<RouteConfig>,
    pub templates: Vec<RouteTemplate>,
}

impl ModelConfig {
    /// A model with every optional key left out.
    pub fn new(id: String, context_length: u32, prices: Prices, routes: Vec<RouteConfig>) -> Self {
        Self {
            family: family_by_name(&id, routes.iter().map(|it| &*it.model), &[]),
            reasoning: None,
            id,
            aliases: Vec::new(),
            kind: ModelKind::Chat,
            matryoshka: false,
            context_length,
            prices,
            tokenizer: None,
            queue_wait: QUEUE_WAIT_DEFAULT,
            tool_stream: false,
            routes,
            templates: Vec::new(),
        }
    }

    /// Looks for the model's family among the operator's too.
    pub fn find_family(&mut self, families: &[Family]) {
        let of_templates = self.templates.iter().map(|it| &*it.model);
        let names = self.routes.iter().map(|it| &*it.model).chain(of_templates);
        self.family = family_by_name(&self.id, names, families);
    }

    /// The fields in any route's `pass_through`, each with the ability that stands for it.
    pub fn passed_fields(&self) -> impl Iterator<Item = (&String, Abilities)> {
        self.passed_names()
            .into_iter()
            .zip(Abilities::of_passed_fields())
    }

    fn passed_names(&self) -> BTreeSet<&String> {
        let of_templates = self.templates.iter().flat_map(|it| &it.pass_through);
        let of_routes = self.routes.iter().flat_map(|it| &it.pass_through);
        of_routes.chain(of_templates).collect()
    }

    /// The trusted route, if it may be probed.
    pub fn reference(&self) -> Option<&RouteConfig> {
        self.routes.iter().find(|it| it.reference && it.probe)
    }
}

/// An id such as `team-chat` says nothing of the family, but an upstream's name for it may.
fn family_by_name<'a>(
    id: &'a str,
    upstream_names: impl Iterator<Item = &'a str> + Clone,
    families: &[Family],
) -> ModelFamily {
    ModelFamily::find(upstream_names.chain([id]), families)
}

/// The settings of a route for each member that a source lists.
pub type RouteTemplate = RouteConfig<MemberSource>;

#[derive(Clone, Debug, PartialEq)]
pub struct RouteConfig<Place = BaseUrl> {
    pub name: String,
    pub url: Place,
    /// `None` means that the engine is detected.
    pub engine: Option<Engine>,
    /// The upstream's name for the model.
    pub model: String,
    pub api_key: Option<Secret>,
    pub headers: Vec<(HeaderName, TextOrSecret)>,
    pub proxy: ProxySetting,
    pub ca_file: Option<PathBuf>,
    pub dialect: Overrides,
    pub max_output_tokens: Option<u32>,
    pub pass_through: Vec<String>,
    pub extra_body: ExtraBody,
    /// `None` means the length that the engine reports, or else the model's.
    pub context_length: Option<u32>,
    pub supported: Abilities,
    pub unsupported: Abilities,
    /// `None` means that the dialect decides.
    pub retains_data: Option<bool>,
    pub max_concurrent: Option<u32>,
    /// How many texts one request to embed or score may have. `None` means the engine's own limit.
    pub max_batch: Option<u32>,
    pub overflow: bool,
    pub cost: Option<Prices>,
    pub probe: bool,
    pub reference: bool,
    pub verdict: Option<VerdictOverride>,
    pub drain: bool,
    /// The route was made from a template.
    pub is_member: bool,
    /// The URL with the host's name, if `url` has an address that was found for it.
    pub named_url: Option<BaseUrl>,
}

impl<Place> RouteConfig<Place> {
    /// The same settings at another place.
    pub fn at<Other>(self, url: Other) -> RouteConfig<Other> {
        RouteConfig {
            url,
            name: self.name,
            engine: self.engine,
            model: self.model,
            api_key: self.api_key,
            headers: self.headers,
            proxy: self.proxy,
            ca_file: self.ca_file,
            dialect: self.dialect,
            max_output_tokens: self.max_output_tokens,
            pass_through: self.pass_through,
            extra_body: self.extra_body,
            context_length: self.context_length,
            supported: self.supported,
            unsupported: self.unsupported,
            retains_data: self.retains_data,
            max_concurrent: self.max_concurrent,
            max_batch: self.max_batch,
            overflow: self.overflow,
            cost: self.cost,
            probe: self.probe,
            reference: self.reference,
            verdict: self.verdict,
            drain: self.drain,
            is_member: self.is_member,
            named_url: self.named_url,
        }
    }
}

impl RouteConfig {
    /// A route with every optional key left out.
    pub fn new(name: String, url: BaseUrl, model: String) -> Self {
        Self {
            name,
            url,
            engine: None,
            model,
            api_key: None,
            headers: Vec::new(),
            proxy: ProxySetting::default(),
            ca_file: None,
            dialect: Overrides::default(),
            max_output_tokens: None,
            pass_through: Vec::new(),
            extra_body: ExtraBody::default(),
            context_length: None,
            supported: Abilities::empty(),
            unsupported: Abilities::empty(),
            retains_data: None,
            max_concurrent: None,
            max_batch: None,
            overflow: false,
            cost: None,
            probe: true,
            reference: false,
            verdict: None,
            drain: false,
            is_member: false,
            named_url: None,
        }
    }

    /// The engine, where it is known without asking the route.
    pub fn presumed_engine(&self) -> Option<Engine> {
        let hosted = || detect::hosted(self.url.url().host_str()?);
        self.engine.or_else(hosted)
    }
}

/// A verdict that the operator sets, in place of the one from verification.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum VerdictOverride {
    Pass,
    Fail,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[models]] table")]
pub struct ModelTable {
    id: Spanned<String>,
    #[serde(default)]
    aliases: Vec<Spanned<String>>,
    kind: Option<AnyCase<ModelKind>>,
    #[serde(default)]
    matryoshka: bool,
    context_length: Count,
    price: PriceTable,
    tokenizer: Option<String>,
    queue_seconds: Option<u32>,
    family: Option<Spanned<String>>,
    reasoning: Option<DeclaredReasoning>,
    #[serde(default)]
    tool_stream: bool,
    #[serde(default)]
    routes: Vec<RouteTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[models.routes]] table")]
struct RouteTable {
    name: Spanned<String>,
    url: Option<BaseUrl>,
    urls_file: Option<FilePath>,
    discover: Option<AnyCase<Discovery>>,
    dns_server: Option<DnsServerAddress>,
    engine: Option<Engine>,
    model: Option<Spanned<String>>,
    api_key_env: Option<Spanned<String>>,
    api_key_file: Option<FilePath>,
    #[serde(default)]
    headers: HeadersTable,
    proxy: Option<Spanned<toml::Value>>,
    ca_file: Option<FilePath>,
    #[serde(default)]
    dialect: Overrides,
    max_output_tokens: Option<Count>,
    #[serde(default)]
    pass_through: Vec<PassedName>,
    #[serde(default)]
    extra_body: ExtraBody,
    context_length: Option<Count>,
    #[serde(default)]
    supported: Vec<AbilityName>,
    #[serde(default)]
    unsupported: Vec<AbilityName>,
    retains_data: Option<bool>,
    max_concurrent: Option<Count>,
    max_batch: Option<Count>,
    #[serde(default)]
    overflow: bool,
    cost: Option<PriceTable>,
    probe: Option<bool>,
    #[serde(default)]
    reference: bool,
    verdict: Option<AnyCase<VerdictOverride>>,
    #[serde(default)]
    drain: bool,
}

pub fn check_all(
    tables: Vec<ModelTable>,
    families: &[Family],
    folder: &Path,
) -> Result<Vec<ModelConfig>, ConfigProblem> {
    let mut taken = HashSet::new();
    let models = tables.into_iter();
    models
        .map(|table| table.check(&mut taken, families, folder))
        .collect()
}

impl ModelTable {
    fn check(
        self,
        taken: &mut HashSet<String>,
        families: &[Family],
        folder: &Path,
    ) -> Result<ModelConfig, ConfigProblem> {
        let id = model_name(&self.id, taken)?;
        let aliases = self.aliases.iter().map(|alias| model_name(alias, taken));
        let aliases = aliases.collect::<Result<_, _>>()?;
        let kind = self.kind.as_ref().map_or(ModelKind::Chat, |name| name.0);
        if let Some(problem) = self.misfit(kind) {
            return Err(ConfigProblem::at(
                &self.id,
                format!("model `{id}` {problem}"),
            ));
        }
        let mut written = Vec::new();
        for table in self.routes {
            let span = table.name.span();
            let route = table.check(self.id.get_ref().trim(), folder)?;
            if let Some(message) = conflict(&route, &written) {
                return Err(ConfigProblem::within(span, message));
            }
            written.push(route);
        }
        let mut plain = ModelConfig::new(id, self.context_length.0, self.price.into(), Vec::new());
        for route in written {
            match route.url.clone() {
                RoutePlace::Url(url) => plain.routes.push(route.at(url)),
                RoutePlace::Members(source) => plain.templates.push(route.at(source)),
            }
        }
        match &self.family {
            Some(name) => plain.family = family_named(name, families)?,
            None => plain.find_family(families),
        }
        let names_max = Abilities::of_passed_fields().count();
        if plain.passed_names().len() > names_max {
            let message = format!("a model's routes can `pass_through` {names_max} fields at most");
            return Err(ConfigProblem::at(&self.id, message));
        }
        Ok(ModelConfig {
            aliases,
            kind,
            matryoshka: self.matryoshka,
            tool_stream: self.tool_stream,
            tokenizer: self
                .tokenizer
                .map(|typed| TokenizerSource::new(&typed, folder)),
            reasoning: self.reasoning.map(|declared| declared.0),
            queue_wait: (self.queue_seconds)
                .map_or(plain.queue_wait, |it| Duration::from_secs(it.into())),
            ..plain
        })
    }

    /// What the table lacks for a model of this kind, or has in vain.
    fn misfit(&self, kind: ModelKind) -> Option<&'static str> {
        let mut prices = (self.routes.iter().flat_map(|route| &route.cost)).chain([&self.price]);
        let is_for_chat =
            self.tokenizer.is_some() || self.family.is_some() || self.reasoning.is_some();
        if kind == ModelKind::Chat && !prices.all(PriceTable::has_output) {
            Some("needs an `output` in its `price` and in each `cost`, or else a `kind`")
        } else if kind != ModelKind::Chat && is_for_chat {
            Some("does not chat; remove its `tokenizer`, `family` and `reasoning`")
        } else if kind != ModelKind::Embedding && self.matryoshka {
            Some("has `matryoshka`, which needs `kind = \"embedding\"`")
        } else {
            None
        }
    }
}

fn family_named(name: &Spanned<String>, families: &[Family]) -> Result<ModelFamily, ConfigProblem> {
    let family = ModelFamily::find([name.get_ref().as_str()].into_iter(), families);
    let message =
        "unknown `family`; name a built-in one such as \"qwen3\", or add it to [[families]]";
    (family.is_known().then_some(family)).ok_or_else(|| ConfigProblem::at(name, message))
}

fn model_name(
    typed: &Spanned<String>,
    taken: &mut HashSet<String>,
) -> Result<String, ConfigProblem> {
    let name = name(typed)?.to_lowercase();
    let message = if let Some(suffix) = RESERVED_SUFFIXES.iter().find(|&s| name.ends_with(s)) {
        format!("a model's name cannot end in `{suffix}`; put that in its route's `model`")
    } else if !taken.insert(name.clone()) {
        format!(
            "`{name}` already names a model (letter case does not count); \
             rename it, or list all its routes under one [[models]]"
        )
    } else {
        return Ok(name);
    };
    Err(ConfigProblem::at(typed, message))
}

fn name(typed: &Spanned<String>) -> Result<String, ConfigProblem> {
    let name = typed.get_ref().trim();
    if name.is_empty() || name.len() > NAME_BYTES_MAX || name.contains(char::is_control) {
        let message = format!("write a name of 1 to {NAME_BYTES_MAX} bytes, on one line");
        return Err(ConfigProblem::at(typed, message));
    }
    Ok(name.into())
}

/// What is wrong with a route in itself, or beside the model's earlier ones.
fn conflict(
    route: &RouteConfig<RoutePlace>,
    earlier: &[RouteConfig<RoutePlace>],
) -> Option<String> {
    let name = &route.name;
    let has_same_name = |other: &RouteConfig<_>| other.name.eq_ignore_ascii_case(name);
    let both = super::ability_names(route.supported & route.unsupported);
    Some(if earlier.iter().any(has_same_name) {
        format!("this model already has a route named `{name}`; rename one")
    } else if route.reference && earlier.iter().any(|other| other.reference) {
        format!("`{name}` is this model's second `reference`; keep one")
    } else if route.reference && matches!(route.url, RoutePlace::Members(_)) {
        format!(
            "`{name}` has many members, and a `reference` is one engine; give that its own route"
        )
    } else if route.reference && route.verdict.is_some() {
        format!("`{name}` is the `reference`, which has no `verdict`; remove one of the two")
    } else {
        let ability = both.first()?;
        format!("`{name}` has `{ability}` as both supported and unsupported; remove one")
    })
}

impl RouteTable {
    fn check(
        self,
        model_id: &str,
        folder: &Path,
    ) -> Result<RouteConfig<RoutePlace>, ConfigProblem> {
        let discover = self.discover.map(|name| name.0);
        let place = RoutePlace::new(self.url, self.urls_file, discover, self.dns_server, folder);
        let union = |names: Vec<AbilityName>| names.into_iter().map(|name| name.0).collect();
        let (passed_abilities, pass_through) = request_fields::split(self.pass_through);
        let proxy = self.proxy.map(|typed| ProxySetting::new(&typed, folder));
        Ok(RouteConfig {
            name: name(&self.name)?,
            url: place.map_err(|message| ConfigProblem::at(&self.name, message))?,
            engine: self.engine,
            model: self.model.as_ref().map_or(Ok(model_id.into()), name)?,
            api_key: Secret::from_keys("api_key", self.api_key_env, self.api_key_file, folder)?,
            headers: access::headers(&self.headers, folder)?,
            proxy: proxy.transpose()?.unwrap_or_default(),
            ca_file: self.ca_file.map(|path| path.within(folder)),
            dialect: self.dialect,
            max_output_tokens: self.max_output_tokens.map(|count| count.0),
            pass_through,
            extra_body: self.extra_body,
            context_length: self.context_length.map(|count| count.0),
            supported: passed_abilities.union(union(self.supported)),
            unsupported: union(self.unsupported),
            retains_data: self.retains_data,
            max_concurrent: self.max_concurrent.map(|count| count.0),
            max_batch: self.max_batch.map(|count| count.0),
            overflow: self.overflow,
            cost: self.cost.map(Prices::from),
            probe: self.probe.unwrap_or(true),
            reference: self.reference,
            verdict: self.verdict.map(|name| name.0),
            drain: self.drain,
            is_member: false,
            named_url: None,
        })
    }
}
