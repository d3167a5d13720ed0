//! The `keln` commands.

pub mod key;
pub mod ledger;
mod moment;
pub mod output;
pub mod usage;
pub mod workspace;

pub use output::Format;
