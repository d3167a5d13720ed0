//! An answer to a probe, without what differs between honest engines: chunks, fields and spaces.

use serde::{Deserialize, Serialize};

use crate::canonical::FinishReason;
use crate::engine::{Answer, TokenLogprobs};

/// A host that reports logprobs after sampling gives less than this for all but the chosen token.
const LOGPROB_REAL_MIN: f64 = -100.0;
/// Every host with logprobs gives at least this many alternatives.
pub const TOP_LOGPROBS: u32 = 5;
/// Samples are stored, so these bound what is kept of a route that ignores the cap.
const TEXT_CHARS_MAX: usize = 1024;
const TOKEN_CHARS_MAX: usize = 64;
const POSITIONS_MAX: usize = 64;

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Sample {
    pub prompt_tokens: Option<u32>,
    pub output_tokens: u32,
    /// The trace and then the answer, without whitespace.
    pub text: String,
    /// The model or a filter ended the answer before it reached the cap.
    pub is_whole: bool,
    pub has_trace: bool,
    /// The tokens from the start of `text`, up to the first that has no logprobs.
    pub positions: Vec<Position>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Position {
    pub token: String,
    /// The likeliest tokens with their logprobs; at least two.
    pub likeliest: Vec<(String, f64)>,
}

impl From<Answer> for Sample {
    fn from(answer: Answer) -> Self {
        let text = answer.reasoning.clone() + &answer.content;
        let text = without_whitespace(&text, TEXT_CHARS_MAX);
        let usage = answer.completion.usage;
        Self {
            prompt_tokens: usage.prompt,
            output_tokens: usage.completion.unwrap_or(answer.tokens.len() as u32),
            is_whole: matches!(
                answer.ending().map(|it| it.reason),
                Some(FinishReason::Stop | FinishReason::ContentFilter)
            ),
            has_trace: !answer.reasoning.is_empty(),
            positions: positions(&text, &answer.logprobs),
            text,
        }
    }
}

/// Engines differ in whether they score the tags before the text, and some skip a token.
fn positions(text: &str, entries: &[TokenLogprobs]) -> Vec<Position> {
    let tokens = entries
        .iter()
        .map(|entry| (without_whitespace(&entry.token, TOKEN_CHARS_MAX), entry));
    let from_text = tokens.skip_while(|(token, _)| token.is_empty() || !text.starts_with(token));
    let mut rest = text;
    let scored = from_text.map_while(|(token, entry)| {
        rest = rest.strip_prefix(&token).filter(|_| !rest.is_empty())?;
        let real = entry.top_logprobs.iter();
        let real = real.filter(|it| it.logprob > LOGPROB_REAL_MIN);
        let likeliest: Vec<_> = real
            .take(TOP_LOGPROBS as usize)
            .map(|it| (without_whitespace(&it.token, TOKEN_CHARS_MAX), it.logprob))
            .collect();
        (likeliest.len() > 1).then_some(Position { token, likeliest })
    });
    scored.take(POSITIONS_MAX).collect()
}

fn without_whitespace(text: &str, chars_max: usize) -> String {
    let visible = text.chars().filter(|it| !it.is_whitespace());
    visible.take(chars_max).collect()
}
