//! Holds, leases and limits: what a workspace may spend through this gateway.
//!
//! [`Ledger`] is a gateway's view of the store. Shards spend from memory, and one thread writes
//! their charges and leases the money that they spend.

mod caller;
mod directory;
mod hold;
mod keeper;
mod ledger;
mod limits;
mod purse;
mod rationing;

pub use caller::Caller;
pub use hold::{Hold, HoldStatus, Need, Receipt};
pub use ledger::{Ledger, LedgerStats};
pub use limits::Allowance;
