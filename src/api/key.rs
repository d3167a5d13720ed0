//! The headers in which clients send their API key.

use http::HeaderMap;
use http::header::AUTHORIZATION;

use crate::canonical::{Error, ErrorCode};

pub(super) fn from_authorization(headers: &HeaderMap) -> Result<&[u8], Error> {
    bearer_token(headers).ok_or_else(|| {
        let message = "Send your API key in the header `Authorization: Bearer sk-keln-...`.";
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
