//! A route that a round probes. Each question is sent only when needed, and its answer is kept.

use std::collections::HashMap;

use super::sample::Sample;
use crate::canonical::{Abilities, Fault, Message, Request, Role};
use crate::engine::{Answer, Target, UpstreamRequest};
use crate::tokens::estimate_prompt;

/// Every host with logprobs gives at least this many alternatives.
const TOP_LOGPROBS: u32 = 5;

type Complete<'a> = dyn FnMut(&Target, &UpstreamRequest<'_>) -> Result<Answer, Fault> + 'a;

pub struct ProbedRoute<'a> {
    pub(super) target: Target,
    complete: Box<Complete<'a>>,
    tries_logprobs: bool,
    samples: HashMap<Question, Sample>,
    tokens: u32,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Question {
    pub system: Option<String>,
    pub prompt: String,
    pub cap: u32,
}

impl<'a> ProbedRoute<'a> {
    /// `complete` sends one request to the route. An earlier correction in `target` is ignored.
    pub fn new(
        target: Target,
        tries_logprobs: bool,
        complete: impl FnMut(&Target, &UpstreamRequest<'_>) -> Result<Answer, Fault> + 'a,
    ) -> Self {
        Self {
            target: Target {
                explicit_system: None,
                prompt_surplus: 0,
                ..target
            },
            complete: Box::new(complete),
            tries_logprobs,
            samples: HashMap::new(),
            tokens: 0,
        }
    }

    /// What its answers have cost so far, in prompt and output tokens.
    pub fn tokens(&self) -> u32 {
        self.tokens
    }

    pub(super) fn can_be_greedy(&self) -> bool {
        let abilities = self.target.dialect.abilities;
        abilities.contains(Abilities::TEMPERATURE)
    }

    pub(super) fn has_answered(&self, question: &Question) -> bool {
        self.samples.contains_key(question)
    }

    pub(super) fn answer(&mut self, question: &Question) -> Result<Sample, Fault> {
        if !self.has_answered(question) {
            let sample = self.answer_afresh(question)?;
            self.samples.insert(question.clone(), sample);
        }
        Ok(self.samples[question].clone())
    }

    pub(super) fn answer_afresh(&mut self, question: &Question) -> Result<Sample, Fault> {
        let mut answer = self.send(question, self.tries_logprobs);
        if self.tries_logprobs && matches!(answer, Err(Fault::Rejected(_) | Fault::Broken)) {
            answer = self.send(question, false);
            self.tries_logprobs = answer.is_err();
        }
        answer
    }

    fn send(&mut self, question: &Question, with_logprobs: bool) -> Result<Sample, Fault> {
        let mut request = question.request();
        let abilities = self.target.dialect.abilities;
        request.logprobs = with_logprobs.then_some(TOP_LOGPROBS);
        request.sampling.temperature = self.can_be_greedy().then_some(0.0);
        // Engines differ in their default, which changes greedy output.
        let has_penalty = abilities.contains(Abilities::REPETITION_PENALTY);
        request.sampling.repetition_penalty = has_penalty.then_some(1.0);

        let sample = Sample::from((self.complete)(
            &self.target,
            &UpstreamRequest::new(&request),
        )?);
        let prompt_tokens = sample.prompt_tokens.unwrap_or(estimate_prompt(&request));
        let tokens = prompt_tokens.saturating_add(sample.output_tokens);
        self.tokens = self.tokens.saturating_add(tokens);
        Ok(sample)
    }
}

impl Question {
    pub fn request(&self) -> Request {
        let system = self.system.as_deref();
        let system = system.map(|text| Message::text(Role::System, text));
        let user = Message::text(Role::User, self.prompt.as_str());
        Request {
            max_tokens: Some(self.cap),
            ..Request::new("", system.into_iter().chain([user]).collect())
        }
    }
}
