//! The errors that a client can see.

use std::borrow::Cow;
use std::time::Duration;

use http::StatusCode;

/// The message says what to do, and never quotes a prompt or an upstream.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub code: ErrorCode,
    pub message: Cow<'static, str>,
    pub param: Option<Cow<'static, str>>,
    retry_after: Option<Duration>,
}

impl Error {
    const RETRY_AFTER_DEFAULT: Duration = Duration::from_secs(1);

    pub fn new(code: ErrorCode, message: impl Into<Cow<'static, str>>) -> Self {
        let transient = matches!(code.status().as_u16(), 429 | 503);
        Self {
            code,
            message: message.into(),
            param: None,
            retry_after: transient.then_some(Self::RETRY_AFTER_DEFAULT),
        }
    }

    /// A 400 `invalid_request` that names the field at fault.
    pub fn invalid(
        param: impl Into<Cow<'static, str>>,
        message: impl Into<Cow<'static, str>>,
    ) -> Self {
        Self::new(ErrorCode::InvalidRequest, message).with_param(param)
    }

    /// The one failure of a stream that has already carried text.
    pub fn interrupted() -> Self {
        Self::new(
            ErrorCode::StreamInterrupted,
            "The reply was interrupted and could not be completed. Send the request again.",
        )
    }

    pub fn with_param(mut self, param: impl Into<Cow<'static, str>>) -> Self {
        self.param = Some(param.into());
        self
    }

    pub fn with_retry_after(mut self, wait: Duration) -> Self {
        self.retry_after = Some(wait);
        self
    }

    /// The `Retry-After` header in whole seconds; every 429 and 503 has one.
    pub fn retry_after_secs(&self) -> Option<u64> {
        let wait = self.retry_after?;
        Some((wait.as_secs() + u64::from(wait.subsec_nanos() > 0)).max(1))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ErrorCode {
    InvalidJson,
    InvalidRequest,
    UnsupportedParameter,
    ContextLengthExceeded,
    VariantNotSupported,
    StoreNotSupported,
    PreviousResponseIdNotSupported,
    ItemReferenceNotSupported,
    InvalidApiKey,
    InsufficientQuota,
    ModelNotFound,
    NotFound,
    MethodNotAllowed,
    RequestTimeout,
    Conflict,
    RequestTooLarge,
    RateLimitExceeded,
    HeadersTooLarge,
    Internal,
    InvalidModelOutput,
    StreamInterrupted,
    NoCapacity,
    Overloaded,
    LedgerUnavailable,
}

impl ErrorCode {
    pub fn as_str(self) -> &'static str {
        self.describe().1
    }

    pub fn status(self) -> StatusCode {
        self.describe().0
    }

    /// The `type` of the error object.
    pub fn kind(self) -> &'static str {
        match self.status().as_u16() {
            401 => "authentication_error",
            402 => "insufficient_quota",
            429 => "rate_limit_error",
            500.. => "server_error",
            _ => "invalid_request_error",
        }
    }

    fn describe(self) -> (StatusCode, &'static str) {
        use StatusCode as S;
        match self {
            Self::InvalidJson => (S::BAD_REQUEST, "invalid_json"),
            Self::InvalidRequest => (S::BAD_REQUEST, "invalid_request"),
            Self::UnsupportedParameter => (S::BAD_REQUEST, "unsupported_parameter"),
            Self::ContextLengthExceeded => (S::BAD_REQUEST, "context_length_exceeded"),
            Self::VariantNotSupported => (S::BAD_REQUEST, "variant_not_supported"),
            Self::StoreNotSupported => (S::BAD_REQUEST, "store_not_supported"),
            Self::PreviousResponseIdNotSupported => {
                (S::BAD_REQUEST, "previous_response_id_not_supported")
            }
            Self::ItemReferenceNotSupported => (S::BAD_REQUEST, "item_reference_not_supported"),
            Self::InvalidApiKey => (S::UNAUTHORIZED, "invalid_api_key"),
            Self::InsufficientQuota => (S::PAYMENT_REQUIRED, "insufficient_quota"),
            Self::ModelNotFound => (S::NOT_FOUND, "model_not_found"),
            Self::NotFound => (S::NOT_FOUND, "not_found"),
            Self::MethodNotAllowed => (S::METHOD_NOT_ALLOWED, "method_not_allowed"),
            Self::RequestTimeout => (S::REQUEST_TIMEOUT, "request_timeout"),
            Self::Conflict => (S::CONFLICT, "conflict"),
            Self::RequestTooLarge => (S::PAYLOAD_TOO_LARGE, "request_too_large"),
            Self::RateLimitExceeded => (S::TOO_MANY_REQUESTS, "rate_limit_exceeded"),
            Self::HeadersTooLarge => (S::REQUEST_HEADER_FIELDS_TOO_LARGE, "request_too_large"),
            Self::Internal => (S::INTERNAL_SERVER_ERROR, "internal_error"),
            Self::InvalidModelOutput => (S::BAD_GATEWAY, "invalid_model_output"),
            Self::StreamInterrupted => (S::BAD_GATEWAY, "stream_interrupted"),
            Self::NoCapacity => (S::SERVICE_UNAVAILABLE, "no_capacity"),
            Self::Overloaded => (S::SERVICE_UNAVAILABLE, "overloaded"),
            Self::LedgerUnavailable => (S::SERVICE_UNAVAILABLE, "ledger_unavailable"),
        }
    }
}
