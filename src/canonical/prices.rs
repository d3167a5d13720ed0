//! The prices that turn tokens into money.

use super::money::Money;
use super::usage::Tokens;

/// Prices per million tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Prices {
    pub input: Money,
    pub cached: Money,
    pub output: Money,
}

impl Prices {
    /// The exact sum, rounded up to a nano-dollar once.
    pub fn cost(&self, tokens: &Tokens) -> Money {
        let cached = tokens.cached.min(tokens.prompt);
        let at = |price: Money, count: u32| i128::from(price.0) * i128::from(count);
        let sum = at(self.input, tokens.prompt - cached)
            + at(self.cached, cached)
            + at(self.output, tokens.completion);
        Money::rounded_up(sum, 1_000_000)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn usd(typed: &str) -> Money {
        typed.parse().unwrap()
    }

    #[test]
    fn cost_is_rounded_up_once() {
        let prices = Prices {
            input: usd("0.0375"),
            cached: usd("0.0005"),
            output: usd("1.2"),
        };
        let tokens = Tokens {
            prompt: 4,
            cached: 1,
            completion: 2,
            reasoning: 1,
        };
        assert_eq!(prices.cost(&tokens), Money(2513));
        assert_eq!(usd("10").per_thousand(3), usd("0.03"));
    }
}
