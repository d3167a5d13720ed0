//! Assembles the gateway and runs it: health polling, snapshots, reload, drain and metrics.

mod check;
mod claim;
mod fleet;
mod gateway;
mod handover;
mod launch;
mod link;
mod log;
mod metrics;
mod pages;
mod plan;
mod profile;
mod sockets;
mod status;
mod supervisor;
mod systemd;
mod upstream;
mod verification;
mod watch;

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};

pub use check::{Checkup, check};
pub use launch::Launch;
pub use status::RouteReport;
pub use supervisor::serve;
pub use verification::{Progress, Verdict, Verified, verify};

/// A line for whoever runs the command. Unlike `eprintln!`, it survives a closed pipe.
pub fn say(message: impl Display) {
    // In one write, so that it cannot be mixed with a line of the log.
    let line = format!("{message}\n");
    io::stderr().write_all(line.as_bytes()).ok();
}

/// A panic in one route's thread must not stop the others.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
