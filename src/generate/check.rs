//! The check of a round: is its output valid, and how many tokens did it use?

use std::mem::take;

use super::choice::ChoiceOutput;
use super::usage::{ExactCounts, RoundUsage};
use crate::canonical::Tool;
use crate::exchange::{RoundResult, Validity};
use crate::repair;

/// It owns all that it reads, so that a large one can run on another thread.
pub struct RoundCheck {
    pub usage: RoundUsage,
    /// What the route's tokenize endpoint has counted, if it was asked.
    pub counts: Option<ExactCounts>,
    pub validates: bool,
}

impl RoundCheck {
    pub fn run(&mut self) -> RoundResult {
        let (request, choices) = (&self.usage.request, &mut self.usage.transcript.choices);
        let is_valid = |choice: &mut ChoiceOutput| {
            let (mut ending, mut live_calls) = (choice.ending.take(), take(&mut choice.live_calls));
            let validate = |end: &mut _| repair::validate(request, choice.answer(), end).is_ok();
            let is_valid =
                (ending.as_mut()).is_none_or(|end| live_calls.check(request, end, validate));
            (choice.ending, choice.live_calls) = (ending, live_calls);
            is_valid
        };
        let validity = match !self.validates || choices.iter_mut().all(is_valid) {
            true => Validity::Valid,
            false => Validity::Invalid,
        };
        let counts = (self.counts).unwrap_or_else(|| self.usage.count_by_tokenizer());
        let result = self.usage.result(validity, counts);
        self.usage.teach_route();
        result
    }

    /// Whether [`Self::run`] would hold up a shard.
    pub fn is_slow(&self) -> bool {
        let output_bytes = self.usage.transcript.text_bytes();
        let is_called = |tool: &Tool| {
            let endings = (self.usage.transcript.choices.iter()).flat_map(|it| &it.ending);
            let mut calls = endings.flat_map(|ending| &ending.calls);
            calls.any(|call| call.name.decode() == tool.name.decode())
        };
        self.validates && repair::validation_is_slow(&self.usage.request, output_bytes, is_called)
            || self.usage.is_slow()
    }
}
