//! Times as people type them.

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};

use crate::store::Day;

const ADVICE: &str = "write a date such as 2030-01-31, a time such as 2030-01-31T09:00Z, \
                      or a span such as 30d or 12h";

/// A span counts forward from now, and a date means its end.
pub fn expiry(typed: &str) -> Result<Timestamp, &'static str> {
    end(typed, Timestamp::now(), |span| span).ok_or(ADVICE)
}

/// A span counts back from now.
pub fn since(typed: &str) -> Result<Timestamp, &'static str> {
    parse(typed, Timestamp::now(), |span| -span.abs()).ok_or(ADVICE)
}

/// A span counts back from now, and a date means its end.
pub fn until(typed: &str) -> Result<Timestamp, &'static str> {
    end(typed, Timestamp::now(), |span| -span.abs()).ok_or(ADVICE)
}

/// A span counts back from now.
pub fn day(typed: &str) -> Result<Day, &'static str> {
    since(typed).map(Day::from)
}

fn end(typed: &str, now: Timestamp, orient: fn(Span) -> Span) -> Option<Timestamp> {
    match typed.parse::<Day>() {
        Ok(day) => day.end(),
        Err(_) => parse(typed, now, orient),
    }
}

/// A date or time with no offset is in UTC.
fn parse(typed: &str, now: Timestamp, orient: fn(Span) -> Span) -> Option<Timestamp> {
    let typed = typed.trim();
    if let Ok(exact) = typed.parse() {
        return Some(exact);
    }
    if let Ok(civil) = typed.parse::<DateTime>() {
        return TimeZone::UTC.to_timestamp(civil).ok();
    }
    let span = orient(typed.to_lowercase().parse().ok()?);
    let moved = now
        .to_zoned_datetime(TimeZone::UTC)
        .checked_add(span)
        .ok()?;
    Some(moved.timestamp())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dates_times_and_spans_are_read() {
        let now = "2030-01-01T00:00:00Z".parse().unwrap();
        let read = |typed| parse(typed, now, |span| span).map(|time| time.to_string());
        for (typed, meant) in [
            ("2030-01-31 ", "2030-01-31T00:00:00Z"),
            ("2030-01-31 09:00", "2030-01-31T09:00:00Z"),
            ("2030-01-31T09:00+02:00", "2030-01-31T07:00:00Z"),
            ("30D", "2030-01-31T00:00:00Z"),
            ("2 months", "2030-03-01T00:00:00Z"),
        ] {
            assert_eq!(read(typed).as_deref(), Some(meant));
        }
        for typed in ["", "30", "31/01/2030", "19000 years"] {
            assert_eq!(read(typed), None);
        }
    }
}
