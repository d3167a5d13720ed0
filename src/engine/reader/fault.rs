//! Decides who is to blame for an upstream's error. None of its text is kept.

use std::time::Duration;

use http::HeaderMap;
use http::header::{DATE, RETRY_AFTER};
use jiff::fmt::rfc2822::DateTimeParser;

use crate::canonical::Fault;
use crate::json::{LenientDocument, LenientValue};

const RETRY_AFTER_MAX: Duration = Duration::from_secs(3600);

const OVERFLOW_PHRASES: [&str; 8] = [
    "maximum context length",
    "longer than the model's context length",
    "longer than the maximum model length",
    "exceeds the available context size",
    "exceed_context_size_error",
    "prompt is too long",
    "exceeds the maximum number of tokens allowed",
    "context_length_exceeded",
];
/// A client's mistakes that llama.cpp reports with a 500, as if the node were sick.
const REJECTION_PHRASES: [&str; 4] = [
    "input is not supported",
    "failed to load image",
    "jinja exception",
    "failed to parse tool call arguments",
];
/// These give a status to an error that names none.
const STATUS_BY_PHRASE: [(&str, u16); 7] = [
    ("rate_limit", 429),
    ("overloaded", 503),
    ("invalid_api_key", 401),
    ("insufficient_quota", 402),
    ("model_not_found", 404),
    ("context_length_exceeded", 400),
    ("invalid_request_error", 400),
];

/// A reply whose status is not a success.
pub(super) fn of_refusal(status: u16, retry_after: Option<Duration>, body: &[u8]) -> Fault {
    let body = String::from_utf8_lossy(body);
    classify(
        status,
        retry_after,
        error_object(LenientDocument::scan(&body).root()),
    )
}

/// An error inside a 200, classed by the status that it names.
pub(super) fn of_event(body: LenientValue<'_>) -> Fault {
    let error = error_object(body);
    let [code, status, kind] = error.pick(["code", "status", "type"]);
    let numbers = [code, status].into_iter().filter_map(LenientValue::count);
    let mut statuses = numbers.filter_map(|number| u16::try_from(number).ok());
    let named = |field: LenientValue<'_>| {
        let mut known = STATUS_BY_PHRASE.into_iter();
        Some(known.find(|(phrase, _)| field.inside().contains(phrase))?.1)
    };
    let status = statuses.find(|status| (400..600).contains(status));
    let status = status.or_else(|| named(code)).or_else(|| named(kind));
    classify(status.unwrap_or(500), None, error)
}

/// The header holds seconds, or a date that is measured against the reply's own date.
pub(super) fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let header = |name| Some(headers.get(name)?.to_str().ok()?.trim());
    let instant = |text| DateTimeParser::new().parse_timestamp(text).ok();
    let value = header(RETRY_AFTER)?;
    let seconds = value.parse().ok().or_else(|| {
        let wait = instant(value)?.duration_since(instant(header(DATE)?)?);
        Some(wait.as_secs_f64())
    })?;
    Some(
        Duration::try_from_secs_f64(seconds)
            .ok()?
            .min(RETRY_AFTER_MAX),
    )
}

/// The error may be nested, flat, or the first item of an array.
fn error_object(body: LenientValue<'_>) -> LenientValue<'_> {
    let body = body.items().next().unwrap_or(body);
    let nested = body.get("error");
    if nested.is_object() { nested } else { body }
}

fn classify(status: u16, retry_after: Option<Duration>, error: LenientValue<'_>) -> Fault {
    let text = error.raw().to_lowercase();
    let mentions = |phrases: &[&str]| phrases.iter().any(|phrase| text.contains(phrase));
    match status {
        429 | 498 | 503 | 529 => Fault::Busy { retry_after },
        300..400 | 401..=405 | 407 | 410 => Fault::Misconfigured { status },
        408 | 409 | 421 | 424 | 425 | 499 => Fault::Broken,
        400..500 if mentions(&OVERFLOW_PHRASES) => overflow(error, &text),
        400..500 => Fault::Rejected,
        500 if mentions(&REJECTION_PHRASES) => Fault::Rejected,
        _ => Fault::Broken,
    }
}

fn overflow(error: LenientValue<'_>, text: &str) -> Fault {
    const AFTER_PROMPT: [&str; 6] = [
        " in the messages",
        " input tokens",
        " tokens from the input",
        " tokens) is longer",
        " tokens) exceeds",
        " tokens >",
    ];
    const BEFORE_PROMPT: [&str; 2] = ["resulted in ", "prompt contains "];
    const BEFORE_CONTEXT: [&str; 6] = [
        "context length is ",
        "context length of ",
        "context length (",
        "context size (",
        "model length of ",
        "tokens > ",
    ];
    let not_digit = |c: char| !c.is_ascii_digit();
    let before = |mark: &str| {
        text.split_once(mark)?
            .0
            .rsplit(not_digit)
            .next()?
            .parse()
            .ok()
    };
    let after = |mark: &str| {
        text.split_once(mark)?
            .1
            .split(not_digit)
            .next()?
            .parse()
            .ok()
    };
    let [prompt, context] = error
        .pick(["n_prompt_tokens", "n_ctx"])
        .map(LenientValue::count);
    Fault::ContextOverflow {
        prompt_tokens: prompt
            .or_else(|| AFTER_PROMPT.into_iter().find_map(before))
            .or_else(|| BEFORE_PROMPT.into_iter().find_map(after)),
        context_length: context.or_else(|| BEFORE_CONTEXT.into_iter().find_map(after)),
    }
}
