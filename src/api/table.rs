//! The table of APIs. The path table and its 404 text follow from it.

use http::HeaderMap;

use super::encoder::Decoded;
use super::refusal::DecodeError;
use super::{chat, error, key, responses};
use crate::canonical::{Error, Usage};
use crate::json::Object;

/// Each variant is the position of its row in the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    Chat,
    Responses,
}

pub(super) struct ApiRow {
    pub api: Api,
    /// Where its requests are posted, in lowercase.
    pub path: &'static str,
    pub decode: fn(Object) -> Result<Decoded, DecodeError>,
    key: fn(&HeaderMap) -> Result<&[u8], Error>,
    error_body: fn(&Error, Option<&Usage>) -> Vec<u8>,
}

pub(super) static APIS: &[ApiRow] = &[
    ApiRow {
        api: Api::Chat,
        path: "/v1/chat/completions",
        decode: chat::decode,
        key: key::from_authorization,
        error_body: error::error_body,
    },
    ApiRow {
        api: Api::Responses,
        path: "/v1/responses",
        decode: responses::decode,
        key: key::from_authorization,
        error_body: error::error_body,
    },
];

impl Api {
    /// The API key, from the header in which this API's clients send it.
    pub fn key(self, headers: &HeaderMap) -> Result<&[u8], Error> {
        (self.row().key)(headers)
    }

    /// The body of a reply with an error status. `usage` is given for a failure that was charged.
    pub fn error_body(self, error: &Error, usage: Option<&Usage>) -> Vec<u8> {
        (self.row().error_body)(error, usage)
    }

    pub(super) fn row(self) -> &'static ApiRow {
        &APIS[self as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_api_finds_its_own_row() {
        for row in APIS {
            assert_eq!(row.api.row().path, row.path);
        }
    }
}
