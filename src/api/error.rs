//! How an error is put to a client: its status, and OpenAI's error object.

use http::StatusCode;

use super::usage::ChatUsage;
use crate::canonical::{Error, ErrorCode, Usage};
use crate::json::{Put, Quoted, put};

pub fn status(code: ErrorCode) -> StatusCode {
    match code {
        ErrorCode::InvalidJson
        | ErrorCode::InvalidRequest
        | ErrorCode::UnsupportedParameter
        | ErrorCode::ContextLengthExceeded
        | ErrorCode::VariantNotSupported
        | ErrorCode::StoreNotSupported
        | ErrorCode::PreviousResponseIdNotSupported
        | ErrorCode::ItemReferenceNotSupported => StatusCode::BAD_REQUEST,
        ErrorCode::InvalidApiKey => StatusCode::UNAUTHORIZED,
        ErrorCode::InsufficientQuota => StatusCode::PAYMENT_REQUIRED,
        ErrorCode::PermissionDenied | ErrorCode::WorkspaceSuspended => StatusCode::FORBIDDEN,
        ErrorCode::ModelNotFound | ErrorCode::NotFound => StatusCode::NOT_FOUND,
        ErrorCode::MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
        ErrorCode::RequestTimeout => StatusCode::REQUEST_TIMEOUT,
        ErrorCode::Conflict => StatusCode::CONFLICT,
        ErrorCode::RequestTooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        ErrorCode::RateLimitExceeded => StatusCode::TOO_MANY_REQUESTS,
        ErrorCode::HeadersTooLarge => StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
        ErrorCode::Internal => StatusCode::INTERNAL_SERVER_ERROR,
        ErrorCode::InvalidModelOutput | ErrorCode::StreamInterrupted => StatusCode::BAD_GATEWAY,
        ErrorCode::NoCapacity | ErrorCode::Overloaded | ErrorCode::LedgerUnavailable => {
            StatusCode::SERVICE_UNAVAILABLE
        }
    }
}

/// Whether the same request would only be refused again.
pub fn is_final(code: ErrorCode) -> bool {
    let status = status(code);
    status.is_client_error() && !matches!(status.as_u16(), 408 | 409 | 429)
}

/// The `type` of the error object.
fn kind(code: ErrorCode) -> &'static str {
    match status(code).as_u16() {
        401 => "authentication_error",
        402 => "insufficient_quota",
        403 => "permission_error",
        429 => "rate_limit_error",
        500.. => "server_error",
        _ => "invalid_request_error",
    }
}

pub(super) struct ErrorObject<'a>(pub &'a Error);

impl Put for ErrorObject<'_> {
    fn put(&self, out: &mut Vec<u8>) {
        let Self(error) = self;
        put!(out, r#"{"message":"#, Quoted(&error.message));
        put!(out, r#","type":"#, Quoted(kind(error.code)));
        put!(out, r#","code":"#, Quoted(error.code.as_str()));
        put!(out, r#","param":"#, error.param.as_deref().map(Quoted), "}");
    }
}

/// The body of a reply with an error status. `usage` is given for a failure that was charged.
pub fn error_body(error: &Error, usage: Option<&Usage>) -> Vec<u8> {
    let mut body = Vec::new();
    put!(&mut body, r#"{"error":"#, ErrorObject(error));
    if let Some(usage) = usage {
        put!(&mut body, r#","usage":"#, ChatUsage(usage));
    }
    put!(&mut body, "}");
    body
}
