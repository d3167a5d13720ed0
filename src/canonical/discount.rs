//! What a workspace gets off every price.

use std::str::FromStr;

use super::money::Money;
use super::prices::Prices;

/// It is kept in hundredths of a percent, and reads and prints as a percentage.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Discount(u16);

impl Discount {
    pub const NONE: Self = Self(0);
    pub const EXPECTED: &str = "a percentage from 0 to 100, with at most 2 decimal places";
    const WHOLE: u16 = 10_000;
    /// A percentage has the digits of an amount of money, in which this is 0.01.
    const STEP: i64 = 10_000_000;

    pub fn from_hundredths(hundredths: i64) -> Option<Self> {
        let hundredths = u16::try_from(hundredths).ok()?;
        (hundredths <= Self::WHOLE).then_some(Self(hundredths))
    }

    pub fn hundredths(self) -> i64 {
        self.0.into()
    }

    pub fn off(self, price: Money) -> Money {
        let kept = i128::from(Self::WHOLE - self.0);
        Money::rounded_up(i128::from(price.0) * kept, Self::WHOLE.into())
    }

    pub fn off_each(self, prices: Prices) -> Prices {
        Prices {
            input: self.off(prices.input),
            cached: self.off(prices.cached),
            output: self.off(prices.output),
        }
    }
}

impl FromStr for Discount {
    type Err = String;

    fn from_str(typed: &str) -> Result<Self, String> {
        let digits = Some(typed.trim().trim_end_matches('%')).filter(|it| !it.contains('$'));
        let number = digits.and_then(|digits| digits.parse::<Money>().ok());
        let exact = number.filter(|number| number.0 % Self::STEP == 0);
        let discount = exact.and_then(|number| Self::from_hundredths(number.0 / Self::STEP));
        discount.ok_or_else(|| format!("write {}", Self::EXPECTED))
    }
}

impl serde::Serialize for Discount {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Money(self.hundredths() * Self::STEP).serialize(serializer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentage_is_read_exactly_or_refused() {
        for (typed, left) in [("0", 1000), (" 12.5 %", 875), ("99.99", 1), ("100", 0)] {
            let discount: Discount = typed.parse().unwrap();
            assert_eq!(discount.off(Money(1000)), Money(left), "{typed}");
        }
        for typed in ["", "-5", "100.01", "0.001", "$5", "1e1", "70000"] {
            assert!(typed.parse::<Discount>().is_err(), "{typed}");
        }
    }
}
