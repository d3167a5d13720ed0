//! End-to-end tests: the real binary over sockets. They are one crate so that they are linked once.

#[path = "../support/mod.rs"]
pub mod support;

mod abilities;
mod admin_api;
mod batching;
mod billing;
mod bounds;
mod chat;
mod codex;
mod commands;
mod context;
mod corpus;
mod dashboard;
mod drivers;
mod egress;
mod failover;
mod families;
mod fixtures;
mod gray;
mod health;
mod http_clients;
mod http_upstreams;
mod install;
mod live_calls;
mod messages;
mod observability;
mod overload;
mod privacy;
mod providers;
mod reload;
mod repair;
mod replicas;
mod requests;
mod resume;
mod retrieval;
mod routing;
mod sdks;
mod search;
mod shutdown;
mod templates;
mod tokenizers;
mod verification;
mod verification_real;
