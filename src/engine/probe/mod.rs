//! Tiny requests that show what a route really does, since engines ignore much at HTTP 200.

mod fields;
mod prober;
mod template;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

use super::{Answer, Engine, Reasoning, Target, UpstreamRequest};
use crate::canonical::{Abilities, Fault};
pub use fields::RefusedFields;
use prober::Prober;
pub use template::TemplateFindings;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Probe {
    Tools,
    ForcedTool,
    JsonObject,
    JsonSchema,
    Logprobs,
    Choices,
    LogitBias,
    Seed,
    Images,
    LateSystem,
    Continuation,
    TraceContinuation,
    CachedTokens,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Yes,
    No,
    /// The dialect table stands.
    Inconclusive,
}

/// Findings are stored, so a field that is added needs a default.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Findings {
    pub outcomes: Vec<(Probe, Outcome)>,
    /// A plain question brought a trace.
    pub reasons: bool,
    /// See [`super::Dialect::splits_trace`].
    pub splits_trace: bool,
    /// See [`super::Dialect::calls_as_text`].
    #[serde(default)]
    pub calls_as_text: bool,
    #[serde(default)]
    pub refused_fields: RefusedFields,
    /// `None` if the route had a bad moment.
    #[serde(default)]
    pub template: Option<TemplateFindings>,
    /// Some probe is inconclusive only because the route had a bad moment.
    #[serde(skip)]
    pub is_disturbed: bool,
}

