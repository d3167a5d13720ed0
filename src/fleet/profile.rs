//! What a route is taken to be. Each source corrects the one before it: the dialect table, what
//! the engine says of itself, the probes, and last the operator.

use super::remote::Discovered;
use super::verdict::{RouteVerification, Verdict, VerificationReport, VerificationState};
use crate::canonical::{Abilities, Capability, ModelKind};
use crate::config::{ModelConfig, RouteConfig, VerdictOverride};
use crate::engine::retrieval::{RetrievalDialect, RetrievalTarget};
use crate::engine::{Dialect, Engine, Target, detect};
use crate::net::has_private_host;
use crate::routing::RouteSpec;

/// These limits apply where the operator declares an ability that the table does not list.
const DECLARED_CHOICES_MAX: u32 = 128;
const DECLARED_TOP_LOGPROBS_MAX: u32 = 20;

/// Abilities that mean nothing without another, and so must not be listed without it.
const DEPENDENCIES: [(Abilities, Abilities); 4] = [
    (Abilities::TOOLS, Abilities::FORCED_TOOL),
    (Abilities::TOOLS, Abilities::LOGPROBS_WITH_TOOLS),
    (Abilities::LOGPROBS, Abilities::TOP_LOGPROBS),
    (Abilities::LOGPROBS, Abilities::LOGPROBS_WITH_TOOLS),
];

/// The least that Ollama gives a model unless it is told otherwise.
const OLLAMA_DEFAULT_CONTEXT_LENGTH: u32 = 4096;

pub struct Profile<'a> {
    pub model: &'a ModelConfig,
    pub route: &'a RouteConfig,
    pub discovered: Discovered,
    pub verification_state: VerificationState,
}

