//! The options that limit a workspace and a key alike.

use std::fmt::Display;
use std::str::FromStr;

use crate::canonical::Money;
use crate::config::Config;
use crate::store::{BudgetChange, ModelNames, ModelsChange, Period};

/// `None` removes the limit. The alias keeps clap from reading the option's value as optional.
pub type Removable<T> = Option<T>;

#[derive(clap::Args)]
pub struct LimitOptions {
    /// The most that it may spend in each period, or "none"
    #[arg(long, value_name = "USD", value_parser = removable::<Money>)]
    budget: Option<Removable<Money>>,
    /// The budget's period in UTC: day, week or month [default for a new budget: month]
    #[arg(long)]
    period: Option<Period>,
    /// The only models that it may use, by id or alias, or "all"
    #[arg(long, alias = "model", value_name = "ID,…", value_delimiter = ',')]
    models: Option<Vec<String>>,
}

impl LimitOptions {
    pub fn into_changes(self, config: &Config) -> (BudgetChange, ModelsChange) {
        let budget = BudgetChange {
            amount: self.budget,
            period: self.period.map(Some),
        };
        let is_all =
            |typed: &[String]| matches!(typed, [one] if one.trim().eq_ignore_ascii_case("all"));
        let served = config.models.iter().map(|it| (&*it.id, &*it.aliases));
        let models = ModelsChange {
            typed: self.models.map(|typed| (!is_all(&typed)).then_some(typed)),
            served: ModelNames::new(served),
        };
        (budget, models)
    }
}

pub fn removable<T: FromStr<Err: Display>>(typed: &str) -> Result<Removable<T>, String> {
    or_none(typed, str::parse)
}

pub fn or_none<T, E: Display>(
    typed: &str,
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> Result<Removable<T>, String> {
    if typed.trim().eq_ignore_ascii_case("none") {
        return Ok(None);
    }
    let parsed = parse(typed.trim());
    parsed
        .map(Some)
        .map_err(|why| format!("{why}, or \"none\""))
}
