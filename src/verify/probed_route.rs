//! A route that a round probes, and the answers that it has given in the round.

use super::distance::shared_bytes;
use super::question::{Question, QuestionKind};
use super::sample::{Sample, TOP_LOGPROBS};
use crate::canonical::{Abilities, Fault};
use crate::engine::{Answer, Target, UpstreamRequest};
use crate::tokens::estimate_prompt;

type Complete<'a> = dyn FnMut(&Target, &UpstreamRequest<'_>) -> Result<Answer, Fault> + Send + 'a;

/// What a round must know of a route, beyond its dialect.
#[derive(Clone, Copy)]
pub struct RouteTraits {
    pub context_length: u32,
    pub tries_logprobs: bool,
    /// The engine may apply a repetition penalty that no request can switch off.
    pub may_penalize: bool,
}

pub struct ProbedRoute<'a> {
    pub(super) target: Target,
    pub(super) traits: RouteTraits,
    complete: Box<Complete<'a>>,
    /// In the order of asking. A question that the route refused has no sample.
    answers: Vec<(Question, Option<Sample>)>,
    /// After a fault the route is asked nothing more.
    pub(super) fault: Option<Fault>,
    /// What its answers have cost so far, in prompt and output tokens.
    pub(super) tokens: u32,
}

impl<'a> ProbedRoute<'a> {
    /// `complete` sends one request to the route. An earlier correction in `target` is ignored.
    pub fn new(
        target: Target,
        traits: RouteTraits,
        complete: impl FnMut(&Target, &UpstreamRequest<'_>) -> Result<Answer, Fault> + Send + 'a,
    ) -> Self {
        Self {
            target: Target {
                explicit_system: None,
                prompt_surplus: 0,
                ..target
            },
            traits,
            complete: Box::new(complete),
            answers: Vec::new(),
            fault: None,
            tokens: 0,
        }
    }

    /// Sends the question, even if it has been asked before, and keeps the answer.
    pub fn ask(&mut self, question: &Question) {
        let sample = match self.send_with_fallback(question) {
            Ok(sample) => Some(sample),
            // A template may refuse a system message, and a parser may fail on a call that is cut.
            Err(Fault::Rejected { .. } | Fault::ContextOverflow { .. }) if self.has_answered() => {
                None
            }
            Err(Fault::Broken) if question.kind == QuestionKind::Tools => None,
            Err(fault) => return self.fault = Some(fault),
        };
        self.answers.push((question.clone(), sample));
    }

    pub(super) fn can(&self, ability: Abilities) -> bool {
        self.target.dialect.abilities.contains(ability)
    }

    pub(super) fn can_be_asked(&self, question: &Question) -> bool {
        self.fault.is_none() && (question.kind != QuestionKind::Tools || self.can(Abilities::TOOLS))
    }

    pub(super) fn was_asked(&self, question: &Question) -> bool {
        self.answers.iter().any(|(asked, _)| asked == question)
    }

    pub(super) fn has_answered(&self) -> bool {
        self.samples().next().is_some()
    }

    pub(super) fn samples(&self) -> impl Iterator<Item = (&Question, &Sample)> {
        let answers = self.answers.iter();
        answers.filter_map(|(question, sample)| Some((question, sample.as_ref()?)))
    }

    /// Its answers to this question, the earliest first.
    pub(super) fn answers_to(&self, question: &Question) -> impl Iterator<Item = &Sample> {
        let samples = self.samples();
        samples.filter_map(move |(asked, sample)| (asked == question).then_some(sample))
    }

    /// How much of this answer's opening the route has also given to another question.
    pub(super) fn stock_bytes(&self, question: &Question, answer: &Sample) -> usize {
        let others = self.samples().filter(|(asked, _)| *asked != question);
        let shared = others.map(|(_, other)| shared_bytes(&other.text, &answer.text));
        shared.max().unwrap_or(0)
    }

    fn send_with_fallback(&mut self, question: &Question) -> Result<Sample, Fault> {
        let has_tools = question.kind == QuestionKind::Tools;
        let with_logprobs = self.traits.tries_logprobs
            && question.kind != QuestionKind::Story
            && (!has_tools || self.can(Abilities::LOGPROBS_WITH_TOOLS));
        let mut answer = self.send(question, with_logprobs);
        if with_logprobs && matches!(answer, Err(Fault::Rejected { .. } | Fault::Broken)) {
            answer = self.send(question, false);
            self.traits.tries_logprobs = has_tools || answer.is_err();
        }
        answer
    }

    fn send(&mut self, question: &Question, with_logprobs: bool) -> Result<Sample, Fault> {
        let mut request = question.request();
        request.logprobs = with_logprobs.then_some(TOP_LOGPROBS);
        // Engines and model files have defaults of their own, which would change greedy output.
        let sampling = &mut request.sampling;
        sampling.temperature = self.can(Abilities::TEMPERATURE).then_some(0.0);
        sampling.repetition_penalty = self.can(Abilities::REPETITION_PENALTY).then_some(1.0);
        sampling.frequency_penalty = self.can(Abilities::FREQUENCY_PENALTY).then_some(0.0);
        sampling.presence_penalty = self.can(Abilities::PRESENCE_PENALTY).then_some(0.0);

        let answer = (self.complete)(&self.target, &UpstreamRequest::new(&request))?;
        let mut sample = Sample::from(answer);
        // A parser may swallow the start of a call, so there an early end shows nothing.
        sample.is_whole &= question.kind != QuestionKind::Tools;
        let prompt_tokens = sample.prompt_tokens.unwrap_or(estimate_prompt(&request));
        let tokens = prompt_tokens.saturating_add(sample.output_tokens);
        self.tokens = self.tokens.saturating_add(tokens);
        Ok(sample)
    }
}
