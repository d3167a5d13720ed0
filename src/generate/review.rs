//! A first look at a reply that its engine has ended: is there an answer, and does it look usual?

use super::choice::ChoiceOutput;
use super::set_aside::SetAside;
use super::transcript::Transcript;
use crate::canonical::FinishReason;
use crate::engine::{Completion, Delta};
use crate::exchange::ReplyReview;
use crate::json::Escaped;
use crate::routing::{ReplyEnding, ReplyTraits};

/// Only so much of an answer's end is looked at for repetition.
const TAIL_BYTES: usize = 96;
const REPEATS_MIN: usize = 3;

/// The reply of the attempt that wrote the transcript's latest part.
pub fn of_leader(transcript: &Transcript, completion: &Completion) -> ReplyReview {
    let inherited = transcript.inherited().content_bytes;
    let has_answer = |choice: &ChoiceOutput| {
        let is_cut = choice.is_cut || choice.cap.has_excess() || choice.cap.left() == Some(0);
        is_cut || !is_blank(Escaped::trusted(&choice.content[inherited..]))
    };
    let has_answer = transcript.has_text_after_calls() || transcript.choices.iter().any(has_answer);
    // Counts are rough, and with no cap only the context can have been reached.
    let tokens = completion
        .usage
        .completion
        .unwrap_or(0)
        .max(transcript.estimate());
    let is_near_cap = |choice: &ChoiceOutput| choice.cap.left().unwrap_or(1) <= tokens;
    review(
        completion,
        has_answer,
        transcript.choices.iter().any(is_near_cap),
        repeats(&transcript.choices[0].content),
    )
}

/// The reply of an attempt that has not had the lead, and whose output, if any, was set aside.
pub fn of_rival(output: Option<&SetAside>, completion: &Completion) -> ReplyReview {
    let is_answer = |delta| matches!(delta, Delta::Content { text, .. } if !is_blank(text));
    let has_answer = output.is_some_and(|it| it.deltas().any(is_answer));
    // An engine may count output that it does not send, such as a hidden trace.
    let has_written = output.is_some() || completion.usage.completion > Some(0);
    review(completion, has_answer, has_written, false)
}

/// `may_be_capped` says that there was enough output to believe an ending of `length`.
fn review(
    completion: &Completion,
    has_answer: bool,
    may_be_capped: bool,
    repeats: bool,
) -> ReplyReview {
    let reasons = || completion.choices.iter().map(|ending| ending.reason);
    let is_natural = reasons().all(|reason| reason == FinishReason::Stop);
    let ending = match is_natural {
        _ if completion.lacks_reason => ReplyEnding::Unstated,
        true => ReplyEnding::Natural,
        false if reasons().any(|reason| reason == FinishReason::Length) => ReplyEnding::Capped,
        false => ReplyEnding::Other,
    };
    let has_calls = completion.choices.iter().any(|it| !it.calls.is_empty());
    let is_falsely_capped = ending == ReplyEnding::Capped && !may_be_capped && !has_calls;
    ReplyReview {
        is_empty: !has_answer && (is_natural || is_falsely_capped),
        traits: ReplyTraits { ending, repeats },
    }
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
