//! A self-hosted, OpenAI-compatible inference gateway. `docs/architecture.md` is the map.

pub mod admin;
pub mod alerts;
pub mod billing;
pub mod catalog;
pub mod cli;
pub mod config;
pub mod fleet;
pub mod memo;
pub mod memory;
pub mod net;
pub mod process;
pub mod search;
pub mod shard;
pub mod store;
pub mod telemetry;
#[cfg(test)]
mod testing;
pub mod tokens;

// These folders are pure: `clippy.toml` bans clocks, sockets and threads in them.
#[cfg_attr(not(test), deny(clippy::disallowed_methods, clippy::disallowed_types))]
pub mod admission;
#[cfg_attr(not(test), deny(clippy::disallowed_methods, clippy::disallowed_types))]
pub mod api;
#[cfg_attr(not(test), deny(clippy::disallowed_methods, clippy::disallowed_types))]
pub mod canonical;
#[cfg_attr(not(test), deny(clippy::disallowed_methods, clippy::disallowed_types))]
pub mod engine;
#[cfg_attr(not(test), deny(clippy::disallowed_methods, clippy::disallowed_types))]
pub mod exchange;
#[cfg_attr(not(test), deny(clippy::disallowed_methods, clippy::disallowed_types))]
pub mod generate;
#[cfg_attr(not(test), deny(clippy::disallowed_methods, clippy::disallowed_types))]
pub mod json;
#[cfg_attr(not(test), deny(clippy::disallowed_methods, clippy::disallowed_types))]
pub mod repair;
#[cfg_attr(not(test), deny(clippy::disallowed_methods, clippy::disallowed_types))]
pub mod retrieval;
#[cfg_attr(not(test), deny(clippy::disallowed_methods, clippy::disallowed_types))]
pub mod routing;
#[cfg_attr(not(test), deny(clippy::disallowed_methods, clippy::disallowed_types))]
pub mod verify;
