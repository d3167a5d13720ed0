//! A self-hosted, OpenAI-compatible inference gateway. `docs/architecture.md` is the map.

pub mod api;
pub mod billing;
pub mod canonical;
pub mod cli;
pub mod net;
pub mod search;
pub mod tokens;