/// Runs every probe through `complete`. Fails if the route cannot answer a plain question.
pub fn run(
    target: &Target,
    mut complete: impl FnMut(&Target, &UpstreamRequest<'_>) -> Result<Answer, Fault>,
) -> Result<Findings, Fault> {
    let (mut target, mut refused) = (target.clone(), RefusedFields::default());
    loop {
        match run_without(refused, &target, &mut complete) {
            Err(Fault::Rejected(cause)) if refused.learn(cause, &target, &mut complete) => {
                refused.apply(&mut target.dialect);
            }
            findings => return findings,
        }
    }
}

/// `target` already leaves out the refused fields.
fn run_without(
    refused_fields: RefusedFields,
    target: &Target,
    mut complete: impl FnMut(&Target, &UpstreamRequest<'_>) -> Result<Answer, Fault>,
) -> Result<Findings, Fault> {
    // An empty answer is a fault of the route, and no evidence about an ability.
    let answered = |target: &Target, request: &UpstreamRequest<'_>| {
        let answer = Some(complete(target, request)?);
        // Whether such a route shows its tools is told by the size of the prompt alone.
        let is_counted = target.dialect.calls_as_text && request.request.offers_tools();
        answer
            .filter(|it| is_counted || !prober::is_empty(it))
            .ok_or(Fault::Broken)
    };
    let mut prober = Prober::begin(target, answered)?;
    let reasons = prober.saw_trace();
    let applies =
        |probe: &Probe| *probe != Probe::TraceContinuation || reasons || target.reasoning.is_some();
    let probes = Probe::ALL.into_iter().filter(applies);
    let mut findings = Findings {
        outcomes: probes.map(|probe| (probe, prober.run(probe))).collect(),
        reasons,
        splits_trace: prober.splits_trace,
        calls_as_text: prober.calls_as_text,
        refused_fields,
        template: None,
        is_disturbed: prober.is_disturbed,
    };
    let mut found = target.clone();
    findings.apply(&mut found);
    findings.template = TemplateFindings::find(&found, complete).ok();
    findings.is_disturbed |= findings.template.is_none();
    Ok(findings)
}

impl Findings {
    pub fn apply(&self, target: &mut Target) {
        let dialect = &mut target.dialect;
        for &(probe, outcome) in &self.outcomes {
            let works = match outcome {
                Outcome::Yes => true,
                Outcome::No => false,
                Outcome::Inconclusive => continue,
            };
            dialect.abilities.set(probe.abilities(), works);
            if probe == Probe::LateSystem {
                dialect.late_system &= works;
            }
        }
        self.refused_fields.apply(dialect);
        dialect.splits_trace = self.splits_trace;
        dialect.calls_as_text = self.calls_as_text;
        dialect.send_stop = !self.reasons;
        if self.reasons {
            target.reasoning.get_or_insert_with(Reasoning::switched);
        }
        if let Some(template) = self.template {
            template.apply(target);
        }
    }

    /// Takes the former outcome of each probe that showed nothing this time.
    pub fn fill_in(&mut self, former: &Self) {
        self.template = self.template.or(former.template);
        if self.outcome(Probe::Tools) == Outcome::Inconclusive {
            self.calls_as_text = former.calls_as_text;
        }
        if self.outcome(Probe::TraceContinuation) == Outcome::Inconclusive {
            self.splits_trace = former.splits_trace;
        }
        for (probe, outcome) in &mut self.outcomes {
            if *outcome == Outcome::Inconclusive {
                *outcome = former.outcome(*probe);
            }
        }
    }

    pub fn is_conclusive(&self) -> bool {
        self.outcomes
            .iter()
            .all(|(_, it)| *it != Outcome::Inconclusive)
    }

    pub fn outcome(&self, probe: Probe) -> Outcome {
        let found = self.outcomes.iter().find(|(run, _)| *run == probe);
        found.map_or(Outcome::Inconclusive, |&(_, outcome)| outcome)
    }
}

impl Probe {
    pub const ALL: [Self; 13] = [
        Self::Tools,
        Self::ForcedTool,
        Self::JsonObject,
        Self::JsonSchema,
        Self::Logprobs,
        Self::Choices,
        Self::LogitBias,
        Self::Seed,
        Self::Images,
        Self::LateSystem,
        Self::Continuation,
        Self::TraceContinuation,
        Self::CachedTokens,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::LateSystem => "late_system",
            Self::CachedTokens => "cached_tokens",
            _ => self.abilities().names().next().unwrap_or_default(),
        }
    }

    /// What the operator can change on the engine when the outcome is `No`.
    pub fn advice(self, engine: Engine) -> Option<&'static str> {
        Some(match (self, engine) {
            (Self::Tools | Self::ForcedTool, Engine::Vllm) => {
                "start vLLM with --enable-auto-tool-choice and --tool-call-parser"
            }
            (Self::Tools, Engine::Sglang) => "start SGLang with --tool-call-parser",
            (Self::Tools, Engine::LlamaCpp) => {
                "start llama-server with --jinja and a --chat-template-file that renders tools"
            }
            (Self::CachedTokens, Engine::Vllm) => "start vLLM with --enable-prompt-tokens-details",
            (Self::CachedTokens, Engine::Sglang) => "start SGLang with --enable-cache-report",
            (Self::Seed, Engine::Sglang) => "start SGLang with --enable-deterministic-inference",
            (Self::Choices, Engine::LlamaCpp) => "start llama-server with --parallel 2 or more",
            (Self::Images, Engine::LlamaCpp) => {
                "for a vision model, start llama-server with --mmproj"
            }
            (Self::Continuation, Engine::LlamaCpp) => {
                "start llama-server without --no-prefill-assistant"
            }
            (Self::Continuation, Engine::DeepSeek) => "use the base URL that ends in /beta",
            (Self::Continuation, Engine::Generic) => {
                "set the route's engine, or its dialect.continuation"
            }
            _ => return None,
        })
    }

    pub fn abilities(self) -> Abilities {
        match self {
            Self::Tools => Abilities::TOOLS,
            Self::ForcedTool => Abilities::FORCED_TOOL,
            Self::JsonObject => Abilities::JSON_OBJECT,
            Self::JsonSchema => Abilities::JSON_SCHEMA,
            Self::Logprobs => Abilities::LOGPROBS | Abilities::TOP_LOGPROBS,
            Self::Choices => Abilities::CHOICES,
            Self::LogitBias => Abilities::LOGIT_BIAS,
            Self::Seed => Abilities::SEED,
            Self::Images => Abilities::IMAGES,
            Self::Continuation => Abilities::CONTINUATION,
            Self::TraceContinuation => Abilities::TRACE_CONTINUATION,
            Self::LateSystem | Self::CachedTokens => Abilities::empty(),
        }
    }
}
