//! Errors in Anthropic's envelope.

use std::borrow::Cow;

use super::request::FIELD_NAMES;
use super::usage::MessageUsage;
use crate::api::error::status;
use crate::canonical::{Error, ErrorCode, Overflow, RequestId, Usage};
use crate::json::{Quoted, Raw, put};

/// The body of a reply with an error status, or the data of a stream's `error` event.
pub fn error_body(id: RequestId, error: &Error, usage: Option<&Usage>) -> Vec<u8> {
    let mut body = Vec::new();
    let out = &mut body;
    put!(
        out,
        r#"{"type":"error","error":{"type":""#,
        kind(error.code)
    );
    put!(out, r#"","message":"#, Quoted(&message(error)));
    put!(out, r#","code":"#, Quoted(error.code.as_str()));
    put!(out, r#","param":"#, error.param.as_deref().map(Quoted));
    put!(out, r#"},"request_id":"req_"#, Raw(&id.hex()), "\"");
    if let Some(usage) = usage {
        put!(out, r#","usage":"#, MessageUsage(usage));
    }
    put!(out, "}");
    body
}

fn kind(code: ErrorCode) -> &'static str {
    match status(code).as_u16() {
        401 => "authentication_error",
        402 => "billing_error",
        403 => "permission_error",
        404 => "not_found_error",
        408 => "timeout_error",
        413 | 431 => "request_too_large",
        429 => "rate_limit_error",
        503 => "overloaded_error",
        500.. => "api_error",
        _ => "invalid_request_error",
    }
}

/// Claude Code compacts its conversation, or drops an image from it, only on these words. On any
/// others it sends the same again with every later turn.
fn message(error: &Error) -> Cow<'_, str> {
    match error.overflow {
        Some(Overflow {
            prompt_tokens,
            context_length,
        }) => {
            // A prompt has to leave room for a token of output.
            let maximum = context_length.min(prompt_tokens.saturating_sub(1));
            format!("prompt is too long: {prompt_tokens} tokens > {maximum} maximum").into()
        }
        None if error.param.as_deref() == Some(FIELD_NAMES.image) => {
            format!("Could not process image. {}", error.message).into()
        }
        None => Cow::Borrowed(&error.message),
    }
}
