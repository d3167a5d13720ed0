//! A first look at a reply that its engine has ended: is there an answer, and does it look usual?

use super::choice::ChoiceOutput;
use super::set_aside::SetAside;
use super::transcript::Transcript;
use crate::canonical::FinishReason;
use crate::engine::{Completion, Delta};
use crate::exchange::{ReplyFlaw, ReplyReview};
use crate::json::Escaped;
use crate::routing::{ReplyEnding, ReplyTraits};

/// Only so much of an answer's end is looked at for repetition.
const TAIL_BYTES: usize = 96;
const REPEATS_MIN: usize = 3;
/// A host may have a cap of its own that we do not know of, but none lower than this.
const HOST_CAP_MIN: u32 = 256;

/// The tokens that an attempt was allowed.
pub struct OutputLimits {
    pub cap: Option<u32>,
    /// What its prompt left of its route's context.
    pub room: u32,
}

/// The reply of the attempt that wrote the transcript's latest part.
pub fn of_leader(
    transcript: &Transcript,
    completion: &Completion,
    limits: impl FnOnce() -> OutputLimits,
) -> ReplyReview {
    let inherited = transcript.inherited().content_bytes;
    let is_cut = |choice: &ChoiceOutput| {
        choice.is_cut || choice.cap.has_excess() || choice.cap.left() == Some(0)
    };
    let is_cut = transcript.choices.iter().any(is_cut);
    let has_text =
        |choice: &ChoiceOutput| !is_blank(Escaped::trusted(&choice.content[inherited..]));
    let has_answer =
        is_cut || transcript.has_text_after_calls() || transcript.choices.iter().any(has_text);
    let may_be_capped = || {
        is_cut || {
            let counted = completion.usage.completion.unwrap_or(0);
            let estimated = transcript.leader_tally().estimate(transcript.rate());
            limits().explain(counted.max(estimated), has_answer || has_calls(completion))
        }
    };
    let repeats = repeats(&transcript.choices[0].content);
    review(completion, has_answer, may_be_capped, repeats)
}

/// The reply of an attempt that has not had the lead, and whose output, if any, was set aside.
/// It may have gone on from the transcript, so `limits` are those of the whole reply.
pub fn of_rival(
    transcript: &Transcript,
    output: Option<&SetAside>,
    completion: &Completion,
    limits: impl FnOnce() -> OutputLimits,
) -> ReplyReview {
    let is_answer = |delta| matches!(delta, Delta::Content { text, .. } if !is_blank(text));
    let has_answer = output.is_some_and(|it| it.deltas().any(is_answer));
    let may_be_capped = || {
        let chunks = output.map_or(0, |it| it.deltas().count() as u32);
        // An engine may count output that it does not send, such as a hidden trace.
        let own = completion.usage.completion.unwrap_or(chunks);
        let tokens = own.saturating_add(transcript.estimate());
        own > 0 && limits().explain(tokens, has_answer || has_calls(completion))
    };
    review(completion, has_answer, may_be_capped, false)
}

impl OutputLimits {
    /// Counts are rough, so half of a limit is enough. A trace alone is worth another try even if
    /// the host's own cap has ended it.
    fn explain(self, tokens: u32, has_answer: bool) -> bool {
        let cap = match self.cap {
            Some(cap) if !has_answer => cap,
            cap => cap.unwrap_or(u32::MAX).min(HOST_CAP_MIN),
        };
        tokens >= cap.min(self.room).div_ceil(2)
    }
}

/// `may_be_capped` says whether there was enough output to believe an ending of `length`.
fn review(
    completion: &Completion,
    has_answer: bool,
    may_be_capped: impl FnOnce() -> bool,
    repeats: bool,
) -> ReplyReview {
    let reasons = || completion.choices.iter().map(|ending| ending.reason);
    let is_natural = reasons().all(|reason| reason == FinishReason::Stop);
    let is_capped = reasons().any(|reason| reason == FinishReason::Length);
    let ending = match is_natural {
        _ if completion.lacks_reason => ReplyEnding::Unstated,
        true => ReplyEnding::Natural,
        false if is_capped => ReplyEnding::Capped,
        false => ReplyEnding::Other,
    };
    let is_filtered = || reasons().any(|reason| reason == FinishReason::ContentFilter);
    let flaw = match is_natural {
        true => (!has_answer).then_some(ReplyFlaw::Empty),
        false if is_capped => (!may_be_capped()).then_some(ReplyFlaw::CutShort),
        false => {
            (is_filtered() && !has_answer && !has_calls(completion)).then_some(ReplyFlaw::CutShort)
        }
    };
    let traits = ReplyTraits { ending, repeats };
    ReplyReview { flaw, traits }
}

fn has_calls(completion: &Completion) -> bool {
    completion.choices.iter().any(|it| !it.calls.is_empty())
}

fn is_blank(text: Escaped<'_>) -> bool {
    text.chars().all(|(it, _)| it.is_whitespace())
}

fn repeats(text: &[u8]) -> bool {
    let tail = &text[text.len().saturating_sub(TAIL_BYTES)..];
    (1..=tail.len() / REPEATS_MIN)
        .any(|period| tail[0] == tail[period] && tail.starts_with(&tail[period..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_text_that_ends_in_a_loop_repeats() {
        let looping = format!("It is {}", "so very, ".repeat(20));
        for (text, expected) in [
            ("!!!", true),
            (&looping, true),
            ("", false),
            ("No, no.", false),
            ("Well!!!", false),
        ] {
            assert_eq!(repeats(text.as_bytes()), expected, "{text}");
        }
    }
}
