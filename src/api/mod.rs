//! What clients speak: each API is a decoder into `Request` and an encoder from `Event`.

mod chat;
mod json;
pub mod models;
mod responses;
mod shared;
#[cfg(test)]
mod testing;

use bytes::Bytes;

use crate::canonical::{Error, Event, Request, Usage};
use json::{Document, put};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    Chat,
    Responses,
}

/// Writes the body of one reply. A collected reply writes nothing until `Done`.
pub trait Encoder: Send {
    fn encode(&mut self, event: Event<'_>, out: &mut Vec<u8>);
}

/// Checks a request body. The request's text is sliced from `body`; the encoder holds none of it.
pub fn decode(api: Api, body: Bytes) -> Result<(Request, Box<dyn Encoder>), Error> {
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

/// The body of a reply with an error status. `usage` is given for a failure that was charged.
pub fn error_body(error: &Error, usage: Option<&Usage>) -> Vec<u8> {
    let mut body = Vec::new();
    put!(&mut body, r#"{"error":"#, error);
    if let Some(usage) = usage {
        put!(&mut body, r#","usage":"#, chat::ChatUsage(usage));
    }
    put!(&mut body, "}");
    body
}
