//! The JSON body of each call that has one.

use std::time::Duration;

use serde::Deserialize;

use super::input::{Input, present};
use super::values::{A_REQUEST_ID, A_STRING, A_TIME, Amount, EndTime, Percent};
use crate::canonical::{Discount, Money};
use crate::catalog::Catalog;
use crate::store::{
    BudgetChange, KeyChange, ModelNames, ModelsChange, OVERLAP_DEFAULT, Period, SettingsChange,
    WorkspaceKind,
};

const A_LIMIT: &str = "a whole number, or null for no limit";
const A_PERIOD: &str = "day, week or month";
const A_MODEL_LIST: &str = "a list of model ids, or null for every model";
const A_SWITCH: &str = "true or false";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WorkspaceBody {
    #[serde(deserialize_with = "present")]
    name: Option<String>,
    #[serde(deserialize_with = "present")]
    kind: Option<WorkspaceKind>,
    #[serde(deserialize_with = "present")]
    metered: Option<bool>,
    #[serde(deserialize_with = "present")]
    requests_per_minute: Option<Option<u32>>,
    #[serde(deserialize_with = "present")]
    tokens_per_minute: Option<Option<u32>>,
    #[serde(deserialize_with = "present")]
    concurrent_requests: Option<Option<u32>>,
    #[serde(deserialize_with = "present")]
    suspended: Option<bool>,
    #[serde(deserialize_with = "present")]
    budget: Option<Option<Amount>>,
    #[serde(deserialize_with = "present")]
    budget_period: Option<Option<Period>>,
    #[serde(deserialize_with = "present")]
    discount: Option<Option<Percent>>,
    #[serde(deserialize_with = "present")]
    models: Option<Option<Vec<String>>>,
    #[serde(deserialize_with = "present")]
    zero_retention: Option<bool>,
    #[serde(deserialize_with = "present")]
    low_balance: Option<Option<Amount>>,
}

impl Input for WorkspaceBody {
    const EXPECTED: &[(&str, &str)] = &[
        ("name", A_STRING),
        ("kind", "personal or team"),
        ("metered", A_SWITCH),
        ("requests_per_minute", A_LIMIT),
        ("tokens_per_minute", A_LIMIT),
        ("concurrent_requests", A_LIMIT),
        ("suspended", A_SWITCH),
        ("budget_period", A_PERIOD),
        ("discount", Discount::EXPECTED),
        ("models", A_MODEL_LIST),
        ("zero_retention", A_SWITCH),
    ];
}

impl WorkspaceBody {
    pub fn into_change(self, catalog: &Catalog) -> SettingsChange {
        SettingsChange {
            name: self.name,
            kind: self.kind,
            metered: self.metered,
            requests_per_minute: self.requests_per_minute,
            tokens_per_minute: self.tokens_per_minute,
            concurrent_requests: self.concurrent_requests,
            suspended: self.suspended,
            budget: BudgetChange {
                amount: money(self.budget),
                period: self.budget_period,
            },
            discount: self
                .discount
                .map(|sent| sent.map_or(Discount::NONE, |percent| percent.0)),
            models: models(self.models, catalog),
            zero_retention: self.zero_retention,
            low_balance: money(self.low_balance),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct KeyBody {
    name: Option<String>,
    /// Only a new key takes this.
    pub owner: Option<bool>,
    #[serde(deserialize_with = "present")]
    models: Option<Option<Vec<String>>>,
    #[serde(deserialize_with = "present")]
    spend_cap: Option<Option<Amount>>,
    #[serde(deserialize_with = "present")]
    budget: Option<Option<Amount>>,
    #[serde(deserialize_with = "present")]
    budget_period: Option<Option<Period>>,
    #[serde(deserialize_with = "present")]
    expires_at: Option<Option<EndTime>>,
}

impl Input for KeyBody {
    const EXPECTED: &[(&str, &str)] = &[
        ("name", A_STRING),
        ("owner", A_SWITCH),
        ("models", A_MODEL_LIST),
        ("budget_period", A_PERIOD),
        ("expires_at", A_TIME),
    ];
}

impl KeyBody {
    pub fn into_change(self, catalog: &Catalog) -> KeyChange {
        KeyChange {
            name: self.name,
            models: models(self.models, catalog),
            spend_cap: money(self.spend_cap),
            budget: BudgetChange {
                amount: money(self.budget),
                period: self.budget_period,
            },
            expires_at: self.expires_at.map(|sent| sent.map(|time| time.0)),
        }
    }
}

fn money(field: Option<Option<Amount>>) -> Option<Option<Money>> {
    field.map(|sent| sent.map(|amount| amount.0))
}

fn models(typed: Option<Option<Vec<String>>>, catalog: &Catalog) -> ModelsChange {
    let served = catalog.models().iter().map(|it| (&*it.id, &*it.aliases));
    ModelsChange {
        typed,
        served: ModelNames::new(served),
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RotationBody {
    overlap_seconds: Option<u64>,
}

impl Input for RotationBody {
    const EXPECTED: &[(&str, &str)] = &[("overlap_seconds", "a whole number")];
}

impl RotationBody {
    pub fn overlap(&self) -> Duration {
        self.overlap_seconds
            .map_or(OVERLAP_DEFAULT, Duration::from_secs)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CreditBody {
    pub amount: Option<Amount>,
    pub reference: Option<String>,
}

impl Input for CreditBody {
    const EXPECTED: &[(&str, &str)] = &[("reference", A_STRING)];
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RefundBody {
    pub request_id: Option<String>,
}

impl Input for RefundBody {
    const EXPECTED: &[(&str, &str)] = &[("request_id", A_REQUEST_ID)];
}
