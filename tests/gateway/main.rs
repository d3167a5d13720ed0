//! End-to-end tests: the real binary over sockets. They are one crate so that they are linked once.

#[path = "../support/mod.rs"]
pub mod support;

mod failover;
mod fixtures;
mod commands;
mod health;
mod observability;
mod reload;
mod shutdown;
