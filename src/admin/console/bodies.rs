//! The JSON body of each call that has one.

use serde::Deserialize;

use super::input::{Input, present};
use super::values::{A_REQUEST_ID, A_STRING, A_TIME, Amount, EndTime};
use crate::store::{NewKey, SettingsChange, WorkspaceKind};

const A_LIMIT: &str = "a whole number, or null for no limit";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WorkspaceBody {
    /// Only a new workspace takes a name.
    #[serde(deserialize_with = "present")]
    pub name: Option<Option<String>>,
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
}

impl Input for WorkspaceBody {
    const EXPECTED: &[(&str, &str)] = &[
        ("name", A_STRING),
        ("kind", "personal or team"),
        ("metered", "true or false"),
        ("requests_per_minute", A_LIMIT),
        ("tokens_per_minute", A_LIMIT),
        ("concurrent_requests", A_LIMIT),
    ];
}

impl WorkspaceBody {
    pub fn change(&self) -> SettingsChange {
        SettingsChange {
            kind: self.kind,
            metered: self.metered,
            requests_per_minute: self.requests_per_minute,
            tokens_per_minute: self.tokens_per_minute,
            concurrent_requests: self.concurrent_requests,
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KeyBody {
    name: Option<String>,
    models: Option<Vec<String>>,
    spend_cap: Option<Amount>,
    expires_at: Option<EndTime>,
}

impl Input for KeyBody {
    const EXPECTED: &[(&str, &str)] = &[
        ("name", A_STRING),
        ("models", "a list of model ids"),
        ("expires_at", A_TIME),
    ];
}

impl KeyBody {
    pub fn into_key(self, workspace: Option<u64>) -> NewKey {
        NewKey {
            workspace,
            name: self.name,
            models: self.models,
            spend_cap: self.spend_cap.map(|amount| amount.0),
            expires_at: self.expires_at.map(|time| time.0),
        }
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
