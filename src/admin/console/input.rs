//! Reads a query string or a JSON body. Every mistake is named, an unknown name among them.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::str::FromStr;

use jiff::{SignedDuration, Timestamp};
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use crate::canonical::{Error, ErrorCode, Money};
use crate::store::Day;

const PAGE_ROWS_DEFAULT: u32 = 50;
const PAGE_ROWS_MAX: u32 = 1000;
const REPORT_DAYS_DEFAULT: i64 = 30;
const REPORT_DAYS_MAX: i64 = 366;
const A_TIME: &str = "a date such as 2026-01-31, or a time such as 2026-01-31T12:00:00Z";

pub struct Query(BTreeMap<String, String>);

impl Query {
    pub fn read<T>(
        text: &str,
        read: impl FnOnce(&mut Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let pairs = url::form_urlencoded::parse(text.as_bytes()).into_owned();
        let mut query = Self(pairs.collect());
        let wanted = read(&mut query)?;
        refuse_unknown(query.0.keys()).map(|()| wanted)
    }

    /// An empty value counts as none.
    pub fn take<T>(
        &mut self,
        name: &'static str,
        expected: &str,
        read: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>, Error> {
        let typed = self.0.remove(name).filter(|typed| !typed.trim().is_empty());
        typed
            .map(|typed| read(typed.trim()).ok_or_else(|| mistake(name, expected)))
            .transpose()
    }

    pub fn parsed<T: FromStr>(
        &mut self,
        name: &'static str,
        expected: &str,
    ) -> Result<Option<T>, Error> {
        self.take(name, expected, |typed| typed.parse().ok())
    }

    pub fn cursor<T: FromStr>(&mut self) -> Result<Option<T>, Error> {
        self.parsed("cursor", "the `next` of an earlier page")
    }

    pub fn limit(&mut self) -> Result<u32, Error> {
        let in_range = |typed: &str| {
            typed
                .parse()
                .ok()
                .filter(|rows| (1..=PAGE_ROWS_MAX).contains(rows))
        };
        let limit = self.take("limit", &format!("from 1 to {PAGE_ROWS_MAX}"), in_range)?;
        Ok(limit.unwrap_or(PAGE_ROWS_DEFAULT))
    }

    pub fn since(&mut self) -> Result<Option<Timestamp>, Error> {
        self.take("since", A_TIME, |typed| {
            midnight(typed).or(typed.parse().ok())
        })
    }

    /// The first moment that is left out.
    pub fn until(&mut self) -> Result<Option<Timestamp>, Error> {
        self.take("until", A_TIME, end)
    }

    pub fn days(&mut self) -> Result<RangeInclusive<Day>, Error> {
        let mut day = |name| {
            self.take(name, "a date such as 2026-01-31", |typed| {
                midnight(typed).map(Day::from)
            })
        };
        let last = day("until")?.unwrap_or_else(|| Timestamp::now().into());
        let first = day("since")?.unwrap_or(Day(last.0 + 1 - REPORT_DAYS_DEFAULT));
        if last.0 - first.0 >= REPORT_DAYS_MAX {
            return Err(mistake(
                "since",
                &format!("under {REPORT_DAYS_MAX} days before `until`"),
            ));
        }
        Ok(first..=last)
    }

    /// The choices that `by` lists, or else the first.
    pub fn by<T: Copy>(&mut self, choices: [(&str, T); 3]) -> Result<Vec<T>, Error> {
        let names = choices.map(|(name, _)| name);
        let expected = format!("one or more of {}, with commas between", names.join(", "));
        let chosen = self.take("by", &expected, |typed| {
            let typed: Vec<_> = typed.split(',').map(str::trim).collect();
            let chosen = choices.iter().filter(|(name, _)| typed.contains(name));
            typed
                .iter()
                .all(|name| names.contains(name))
                .then(|| chosen.map(|choice| choice.1).collect())
        })?;
        Ok(chosen.unwrap_or_else(|| vec![choices[0].1]))
    }
}

/// Values are kept as they were written, so that an amount is never rounded.
pub struct Body<'a>(BTreeMap<String, &'a RawValue>);

impl<'a> Body<'a> {
    pub fn read<T>(
        json: &'a [u8],
        read: impl FnOnce(&mut Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let json = match json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json) {
            b"" => b"{}",
            json => json,
        };
        let fields = serde_json::from_slice(json)
            .map_err(|_| Error::new(ErrorCode::InvalidJson, "The body must be a JSON object."))?;
        let mut body = Self(fields);
        let wanted = read(&mut body)?;
        refuse_unknown(body.0.keys()).map(|()| wanted)
    }

    /// `None` only if the field is absent.
    pub fn given<T: DeserializeOwned>(
        &mut self,
        name: &'static str,
        expected: &str,
    ) -> Result<Option<T>, Error> {
        let value = self
            .0
            .remove(name)
            .map(|raw| serde_json::from_str(raw.get()));
        value.transpose().map_err(|_| mistake(name, expected))
    }

    /// `None` if the field is absent or null.
    pub fn optional<T: DeserializeOwned>(
        &mut self,
        name: &'static str,
        expected: &str,
    ) -> Result<Option<T>, Error> {
        self.given(name, expected).map(Option::flatten)
    }

    /// A string or a number.
    pub fn money(&mut self, name: &'static str) -> Result<Option<Money>, Error> {
        let typed = self
            .0
            .remove(name)
            .map(RawValue::get)
            .filter(|&typed| typed != "null");
        let money = typed
            .map(|typed| typed.trim_matches('"').parse::<Money>())
            .transpose();
        money.map_err(|why| Error::invalid(name, format!("`{name}` is not valid: {why}.")))
    }

    /// A date stands for the end of that day.
    pub fn deadline(&mut self, name: &'static str) -> Result<Option<Timestamp>, Error> {
        let typed = self.optional::<String>(name, A_TIME)?;
        typed
            .map(|typed| end(typed.trim()).ok_or_else(|| mistake(name, A_TIME)))
            .transpose()
    }
}

pub fn required<T>(name: &'static str, value: Option<T>) -> Result<T, Error> {
    value.ok_or_else(|| mistake(name, "given"))
}

pub fn mistake(name: &'static str, expected: &str) -> Error {
    Error::invalid(name, format!("`{name}` must be {expected}."))
}

fn refuse_unknown<'a>(mut names: impl Iterator<Item = &'a String>) -> Result<(), Error> {
    names.next().map_or(Ok(()), |name| {
        Err(Error::invalid(
            name.clone(),
            format!("`{name}` is not known here. See docs/admin-api.md."),
        ))
    })
}

fn midnight(date: &str) -> Option<Timestamp> {
    format!("{date}T00:00:00Z").parse().ok()
}

fn end(typed: &str) -> Option<Timestamp> {
    match midnight(typed) {
        Some(start) => start.checked_add(SignedDuration::from_hours(24)).ok(),
        None => typed.parse().ok(),
    }
}
