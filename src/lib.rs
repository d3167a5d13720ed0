//! A self-hosted, OpenAI-compatible inference gateway. `docs/architecture.md` is the map.

pub mod api;
pub mod billing;
pub mod canonical;
pub mod cli;
pub mod config;
pub mod console;
pub mod control;
pub mod engine;
pub mod exchange;
pub mod memory;
pub mod net;
pub mod repair;
pub mod routing;
pub mod search;
pub mod shard;
pub mod tokens;
pub mod verify;
