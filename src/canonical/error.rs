//! The errors that a client can see.

use std::borrow::Cow;
use std::time::Duration;

/// The message says what to do, and never quotes a prompt or an upstream.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub code: ErrorCode,
    pub message: Cow<'static, str>,
    pub param: Option<Cow<'static, str>>,
    pub overflow: Option<Overflow>,
    retry_after: Option<Duration>,
}

/// The figures of a prompt that is too long, for an API that words this error in its own way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Overflow {
    /// It is an estimate if nothing has counted the prompt.
    pub prompt_tokens: u32,
    pub context_length: u32,
}

impl Error {
    const RETRY_AFTER_DEFAULT: Duration = Duration::from_secs(1);

    pub fn new(code: ErrorCode, message: impl Into<Cow<'static, str>>) -> Self {
        Self {
            code,
            message: message.into(),
            param: None,
            overflow: None,
            retry_after: code.is_transient().then_some(Self::RETRY_AFTER_DEFAULT),
        }
    }

    /// The request is invalid, and this field is at fault.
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

    /// The gateway has no room for the request just now.
    pub fn overloaded() -> Self {
        Self::new(
            ErrorCode::Overloaded,
            "The gateway is overloaded. Try again shortly.",
        )
    }

    pub fn suspended() -> Self {
        let message = "This workspace is suspended. Ask the gateway's operator to resume it.";
        Self::new(ErrorCode::WorkspaceSuspended, message)
    }

    /// What a client is told of a panic.
    pub fn internal() -> Self {
        let message = "The gateway failed on this request. Give its operator the request id.";
        Self::new(ErrorCode::Internal, message)
    }

    pub fn with_param(mut self, param: impl Into<Cow<'static, str>>) -> Self {
        self.param = Some(param.into());
        self
    }

    pub fn with_overflow(mut self, overflow: Overflow) -> Self {
        self.overflow = Some(overflow);
        self
    }

    pub fn with_retry_after(mut self, wait: Duration) -> Self {
        self.retry_after = Some(wait);
        self
    }

    /// How long the client should wait, in whole seconds. Every transient error says so.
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
    PermissionDenied,
    WorkspaceSuspended,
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
        match self {
            Self::InvalidJson => "invalid_json",
            Self::InvalidRequest => "invalid_request",
            Self::UnsupportedParameter => "unsupported_parameter",
            Self::ContextLengthExceeded => "context_length_exceeded",
            Self::VariantNotSupported => "variant_not_supported",
            Self::StoreNotSupported => "store_not_supported",
            Self::PreviousResponseIdNotSupported => "previous_response_id_not_supported",
            Self::ItemReferenceNotSupported => "item_reference_not_supported",
            Self::InvalidApiKey => "invalid_api_key",
            Self::InsufficientQuota => "insufficient_quota",
            Self::PermissionDenied => "permission_denied",
            Self::WorkspaceSuspended => "workspace_suspended",
            Self::ModelNotFound => "model_not_found",
            Self::NotFound => "not_found",
            Self::MethodNotAllowed => "method_not_allowed",
            Self::RequestTimeout => "request_timeout",
            Self::Conflict => "conflict",
            Self::RequestTooLarge => "request_too_large",
            Self::RateLimitExceeded => "rate_limit_exceeded",
            Self::HeadersTooLarge => "request_too_large",
            Self::Internal => "internal_error",
            Self::InvalidModelOutput => "invalid_model_output",
            Self::StreamInterrupted => "stream_interrupted",
            Self::NoCapacity => "no_capacity",
            Self::Overloaded => "overloaded",
            Self::LedgerUnavailable => "ledger_unavailable",
        }
    }

    /// Whether the same request may succeed a moment later.
    fn is_transient(self) -> bool {
        matches!(
            self,
            Self::RateLimitExceeded | Self::NoCapacity | Self::Overloaded | Self::LedgerUnavailable
        )
    }
}
