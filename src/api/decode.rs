//! Turns a request body into a `Request`, within a budget of memory.

use std::cell::RefCell;

use bytes::Bytes;

use super::encoder::{Decoded, RetrievalParts};
use super::paths::Resource;
use super::refusal::DecodeError;
use super::shared::{constraint, passed_fields};
use super::table::{Api, Service};
use crate::canonical::{Error, InertFields};
use crate::json::{Document, MemoryBudget, Object, for_each_unread};

/// [`decode_within`], with no limit on memory.
pub fn decode(api: Api, body: Bytes) -> Result<Decoded, Error> {
    decode_within(api, body, &mut |_| Ok(()))
}

/// Checks a request body. The request's text is sliced from `body`; the encoder holds none of it.
///
/// Before memory is taken, `reserve` is told the most that decoding and its results will hold in
/// all, beyond the body itself. That includes what the start of the reply repeats of the request.
/// Each total is larger than the last, and a refusal ends the decoding.
pub fn decode_within(
    api: Api,
    body: Bytes,
    reserve: &mut dyn FnMut(usize) -> Result<(), Error>,
) -> Result<Decoded, Error> {
    let (Service::Generates(decoder) | Service::Counts(decoder)) = api.row().service else {
        return Err(Resource::not_found());
    };
    within_budget(reserve, |budget| {
        let document = Document::parse(body, budget)?;
        let root = Object::root(&document)?;
        let (mut request, encoder) = decoder(root)?;
        check_the_rest(&document, root, &mut request.inert)?;
        constraint::check_tool_choice(&request)?;
        if request.inert.names().next().is_some() {
            passed_fields::keep_unknown(root, &mut request)?;
        }
        Ok((request, encoder))
    })
}

/// [`decode_within`], for embeddings and scores.
pub fn decode_retrieval(
    api: Api,
    body: Bytes,
    reserve: &mut dyn FnMut(usize) -> Result<(), Error>,
) -> Result<RetrievalParts, Error> {
    let Service::Retrieves(decoder) = api.row().service else {
        return Err(Resource::not_found());
    };
    within_budget(reserve, |budget| {
        let document = Document::parse(body, budget)?;
        let root = Object::root(&document)?;
        let mut decoded = decoder(root)?;
        check_the_rest(&document, root, &mut decoded.0.inert)?;
        Ok(decoded)
    })
}

fn within_budget<T>(
    reserve: &mut dyn FnMut(usize) -> Result<(), Error>,
    decode: impl FnOnce(&MemoryBudget) -> Result<T, DecodeError>,
) -> Result<T, Error> {
    let state = RefCell::new((reserve, Ok(())));
    let allow = |total| {
        let (reserve, outcome) = &mut *state.borrow_mut();
        if outcome.is_ok() {
            *outcome = reserve(total);
        }
        outcome.is_ok()
    };
    let decoded = decode(&MemoryBudget::new(&allow));
    state.into_inner().1.and(decoded.map_err(|error| error.0))
}

/// Refuses a field that is given twice, and names those that the decoder has not read.
fn check_the_rest(
    document: &Document,
    root: Object,
    inert: &mut InertFields,
) -> Result<(), DecodeError> {
    root.check_repeats()?;
    for_each_unread(document, |path, key| {
        // `cache_control` is one feature, wherever it is put.
        let is_named_alone = key == b"cache_control";
        inert.add(if is_named_alone { key } else { path });
    })?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::canonical::ErrorCode;

    const LEVELS_MAX: usize = 128;
    const VALUES_MAX: usize = 1 << 20;

    fn error(body: impl Into<Bytes>) -> Option<Error> {
        let budget = MemoryBudget::new(&|_| true);
        Document::parse(body.into(), &budget)
            .err()
            .map(|error| DecodeError::from(error).0)
    }

    fn code(body: impl Into<Bytes>) -> Option<ErrorCode> {
        error(body).map(|error| error.code)
    }

    #[test]
    fn malformed_bodies_are_invalid_json() {
        let bodies: [&[u8]; 15] = [
            b"",
            b"{",
            b"{} x",
            b"{}{}",
            br#"{"a":1,}"#,
            br#"{"a" 1}"#,
            br#"{a:1}"#,
            br#"{"a":[1}}"#,
            br#"{"a":01}"#,
            br#"{"a":NaN}"#,
            br#"{"a":"\uZZZZ"}"#,
            br#"{"a":"\u","b":"c"}"#,
            br#"{"a":"\u\a\\"}"#,
            b"{\"a\":\"\n\"}",
            b"{\"a\":\"\xc3\"}",
        ];
        for body in bodies {
            assert_eq!(code(body), Some(ErrorCode::InvalidJson), "{body:?}");
        }
    }

    #[test]
    fn a_syntax_error_says_where_it_is() {
        let error = error("{\r\n  \"a\": [1, NaN]\r\n}");
        assert!(error.unwrap().message.ends_with("line 2, column 12."));
    }

    #[test]
    fn a_byte_order_mark_and_any_white_space_are_accepted() {
        assert_eq!(code("\u{feff} {\r\n\t\"a\" : [ ] }\r\n"), None);
    }

    #[test]
    fn depth_and_size_are_bounded() {
        let nested = |levels| "[".repeat(levels) + &"]".repeat(levels);
        assert_eq!(code(nested(LEVELS_MAX)), None);
        assert_eq!(code(nested(LEVELS_MAX + 1)), Some(ErrorCode::InvalidJson));

        let values = |count: usize| format!("[{}0]", "0,".repeat(count - 2));
        assert_eq!(code(values(VALUES_MAX)), None);
        let too_many = values(VALUES_MAX + 1);
        assert_eq!(code(too_many), Some(ErrorCode::RequestTooLarge));
    }
}
