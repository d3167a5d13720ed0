//! The query parameters of each call that has any.

use std::ops::RangeInclusive;
use std::str::FromStr;

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::input::{Input, mistake, parsed};
use super::values::{
    A_PAGE_SIZE, A_REQUEST_ID, A_TIME, EndTime, Named, NamedSet, PageSize, StartTime,
};
use crate::canonical::{Error, RequestId};
use crate::store::{ChargeCursor, ChargeFilter, ChargeOutcome, Day, Month, RevenueBy, UsageBy};

const REPORT_DAYS_DEFAULT: i64 = 30;
const REPORT_DAYS_MAX: i64 = 366;

const A_CURSOR: &str = "the `next` of an earlier page";
pub const A_DATE: &str = "a date such as 2026-01-31";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WorkspacesQuery {
    #[serde(deserialize_with = "parsed")]
    pub name: Option<String>,
}

impl Input for WorkspacesQuery {
    const EXPECTED: &[(&str, &str)] = &[];
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, bound = "Id: FromStr")]
pub struct PageQuery<Id> {
    #[serde(default, deserialize_with = "parsed")]
    cursor: Option<Id>,
    #[serde(default, deserialize_with = "parsed")]
    limit: Option<PageSize>,
}

impl<Id: FromStr> Input for PageQuery<Id> {
    const EXPECTED: &[(&str, &str)] = &[("cursor", A_CURSOR), ("limit", A_PAGE_SIZE)];
}

impl<Id> PageQuery<Id> {
    /// Gives the page, and the cursor of the next. `read` takes a cursor and a number of rows.
    pub fn read<Row>(
        self,
        id: impl FnOnce(&Row) -> Id,
        read: impl FnOnce(Option<Id>, u32) -> Result<Vec<Row>, Error>,
    ) -> Result<(Vec<Row>, Option<Id>), Error> {
        let limit = self.limit.unwrap_or_default().0;
        let mut rows = read(self.cursor, limit + 1)?;
        let has_more = rows.len() > limit as usize;
        rows.truncate(limit as usize);
        let next = rows.last().filter(|_| has_more).map(id);
        Ok((rows, next))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MonthQuery {
    #[serde(deserialize_with = "parsed")]
    month: Option<Month>,
}

impl Input for MonthQuery {
    const EXPECTED: &[(&str, &str)] = &[("month", Month::EXPECTED)];
}

impl MonthQuery {
    pub fn month(&self) -> Month {
        self.month.unwrap_or_else(Month::present)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ChargesQuery {
    #[serde(deserialize_with = "parsed")]
    key_id: Option<u64>,
    #[serde(deserialize_with = "parsed")]
    model: Option<String>,
    #[serde(deserialize_with = "parsed")]
    outcome: Option<Named<ChargeOutcome>>,
    #[serde(deserialize_with = "parsed")]
    request_id: Option<RequestId>,
    #[serde(deserialize_with = "parsed")]
    since: Option<StartTime>,
    #[serde(deserialize_with = "parsed")]
    until: Option<EndTime>,
    #[serde(deserialize_with = "parsed")]
    pub cursor: Option<ChargeCursor>,
    #[serde(deserialize_with = "parsed")]
    pub limit: Option<PageSize>,
}

impl Input for ChargesQuery {
    const EXPECTED: &[(&str, &str)] = &[
        ("key_id", "a key's number"),
        (
            "outcome",
            "one of completed, out_of_funds, client_left, interrupted, invalid_output",
        ),
        ("request_id", A_REQUEST_ID),
        ("since", A_TIME),
        ("until", A_TIME),
        ("cursor", A_CURSOR),
        ("limit", A_PAGE_SIZE),
    ];
}

impl ChargesQuery {
    pub fn filter(&self, workspace: u64) -> ChargeFilter {
        ChargeFilter {
            workspace,
            key: self.key_id,
            model: self.model.clone(),
            outcome: self.outcome.as_ref().map(|outcome| outcome.0),
            request: self.request_id,
            since: self.since.as_ref().map(|time| time.0),
            until: self.until.as_ref().map(|time| time.0),
        }
    }
}

/// What the rows of a report can be grouped by.
pub trait Grouping: DeserializeOwned + Copy + Ord {
    const DEFAULT: Self;
    const EXPECTED: &str;
}

impl Grouping for UsageBy {
    const DEFAULT: Self = Self::Day;
    const EXPECTED: &str = "one or more of day, model, key, with commas between";
}

impl Grouping for RevenueBy {
    const DEFAULT: Self = Self::Day;
    const EXPECTED: &str = "one or more of day, workspace, model, route, with commas between";
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, bound = "By: Grouping")]
pub struct ReportQuery<By> {
    #[serde(default, deserialize_with = "parsed")]
    since: Option<Day>,
    #[serde(default, deserialize_with = "parsed")]
    until: Option<Day>,
    #[serde(default, deserialize_with = "parsed")]
    by: Option<NamedSet<By>>,
}

impl<By: Grouping> Input for ReportQuery<By> {
    const EXPECTED: &[(&str, &str)] = &[("since", A_DATE), ("until", A_DATE), ("by", By::EXPECTED)];
}

impl<By: Grouping> ReportQuery<By> {
    pub fn days(&self) -> Result<RangeInclusive<Day>, Error> {
        let last = self.until.unwrap_or_else(|| Timestamp::now().into());
        let first = self.since.unwrap_or(Day(last.0 + 1 - REPORT_DAYS_DEFAULT));
        if last.0 - first.0 >= REPORT_DAYS_MAX {
            let expected = format!("under {REPORT_DAYS_MAX} days before `until`");
            return Err(mistake("since", &expected));
        }
        Ok(first..=last)
    }

    pub fn groupings(self) -> Vec<By> {
        self.by.map_or(vec![By::DEFAULT], |by| Vec::from_iter(by.0))
    }
}
