//! The values that the API's parameters and fields can have.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::str::FromStr;

use jiff::Timestamp;
use serde::de::value::StrDeserializer;
use serde::de::{self, Deserialize, DeserializeOwned, Deserializer};
use serde_json::value::RawValue;

use crate::canonical::{Discount, Money};
use crate::store::Day;

const PAGE_ROWS_DEFAULT: u32 = 50;
const PAGE_ROWS_MAX: u32 = 1000;

pub const A_PAGE_SIZE: &str = "from 1 to 1000";
pub const A_TIME: &str = "a date such as 2026-01-31, or a time such as 2026-01-31T12:00:00Z";
pub const A_REQUEST_ID: &str = "the x-request-id of a reply";
pub const A_STRING: &str = "a string";

/// How many rows a page may have.
pub struct PageSize(pub u32);

impl Default for PageSize {
    fn default() -> Self {
        Self(PAGE_ROWS_DEFAULT)
    }
}

impl FromStr for PageSize {
    type Err = ();

    fn from_str(typed: &str) -> Result<Self, ()> {
        match typed.parse() {
            Ok(rows @ 1..=PAGE_ROWS_MAX) => Ok(Self(rows)),
            _ => Err(()),
        }
    }
}

/// A time, or a date that stands for the start of that day.
pub struct StartTime(pub Timestamp);

impl FromStr for StartTime {
    type Err = ();

    fn from_str(typed: &str) -> Result<Self, ()> {
        time_or_date(typed, Day::start).map(Self).ok_or(())
    }
}

/// A time, or a date that stands for the end of that day.
#[derive(serde::Deserialize)]
#[serde(try_from = "String")]
pub struct EndTime(pub Timestamp);

impl FromStr for EndTime {
    type Err = &'static str;

    fn from_str(typed: &str) -> Result<Self, Self::Err> {
        time_or_date(typed, Day::end).map(Self).ok_or(A_TIME)
    }
}

impl TryFrom<String> for EndTime {
    type Error = &'static str;

    fn try_from(typed: String) -> Result<Self, Self::Error> {
        typed.trim().parse()
    }
}

fn time_or_date(typed: &str, moment_of: fn(Day) -> Option<Timestamp>) -> Option<Timestamp> {
    typed.parse().map_or_else(|_| typed.parse().ok(), moment_of)
}

/// One variant of an enum, by its name in JSON.
pub struct Named<T>(pub T);

impl<T: DeserializeOwned> FromStr for Named<T> {
    type Err = de::value::Error;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        T::deserialize(StrDeserializer::new(name.trim())).map(Self)
    }
}

/// Variants of an enum with commas between. Their order and any repeats do not matter.
pub struct NamedSet<T>(pub BTreeSet<T>);

impl<T: DeserializeOwned + Ord> FromStr for NamedSet<T> {
    type Err = de::value::Error;

    fn from_str(names: &str) -> Result<Self, Self::Err> {
        let variants = names.split(',').map(|name| Ok(Named::from_str(name)?.0));
        variants.collect::<Result<_, _>>().map(Self)
    }
}

/// A decimal as a JSON string or number. It is read from the text, so it is never rounded.
pub struct Exact<T>(pub T);

pub type Amount = Exact<Money>;
pub type Percent = Exact<Discount>;

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Exact<T> {
    fn deserialize<D: Deserializer<'de>>(field: D) -> Result<Self, D::Error> {
        let written = <&RawValue>::deserialize(field)?.get();
        let decimal = written.trim_matches('"').parse();
        decimal.map(Self).map_err(de::Error::custom)
    }
}
