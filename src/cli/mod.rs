//! The `keln` commands.

pub mod output;

pub use output::Format;
