//! A self-hosted, OpenAI-compatible inference gateway. `docs/architecture.md` is the map.

pub mod admin;
pub mod admission;
pub mod api;
pub mod billing;
pub mod canonical;
pub mod catalog;
pub mod cli;
pub mod config;
pub mod engine;
pub mod exchange;
pub mod fleet;
pub mod generate;
pub mod json;
pub mod memory;
pub mod net;
pub mod process;
pub mod repair;
pub mod routing;
pub mod search;
pub mod shard;
pub mod store;
#[cfg(test)]
mod testing;
pub mod tokens;
pub mod verify;
