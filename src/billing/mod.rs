//! Keys, balances, holds, limits and the ledger.
//!
//! [`Store`] is a blocking connection to the database. [`Ledger`] is a gateway's view of it: shards
//! spend from memory, and one thread writes their charges and leases the money that they spend.

mod caller;
mod charge;
mod database;
mod directory;
pub mod export;
mod hold;
mod keeper;
mod ledger;
mod limits;
mod purse;
mod rationing;
mod store;

pub use caller::Caller;
pub use charge::{AttemptOutcome, AttemptRecord, Charge, Outcome};
pub use database::Database;
pub use hold::{Cover, Hold, Need, Receipt};
pub use ledger::{Ledger, LedgerStats};
pub use limits::Limits;
pub use store::*;
