//! The parts of a request that mean the same in every API.

pub mod content;
pub mod history;
pub mod options;
pub mod search;
pub mod thinking;
pub mod tools;
