//! Recognizes an engine's error for a prompt that is too long, and reads its figures.

use crate::canonical::Fault;
use crate::json::LenientValue;

pub(super) const TOO_LARGE: &str = "tokens) is too large to process";
const PHRASES: [&str; 14] = [
    TOO_LARGE,
    "`inputs` must have less than",
    "maximum context length",
    "longer than the model's context length",
    "longer than the maximum model length",
    "exceeds the available context size",
    "exceed_context_size_error",
    "prompt is too long",
    "exceeds the maximum number of tokens allowed",
    "context_length_exceeded",
    "tokens + `max_new_tokens` must be",
    "exceeds maximum input length",
    "exceeds the maximum allowed length",
    "exceeds the context length",
];
const AFTER_PROMPT: [&str; 8] = [
    " in the messages",
    " input tokens",
    " `inputs` tokens",
    " tokens from the input",
    " tokens) is longer",
    " tokens) exceeds",
    " tokens >",
    " exceeds maximum input length",
];
const BEFORE_PROMPT: [&str; 3] = ["resulted in ", "prompt contains ", "input token count ("];
const BEFORE_CONTEXT: [&str; 13] = [
    "current batch size: ",
    "`inputs` must have less than ",
    "context length is ",
    "context length of ",
    "context length (",
    "context size (",
    "model length of ",
    "tokens > ",
    "must be <= ",
    r"must be \u003c= ",
    "maximum input length ",
    "allowed length (",
    "tokens allowed (",
];
/// vLLM stops counting at the limit, and then gives the limit as the prompt's size.
const LOWER_BOUND_PHRASES: [&str; 2] = ["contains at least ", "upper bound for "];

/// `text` is the whole error in lowercase.
pub(super) fn read(error: LenientValue<'_>, text: &str) -> Option<Fault> {
    let mentions = |phrases: &[&str]| phrases.iter().any(|phrase| text.contains(phrase));
    if !mentions(&PHRASES) {
        return None;
    }
    let not_digit = |c: char| !c.is_ascii_digit();
    let before = |mark: &str| {
        let digits = |(at, _)| text[..at].rsplit(not_digit).next()?.parse().ok();
        text.match_indices(mark).find_map(digits)
    };
    let after = |mark: &str| {
        let (_, rest) = text.split_once(mark)?;
        rest.split(not_digit).next()?.parse().ok()
    };
    let [prompt, context] = error
        .pick(["n_prompt_tokens", "n_ctx"])
        .map(LenientValue::count);
    let prompt_tokens = prompt
        .or_else(|| AFTER_PROMPT.into_iter().find_map(before))
        .or_else(|| BEFORE_PROMPT.into_iter().find_map(after));
    let context_length = context.or_else(|| BEFORE_CONTEXT.into_iter().find_map(after));
    // A bound below the context length still shows that the prompt may fit without its cap.
    let is_only_the_limit = mentions(&LOWER_BOUND_PHRASES) && prompt_tokens >= context_length;
    Some(Fault::ContextOverflow {
        prompt_tokens: prompt_tokens.filter(|_| !is_only_the_limit),
        context_length,
    })
}
