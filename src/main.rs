//! The `keln` binary.

use std::io::{self, Write};
use std::panic::{self, PanicHookInfo};
use std::process::ExitCode;
use std::sync::Arc;

#[global_allocator]
static ALLOCATOR: keln::memory::Allocator = keln::memory::Allocator;

fn main() -> ExitCode {
    panic::set_hook(Box::new(report_panic));
    Arc::unwrap_or_clone(keln::net::tls::crypto_provider())
        .install_default()
        .expect("nothing has run that could install another");
    keln::cli::run()
}

/// Reports where a panic happened, but never its message, which may quote a prompt.
fn report_panic(panic: &PanicHookInfo<'_>) {
    let location = panic.location().map(ToString::to_string);
    let location = location.as_deref().unwrap_or("an unknown place");
    if tracing::enabled!(tracing::Level::ERROR) {
        tracing::error!(location, "panic; this is a bug in keln");
    } else {
        writeln!(io::stderr(), "panic at {location}; this is a bug in keln").ok();
    }
}
