//! Holds, leases and limits: what a workspace may spend through this gateway.
//!
//! [`Ledger`] is a gateway's view of the store. Shards spend from memory, and one thread writes
//! their charges and leases the money that they spend. Another thread keeps the charges in a
//! journal when the database is late.

mod access;
mod accounts;
mod allocation;
mod allowance;
mod budget;
mod caller;
mod cluster;
mod funds;
mod hold;
mod hold_plan;
mod ledger;
mod limits;
mod rate_bucket;
mod running;
#[cfg(test)]
mod tests;
mod writer;

pub use access::ModelAccess;
pub use allowance::Allowance;
pub use caller::Caller;
pub use cluster::{LimitId, LimitSource, LimitUsage, Share, SharedLimit};
pub use hold::{Hold, HoldStatus, Need, Receipt};
pub use hold_plan::{HoldPlan, HoldTarget, RoundSize};
pub use ledger::{Ledger, LedgerStats};
