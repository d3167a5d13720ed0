//! The local files that keep charges while the database does not take them.
//!
//! Each gateway process has one file, named for its ledger and its node, and locks it for as long as
//! it lives. A file that nobody locks is abandoned: any process may replay it and end its leases.

mod file;
mod name;
mod record;
mod replay;

pub use file::Journal;
pub use record::encode;
pub use replay::JournalReplay;
