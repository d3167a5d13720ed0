//! Decides who is to blame for an upstream's error. None of its text is kept.

use std::time::Duration;

use http::HeaderMap;
use http::header::{DATE, RETRY_AFTER};
use jiff::fmt::rfc2822::DateTimeParser;

use super::{overflow, refusal};
use crate::canonical::{ErrorReport, Fault, Refusal};
use crate::json::{LenientDocument, LenientValue};

const RETRY_AFTER_MAX: Duration = Duration::from_secs(3600);

/// A cause is looked for only this far into a message, since what follows may quote the request.
const MESSAGE_CHARS_MAX: usize = 400;

/// The operator's problems that providers report with a 400, as if the request were wrong.
const SETUP_PHRASES: [&str; 10] = [
    "is suspended",
    "credit balance",
    "insufficient_quota",
    "organization_restricted",
    "api key not valid",
    "model_not_found",
    "model_not_available",
    "model_decommissioned",
    "invalid_model",
    "is not a valid model id",
];
/// These name the class of an engine's own failure in the log.
const FAILURE_CLASSES: [(&str, &str); 6] = [
    ("out of memory", "out_of_memory"),
    ("more system memory", "out_of_memory"),
    ("context size", "cache_full"),
    ("enginecore", "engine_dead"),
    ("runner", "engine_dead"),
    ("timed out", "timeout"),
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
pub fn of_refusal(status: u16, retry_after: Option<Duration>, body: &[u8]) -> (Fault, ErrorReport) {
    let body = String::from_utf8_lossy(body);
    classify(
        status,
        retry_after,
        error_object(LenientDocument::scan(&body).root()),
    )
}

/// An error inside a 200, classed by the status that it names.
pub fn of_event(body: LenientValue<'_>) -> (Fault, ErrorReport) {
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
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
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

fn classify(
    status: u16,
    retry_after: Option<Duration>,
    error: LenientValue<'_>,
) -> (Fault, ErrorReport) {
    let whole = error.raw().to_lowercase();
    let summary = summary(error);
    let mentions = |phrases: &[&str]| phrases.iter().any(|phrase| summary.contains(phrase));
    let cause = refusal::cause(&summary, &error.get("param").inside().to_lowercase());
    let fault = match status {
        429 | 498 | 503 | 529 => Fault::Busy { retry_after },
        // Groq says so of a request that is larger than the plan's tokens for a minute.
        413 if mentions(&["rate_limit_exceeded"]) => Fault::Busy { retry_after },
        403 if cause == Refusal::Moderation => Fault::Rejected(cause),
        // OpenRouter has no provider that takes all of the request's parameters.
        404 if mentions(&["no endpoints found that"]) => Fault::Rejected(cause),
        300..400 | 401..=405 | 407 | 410 | 412 => Fault::Misconfigured { status },
        408 | 409 | 421 | 424 | 425 | 499 => Fault::Broken,
        400..500 if mentions(&SETUP_PHRASES) => Fault::Misconfigured { status },
        400..500 => overflow::read(error, &whole).unwrap_or(Fault::Rejected(cause)),
        // llama.cpp says so of a text to embed that is longer than its physical batch.
        500 if mentions(&[overflow::TOO_LARGE]) => {
            overflow::read(error, &whole).unwrap_or(Fault::Broken)
        }
        500 if mentions(&REJECTION_PHRASES) => Fault::Rejected(cause),
        _ => Fault::Broken,
    };
    let class = match fault {
        Fault::Rejected(refusal) => refusal.class(),
        Fault::ContextOverflow { .. } => "context_length",
        Fault::Busy { .. } => "busy",
        Fault::Misconfigured { .. } => "setup",
        _ => (FAILURE_CLASSES.into_iter())
            .find(|(phrase, _)| summary.contains(phrase))
            .map_or("server_error", |(_, class)| class),
    };
    (fault, ErrorReport { status, class })
}

/// The error's code, its type and the start of its message, in lowercase.
fn summary(error: LenientValue<'_>) -> String {
    let [code, kind, message] = error.pick(["code", "type", "message"]);
    let message = if message.is_blank() { error } else { message };
    let start: String = message.raw().chars().take(MESSAGE_CHARS_MAX).collect();
    format!("{} {} {start}", code.inside(), kind.inside()).to_lowercase()
}
