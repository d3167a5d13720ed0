//! The headers in which clients send their API key.

use http::HeaderMap;
use http::header::AUTHORIZATION;

use crate::canonical::{Error, ErrorCode};

const KEY_PREFIX: &[u8] = b"sk-keln-";

/// The key in either header. Anthropic's clients fill both if they also have a key for Anthropic.
pub fn api_key(headers: &HeaderMap) -> Result<&[u8], Error> {
    let bearer = bearer_token(headers);
    let plain = || Some(headers.get("x-api-key")?.as_bytes().trim_ascii());
    let key = (bearer.filter(|key| key.starts_with(KEY_PREFIX)))
        .or_else(plain)
        .or(bearer);
    key.ok_or_else(|| {
        let message = "Send your API key in the header `Authorization: Bearer sk-keln-...`, or in \
                       `x-api-key`.";
        Error::new(ErrorCode::InvalidApiKey, message)
    })
}

pub fn bearer_token(headers: &HeaderMap) -> Option<&[u8]> {
    const SCHEME: &[u8] = b"Bearer ";
    let header = headers.get(AUTHORIZATION)?.as_bytes();
    let (scheme, token) = header.split_at_checked(SCHEME.len())?;
    scheme
        .eq_ignore_ascii_case(SCHEME)
        .then(|| token.trim_ascii())
}
