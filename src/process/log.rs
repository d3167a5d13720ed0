//! The log: standard error, written by a thread of its own so that it never holds up a shard.

use std::{env, io};

use anyhow::{Context, Result};
use tracing::Level;
use tracing_appender::non_blocking::{ErrorCounter, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::{Layer, fmt, registry};

use crate::config::LogFormat;

const LEVEL_VARIABLE: &str = "KELN_LOG";
/// Past this, lines are dropped and counted.
const BACKLOG_LINES_MAX: usize = 8192;

/// Dropping the log writes out its backlog.
pub struct Log {
    pub dropped: ErrorCounter,
    _writer: WorkerGuard,
}

impl Log {
    pub fn start(level: Level, format: LogFormat) -> Result<Self> {
        let level = match env::var(LEVEL_VARIABLE) {
            Ok(typed) if !typed.is_empty() => typed.trim().parse().ok().with_context(|| {
                format!("set {LEVEL_VARIABLE} to error, warn, info, debug or trace")
            })?,
            _ => level,
        };
        let (queue, writer) = NonBlockingBuilder::default()
            .buffered_lines_limit(BACKLOG_LINES_MAX)
            .thread_name("keln-log")
            .finish(io::stderr());
        let dropped = queue.error_counter();
        let lines = fmt::layer().with_writer(queue).with_target(false);
        let lines = match format {
            LogFormat::Text => lines.boxed(),
            LogFormat::Json => lines.json().flatten_event(true).boxed(),
        };
        // A library's lines may quote what it was given, and that may be a prompt.
        let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
        tracing::subscriber::set_global_default(registry().with(lines).with(ours))?;
        Ok(Self {
            dropped,
            _writer: writer,
        })
    }
}
