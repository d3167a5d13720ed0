//! The parts of a request that mean the same in every API.

pub mod constraint;
pub mod content;
pub mod custom_tool;
pub mod history;
pub mod options;
pub mod passed_fields;
pub mod search;
pub mod thinking;
pub mod tools;
