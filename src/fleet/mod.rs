//! The registry of routes, and all that is found out about them by polling and probing.
//!
//! The config file gives the registry a handle for each model and each route, and templates add
//! their members. The registry publishes the catalog that shards read.

mod check;
pub mod fingerprints;
mod handle;
mod identity;
mod launch;
mod limits;
mod load;
mod members;
mod membership;
mod poll;
mod presence;
mod profile;
mod registry;
mod remote;
mod retrieval;
mod schedule;
mod sharing;
pub mod status;
mod trial;
mod upstream;
mod verdict;
pub mod verification;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use check::{RouteCheck, check};
pub use launch::Launch;
pub use load::LoadedConfig;
pub use poll::tick;
pub use registry::Fleet;
pub use status::{RouteReport, TemplateReport};
pub use verdict::{Verdict, VerificationReport};

/// Ignores poisoning, since a panic in one route's thread must not stop the others.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
