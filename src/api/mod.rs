//! What clients speak: each API is a decoder into `Request` and an encoder from `Event`.

mod chat;
mod error;
mod inert;
mod json;
pub mod models;
mod paths;
mod responses;
mod shared;
#[cfg(test)]
mod testing;

use bytes::Bytes;
use http::HeaderMap;
use http::header::AUTHORIZATION;

pub use error::{error_body, status};
pub use inert::inert_header;
pub use paths::Resource;

use crate::canonical::{Error, ErrorCode, Event, Request, Usage};
use json::Document;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    Chat,
    Responses,
}

impl Api {
    /// The API key, from the header in which this API's clients send it.
    pub fn key(self, headers: &HeaderMap) -> Result<&[u8], Error> {
        bearer_token(headers).ok_or_else(|| {
            let message = "Send your API key in the header `Authorization: Bearer sk-keln-...`.";
            Error::new(ErrorCode::InvalidApiKey, message)
        })
    }

    /// The body of a reply with an error status. `usage` is given for a failure that was charged.
    pub fn error_body(self, error: &Error, usage: Option<&Usage>) -> Vec<u8> {
        match self {
            Self::Chat | Self::Responses => error_body(error, usage),
        }
    }
}

/// Writes the body of one reply. A collected reply writes nothing until `Done`.
pub trait Encoder: Send {
    fn encode(&mut self, event: Event<'_>, out: &mut Vec<u8>);
}

pub fn bearer_token(headers: &HeaderMap) -> Option<&[u8]> {
    const SCHEME: &[u8] = b"Bearer ";
    let header = headers.get(AUTHORIZATION)?.as_bytes();
    let (scheme, token) = header.split_at_checked(SCHEME.len())?;
    scheme
        .eq_ignore_ascii_case(SCHEME)
        .then(|| token.trim_ascii())
}

/// [`decode_within`], with no limit on memory.
pub fn decode(api: Api, body: Bytes) -> Result<(Request, Box<dyn Encoder>), Error> {
    decode_within(api, body, &mut |_| Ok(()))
}

/// Checks a request body. The request's text is sliced from `body`; the encoder holds none of it.
///
/// Before memory is taken, `reserve` is told the most that decoding and its results will hold in
/// all, beyond the body itself. Its refusal ends the decoding.
pub fn decode_within(
    api: Api,
    body: Bytes,
    reserve: &mut dyn FnMut(usize) -> Result<(), Error>,
) -> Result<(Request, Box<dyn Encoder>), Error> {
    reserve(body.len())?;
    let document = Document::parse(body)?;
    let root = document.root()?;
    let (mut request, encoder) = match api {
        Api::Chat => chat::decode(root)?,
        Api::Responses => responses::decode(root)?,
    };
    document.check_repeats()?;
    json::name_unread(&document, &mut request.inert);
    Ok((request, encoder))
}
