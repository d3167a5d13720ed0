//! The life of a gateway process: start, reload, handover and stop.

mod database_lock;
mod gateway;
mod handover;
mod journal_folder;
mod log;
mod sockets;
mod supervisor;
mod systemd;

use std::fmt::Display;
use std::io::{self, Write};

pub use supervisor::serve;

/// A line for whoever runs the command. Unlike `eprintln!`, it survives a closed pipe.
pub fn say(message: impl Display) {
    // In one write, so that it cannot be mixed with a line of the log.
    let line = format!(
        "{message}
"
    );
    io::stderr().write_all(line.as_bytes()).ok();
}
