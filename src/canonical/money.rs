//! Exact money.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Sub, SubAssign};
use std::str::FromStr;

use crate::json::Put;

/// An amount in nano-dollars. It reads and prints as decimal USD, with no exponent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Money(pub i64);

impl Money {
    pub const ZERO: Self = Self(0);
    pub const MAX: Self = Self(i64::MAX);
    const DECIMALS: u32 = 9;

    /// The amount in USD, rounded, for metrics and traces.
    pub fn approximate_usd(self) -> f64 {
        self.0 as f64 / f64::from(10u32.pow(Self::DECIMALS))
    }

    /// This price per million tokens as decimal USD per token, exactly.
    pub fn per_token(self) -> impl fmt::Display {
        Decimal(self.0, Self::DECIMALS + 6)
    }

    /// The cost of `count` things at this price per thousand.
    pub fn per_thousand(self, count: u32) -> Self {
        Self::rounded_up(i128::from(self.0) * i128::from(count), 1_000)
    }

    #[inline]
    pub(super) fn rounded_up(numerator: i128, denominator: i128) -> Self {
        let total = numerator + denominator - 1;
        // A division of 128 bits is slow, and nearly every amount fits into 64.
        Self(match i64::try_from(total) {
            Ok(total) => total / denominator as i64,
            Err(_) => i64::try_from(total / denominator).unwrap_or(i64::MAX),
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ParseMoneyError {
    #[error("write an amount in USD as digits with an optional decimal point, such as 12.50")]
    NotDecimal,
    #[error("an amount can have at most 9 decimal places")]
    TooPrecise,
    #[error("the amount is too large")]
    TooLarge,
}

/// Reads an amount that is not negative.
impl FromStr for Money {
    type Err = ParseMoneyError;

    fn from_str(typed: &str) -> Result<Self, Self::Err> {
        let typed = typed.trim();
        let typed = typed.strip_prefix('$').unwrap_or(typed);
        let (whole, fraction) = typed.split_once('.').unwrap_or((typed, ""));
        let mut digits = whole.bytes().chain(fraction.bytes()).peekable();
        if digits.peek().is_none() || !digits.all(|byte| byte.is_ascii_digit()) {
            return Err(ParseMoneyError::NotDecimal);
        }
        let (fraction, places) = (fraction.trim_end_matches('0'), Self::DECIMALS as usize);
        if fraction.len() > places {
            return Err(ParseMoneyError::TooPrecise);
        }
        let nanos = format!("{whole}{fraction:0<places$}").parse();
        nanos.map(Self).map_err(|_| ParseMoneyError::TooLarge)
    }
}

impl fmt::Display for Money {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Decimal(self.0, Self::DECIMALS).fmt(f)
    }
}

/// A decimal string, which no JSON reader rounds.
impl serde::Serialize for Money {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// An exact decimal number of USD.
impl Put for Money {
    fn put(&self, out: &mut Vec<u8>) {
        Decimal(self.0, Self::DECIMALS).put(out);
    }
}

/// Digits and how many of them follow the point.
struct Decimal(i64, u32);

impl Put for Decimal {
    fn put(&self, out: &mut Vec<u8>) {
        let (magnitude, unit) = (self.0.unsigned_abs(), 10u64.pow(self.1));
        let mut digits = itoa::Buffer::new();
        if self.0 < 0 {
            out.push(b'-');
        }
        out.extend_from_slice(digits.format(magnitude / unit).as_bytes());
        if magnitude % unit > 0 {
            // The leading 1 of `unit` keeps the fraction's leading zeros.
            let fraction = &digits.format(unit + magnitude % unit)[1..];
            out.push(b'.');
            out.extend_from_slice(fraction.trim_end_matches('0').as_bytes());
        }
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = Vec::new();
        self.put(&mut text);
        f.write_str(&String::from_utf8_lossy(&text))
    }
}

impl Add for Money {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sub for Money {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl AddAssign for Money {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Money {
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

impl Sum for Money {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::ZERO, Add::add)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn usd(typed: &str) -> Money {
        typed.parse().unwrap()
    }

    #[test]
    fn amounts_read_and_print_exactly() {
        for (typed, printed) in [
            ("0.30", "0.3"),
            (" $12 ", "12"),
            (".000000001", "0.000000001"),
            ("1.0000000000", "1"),
        ] {
            assert_eq!(usd(typed).to_string(), printed);
        }
        assert_eq!(Money(-1_500_000_000).to_string(), "-1.5");
        assert_eq!(usd("0.0375").per_token().to_string(), "0.0000000375");
    }

    #[test]
    fn doubtful_amounts_are_refused() {
        for typed in ["", ".", "-1", "1,50", "1e3", "1.2.3", "NaN"] {
            assert_eq!(typed.parse::<Money>(), Err(ParseMoneyError::NotDecimal));
        }
        let parse = str::parse::<Money>;
        assert_eq!(parse("0.0000000001"), Err(ParseMoneyError::TooPrecise));
        assert_eq!(parse("99999999999"), Err(ParseMoneyError::TooLarge));
    }
}
