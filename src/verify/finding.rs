//! What one round shows of one route.

use serde::{Deserialize, Serialize};

use super::Comparison;
use crate::engine::Target;

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Finding {
    pub outcome: RoundOutcome,
    /// This is shown to the operator. It quotes no prompt or answer.
    pub reason: String,
    pub comparison: Option<Comparison>,
    pub remedy: PromptCorrection,
    #[serde(default)]
    pub basis: Basis,
    /// The route differs from another, and nothing shows which of them is right.
    #[serde(default)]
    pub is_disputed: bool,
}

/// What a route is compared with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Basis {
    #[default]
    Reference,
    /// The model's other routes, and the route's own earlier answers.
    Peers,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum RoundOutcome {
    Clean,
    Failed,
    /// The answers allow no verdict, or there is nothing to compare them with.
    Undecided,
}

/// What is done about a system prompt that a host adds.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct PromptCorrection {
    /// This message is sent with every request that has no system message.
    pub system: Option<String>,
    /// The prompt tokens that the host adds even with that message.
    pub surplus: u32,
}

impl PromptCorrection {
    pub fn apply(&self, target: &mut Target) {
        target.explicit_system = self.system.as_deref().map(Into::into);
        target.prompt_surplus = self.surplus;
    }
}
