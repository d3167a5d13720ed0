//! Days in UTC, by which usage is summed and in which people write dates.

use std::str::FromStr;

use jiff::Timestamp;
use serde::Serialize;

use super::StoreError;
use crate::canonical::RequestId;

pub const DAY_MILLIS: i64 = 86_400_000;

/// A day in UTC, counted from the start of Unix time. It reads and serializes as `2026-01-31`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Day(pub i64);

impl Day {
    /// The day's first moment, or `None` if that is beyond the range of timestamps.
    pub fn start(self) -> Option<Timestamp> {
        Timestamp::from_millisecond(self.0.checked_mul(DAY_MILLIS)?).ok()
    }

    /// The first moment after the day.
    pub fn end(self) -> Option<Timestamp> {
        Self(self.0.checked_add(1)?).start()
    }
}

impl From<Timestamp> for Day {
    fn from(time: Timestamp) -> Self {
        Self(time.as_millisecond().div_euclid(DAY_MILLIS))
    }
}

/// The day for which a request's charge counts.
impl From<RequestId> for Day {
    fn from(request: RequestId) -> Self {
        Self(request.unix_millis() as i64 / DAY_MILLIS)
    }
}

impl FromStr for Day {
    type Err = jiff::Error;

    fn from_str(date: &str) -> Result<Self, Self::Err> {
        let midnight: Timestamp = format!("{}T00:00Z", date.trim()).parse()?;
        Ok(midnight.into())
    }
}

impl Serialize for Day {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let damaged = || serde::ser::Error::custom(StoreError::damaged());
        serializer.collect_str(&self.start().ok_or_else(damaged)?.strftime("%F"))
    }
}
