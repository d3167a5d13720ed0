//! Reads a query string or a JSON body into a struct, and names the field of any mistake.

use std::collections::BTreeMap;
use std::str::FromStr;

use serde::de::value::MapDeserializer;
use serde::de::{self, Deserialize, DeserializeOwned, Deserializer};
use serde_json::value::RawValue;
use serde_path_to_error::Segment;

use crate::canonical::{Error, ErrorCode};

/// The parameters or the body of one call. Each such struct denies unknown fields.
pub trait Input: DeserializeOwned {
    /// What each field must be, in words for the caller. A field that is not listed here is refused
    /// in the words of its own type.
    const EXPECTED: &[(&str, &str)];

    /// Of a parameter that is given twice, the last value counts.
    fn from_query(query: &str) -> Result<Self, Error> {
        let fields: BTreeMap<_, _> = url::form_urlencoded::parse(query.as_bytes()).collect();
        deserialize(MapDeserializer::<_, de::value::Error>::new(
            fields.into_iter(),
        ))
    }

    /// An empty body counts as an object with no fields.
    fn from_body(json: &[u8]) -> Result<Self, Error> {
        let json = match json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json) {
            b"" => b"{}",
            json => json,
        };
        // The syntax is checked first, so that every later mistake belongs to a field.
        let fields: BTreeMap<String, &RawValue> = serde_json::from_slice(json)
            .map_err(|_| Error::new(ErrorCode::InvalidJson, "The body must be a JSON object."))?;
        deserialize(MapDeserializer::new(fields.into_iter()))
    }
}

fn deserialize<'de, T: Input>(fields: impl Deserializer<'de>) -> Result<T, Error> {
    serde_path_to_error::deserialize(fields).map_err(|error| {
        let name = match error.path().iter().next() {
            Some(Segment::Map { key }) => key.as_str(),
            _ => "",
        };
        let reason = error.inner().to_string();
        match T::EXPECTED.iter().find(|(field, _)| *field == name) {
            Some((_, expected)) => mistake(name, expected),
            None if reason.starts_with("unknown field") => unknown(name),
            None => Error::invalid(name.to_owned(), format!("`{name}` is not valid: {reason}.")),
        }
    })
}

/// Deserializes a parameter with [`FromStr`]. An empty value counts as none.
pub fn parsed<'de, D: Deserializer<'de>, T: FromStr>(field: D) -> Result<Option<T>, D::Error> {
    let typed = String::deserialize(field)?;
    let typed = Some(typed.trim()).filter(|typed| !typed.is_empty());
    let value = typed.map(str::parse).transpose();
    value.map_err(|_| de::Error::custom("it cannot be read"))
}

/// Deserializes a field for which `null` does not mean the same as leaving it out.
pub fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    field: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(field).map(Some)
}

pub fn required<T>(name: &str, value: Option<T>) -> Result<T, Error> {
    value.ok_or_else(|| mistake(name, "given"))
}

pub fn mistake(name: &str, expected: &str) -> Error {
    Error::invalid(name.to_owned(), format!("`{name}` must be {expected}."))
}

pub fn unknown(name: &str) -> Error {
    let message = format!("`{name}` is not known here. See docs/admin-api.md.");
    Error::invalid(name.to_owned(), message)
}