impl Profile<'_> {
    /// `None` until a route that names no engine has answered.
    pub fn engine(&self) -> Option<Engine> {
        let detected = self.discovered.server.as_ref().map(|server| server.engine);
        self.route.presumed_engine().or(detected)
    }

    pub fn verification(&self) -> RouteVerification<'_> {
        RouteVerification {
            model: self.model,
            route: self.route,
            state: &self.verification_state,
        }
    }

    pub fn target(&self) -> Target {
        let mut dialect = self.engine().unwrap_or(Engine::Generic).dialect();
        if let Some(server) = self.discovered.server.as_ref().filter(|_| self.route.probe) {
            server.apply(&mut dialect);
        }
        dialect.truncates_silently |=
            (self.discovered.server.as_ref()).is_some_and(|it| it.truncates);
        if let Some(signatures) = &mut dialect.signatures {
            signatures.clone_from(&self.discovered.signatures);
        }
        let request_name = self.listing().and_then(|it| it.request_name.as_ref());
        let mut target = self
            .model
            .family
            .target(request_name.unwrap_or(&self.route.model), dialect);
        let server = self.discovered.server.as_ref();
        if let Some(template) = server.and_then(|it| it.template.as_ref()) {
            template.apply(&mut target);
        }
        if let Some(findings) = &self.discovered.findings {
            findings.apply(&mut target);
        }
        self.model.family.apply_declared(&mut target);
        if let Some(reasoning) = &self.model.reasoning {
            target.reasoning = Some(reasoning.clone());
        }
        if let Some(record) = self.verification().record() {
            record.finding.remedy.apply(&mut target);
        }
        target.trace_evidence = self.discovered.trace_evidence.clone();
        if let Some(model) = &self.discovered.ollama {
            model.apply(&mut target.dialect);
        }
        // Any server may be an Ollama that passes the model's prompts on to its cloud.
        target.dialect.retains_data |= self.engine().is_none() || self.is_silent_ollama();
        target.dialect.context_is_assumed |= self.is_silent_ollama() && server.is_none();
        target.dialect = self.with_overrides(target.dialect);
        target
    }

    /// Whether the route is an Ollama whose own API has not answered yet, or is hidden.
    fn is_silent_ollama(&self) -> bool {
        self.engine() == Some(Engine::Ollama) && self.discovered.ollama.is_none()
    }

    fn is_private(&self) -> bool {
        self.discovered.is_private || has_private_host(self.route.url.url())
    }

    /// Whether the route counts as retaining data only because it has not answered yet.
    fn is_retention_unknown(&self) -> bool {
        self.engine().is_none()
            && self.discovered.server.is_none()
            && self.route.retains_data.is_none()
            && self.is_private()
    }

    fn with_overrides(&self, dialect: Dialect) -> Dialect {
        let route = self.route;
        let mut dialect = dialect.with(&route.dialect);
        dialect.abilities = (dialect.abilities | route.supported) - route.unsupported;
        for (basis, dependent) in DEPENDENCIES {
            if !dialect.abilities.contains(basis) {
                dialect.abilities -= dependent;
            }
        }
        dialect.retains_data =
            (route.retains_data).unwrap_or(dialect.retains_data || !self.is_private());
        dialect.output_tokens_max = route.max_output_tokens;
        dialect.extra_body.extend(&route.extra_body);
        let passed = self.model.passed_fields();
        for (_, ability) in passed.filter(|(name, _)| route.pass_through.contains(name)) {
            dialect.abilities |= ability;
        }
        if route.supported.contains(Abilities::CHOICES) && dialect.choices_max < 2 {
            dialect.choices_max = DECLARED_CHOICES_MAX;
        }
        if route.supported.contains(Abilities::TOP_LOGPROBS) && dialect.top_logprobs_max == 0 {
            dialect.top_logprobs_max = DECLARED_TOP_LOGPROBS_MAX;
        }
        dialect
    }

    /// The route's model in the engine's own list.
    pub fn listing(&self) -> Option<&detect::ListedModel> {
        self.discovered.server.as_ref()?.listing(&self.route.model)
    }

    pub fn context_length(&self) -> u32 {
        let own = match &self.discovered.ollama {
            // Ollama cuts a prompt to its own length, whatever the operator has said.
            Some(model) => {
                let reported = model.context_length.or(model.context_length_max);
                reported.into_iter().chain(self.route.context_length).min()
            }
            None => {
                let reported = self.listing().and_then(|listed| listed.context_length);
                let is_hidden = self.is_silent_ollama() && self.discovered.server.is_some();
                let assumed = is_hidden.then_some(OLLAMA_DEFAULT_CONTEXT_LENGTH);
                self.route.context_length.or(reported).or(assumed)
            }
        };
        own.unwrap_or(u32::MAX).min(self.model.context_length)
    }

    pub fn retrieval_target(&self) -> RetrievalTarget {
        let (route, state) = (self.route, &self.discovered.fingerprint);
        let engine = self.engine().unwrap_or(Engine::Generic);
        let mut dialect = RetrievalDialect::new(engine, self.model.kind);
        let reported = (self.discovered.server.as_ref()).and_then(|it| it.batch_inputs_max);
        dialect.batch_inputs_max =
            (route.max_batch.or(reported)).unwrap_or(dialect.batch_inputs_max);
        dialect.may_truncate = (route.dialect.truncates_silently).unwrap_or(dialect.may_truncate);
        let takes_canary =
            route.verdict != Some(VerdictOverride::Pass) && dialect.batch_inputs_max > 1;
        RetrievalTarget {
            dimensions: state.fingerprint().and_then(|it| it.dimensions()),
            traits: state.sample().map(|it| it.traits).unwrap_or_default(),
            canary: state.canary().filter(|_| takes_canary).cloned(),
            ..RetrievalTarget::new(&route.model, dialect, self.context_length())
        }
    }

    /// Whether Ollama would have to load the model to answer a request.
    pub fn is_unloaded(&self) -> bool {
        (self.discovered.ollama.as_ref()).is_some_and(|model| !model.is_loaded)
    }

    /// Why the route gets no traffic.
    pub fn exclusion(&self) -> Option<String> {
        match self.model.kind {
            ModelKind::Chat => self.verification().exclusion(),
            _ => self.discovered.fingerprint.exclusion(self.route),
        }
    }

    pub fn report(&self) -> VerificationReport {
        let report = self.verification().report();
        match self.model.kind {
            ModelKind::Chat => report,
            kind => self.discovered.fingerprint.report(kind, self.route, report),
        }
    }

    fn capability(&self, dialect: &Dialect) -> Capability {
        let chat = dialect.capability(self.context_length());
        match self.model.kind {
            ModelKind::Chat => chat,
            // The context bounds each input, and routing knows only their sum.
            ModelKind::Embedding | ModelKind::Rerank => Capability {
                abilities: chat.abilities & Abilities::ZERO_RETENTION,
                context_length: u32::MAX,
                ..chat
            },
        }
    }

    /// Whether the route is a member that has yet to show what it is.
    fn is_joining(&self) -> bool {
        let lacks_sample =
            || self.model.kind != ModelKind::Chat && self.report().verdict == Verdict::Unverified;
        self.route.is_member && (self.discovered.is_joining || lacks_sample())
    }

    pub fn spec(&self) -> RouteSpec {
        let dialect = self.target().dialect;
        RouteSpec {
            model: self.model.id.as_str().into(),
            name: self.route.name.as_str().into(),
            capability: self.capability(&dialect),
            possible_abilities: match self.is_retention_unknown() {
                true => Abilities::ZERO_RETENTION,
                false => Abilities::empty(),
            },
            max_concurrent: self.route.max_concurrent,
            shared_engine: None,
            overflow: self.route.overflow,
            cost: self.route.cost,
            salted: dialect.cache_salt.is_some(),
            trials: self.route.probe,
            drained: self.route.drain,
            joining: self.is_joining(),
            excluded: self.exclusion(),
            unchecked: self.verification().is_held(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::canonical::Prices;
    use crate::engine::probe::{Findings, Outcome, Probe};

    /// A llama.cpp that says it has no tools, and whose probes found tools but no logprobs.
    fn capability(change: impl FnOnce(&mut RouteConfig)) -> Capability {
        let mut route = RouteConfig::new("a".into(), "h:1".parse().unwrap(), "m".into());
        change(&mut route);
        let model = ModelConfig::new("m".into(), 8192, Prices::default(), Vec::new());
        let server = detect::Server {
            engine: Engine::LlamaCpp,
            models: vec![detect::ListedModel {
                id: "file.gguf".into(),
                request_name: None,
                context_length: Some(1024),
            }],
            slots: Some(1),
            batch_inputs_max: None,
            images: None,
            tools: Some(false),
            truncates: false,
            template: None,
        };
        let findings = Findings {
            calls_as_text: false,
            refused_fields: Default::default(),
            outcomes: vec![(Probe::Tools, Outcome::Yes), (Probe::Logprobs, Outcome::No)],
            reasons: false,
            splits_trace: true,
            template: None,
            is_disturbed: false,
        };
        let discovered = Discovered {
            server: Some(server),
            findings: Some(findings),
            ..Discovered::default()
        };
        let profile = Profile {
            model: &model,
            route: &route,
            discovered,
            verification_state: VerificationState::default(),
        };
        profile.spec().capability
    }

    #[test]
    fn probes_correct_the_engine_and_the_engine_corrects_the_table() {
        let found = capability(|_| {});
        assert!(found.abilities.contains(Abilities::TOOLS | Abilities::SEED));
        let refuted = Abilities::FORCED_TOOL | Abilities::LOGPROBS | Abilities::CHOICES;
        assert!(!found.abilities.intersects(refuted));
        assert_eq!(found.context_length, 1024);
    }

    #[test]
    fn a_route_on_a_public_host_retains_data_unless_the_operator_says_otherwise() {
        let is_private = |url: &str, retains_data| {
            let found = capability(|route| {
                (route.url, route.retains_data) = (url.parse().unwrap(), retains_data);
            });
            found.abilities.contains(Abilities::ZERO_RETENTION)
        };
        assert!(!is_private("https://llm.example.com", None));
        assert!(!is_private("http://192.0.2.1", None));
        assert!(is_private("https://llm.example.com", Some(false)));
        assert!(is_private("http://10.0.0.1", None));
    }

    #[test]
    fn the_operator_has_the_last_word() {
        let told = capability(|route| {
            route.supported = Abilities::LOGPROBS | Abilities::CHOICES | Abilities::FORCED_TOOL;
            route.unsupported = Abilities::TOOLS;
            route.retains_data = Some(true);
            route.context_length = Some(2048);
        });
        assert!(told.abilities.contains(Abilities::LOGPROBS) && told.choices_max > 1);
        let denied = Abilities::TOOLS | Abilities::FORCED_TOOL | Abilities::ZERO_RETENTION;
        assert!(!told.abilities.intersects(denied));
        assert_eq!(told.context_length, 2048);
    }
}
