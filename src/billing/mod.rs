//! Keys, balances, holds, limits and the ledger.

mod charge;

pub use charge::{AttemptOutcome, AttemptRecord, Charge, Outcome};
