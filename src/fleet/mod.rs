//! The registry of routes, and all that is found out about them by polling and probing.

mod check;
mod launch;
mod link;
mod plan;
mod profile;
mod registry;
pub mod status;
mod upstream;
pub mod verification;
mod watch;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use check::{Checkup, check};
pub use launch::Launch;
pub use plan::Plan;
pub use registry::Fleet;
pub use status::RouteReport;
pub use verification::{Progress, Verdict, Verified, verify};

/// A panic in one route's thread must not stop the others.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
