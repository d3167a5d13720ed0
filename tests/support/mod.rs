//! What the end-to-end tests stand on. `docs/testing.md` shows how to use it.

mod admin;
mod client;
mod config;
pub mod dns;
mod engine;
mod gateway;
mod history;
mod llama;
mod postgres;
mod process;
mod relay;
mod reply;
mod script;
mod tls;
pub mod tools;
mod wire;

use std::net::TcpListener;
use std::thread;
use std::time::{Duration, Instant};

pub use client::{CHAT, Client, Connection, ask, ask_streamed};
pub use config::{Config, MODEL, Model, Route};
pub use engine::{Engine, Recorded};
pub use gateway::{Gateway, Home, Outcome, WORKSPACE};
pub use history::History;
pub use llama::Llama;
pub use postgres::Postgres;
pub use process::{Process, Signal};
pub use relay::{Interruption, Relay};
pub use reply::{Events, Reply, Streamed};
pub use script::{Gate, PROMPT_TOKENS, Script};
pub use serde_json::{Value, json};
pub use tls::Certificate;

/// How long a test waits for anything. No test asserts speed, so this only ends a broken one.
pub const PATIENCE: Duration = Duration::from_secs(90);

const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Waits until `holds` is true.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// Waits until `find` gives something.
#[track_caller]
pub fn wait_for<T>(what: &str, mut find: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = find() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for: {what}");
        thread::sleep(POLL_INTERVAL);
    }
}

/// A loopback port that nothing listens on, for programs that cannot be told to pick their own.
pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port()
}
