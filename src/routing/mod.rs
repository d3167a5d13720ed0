//! Which route gets an attempt: prediction, prefix affinity, health and the pick.
//!
//! Shards use a [`RouteSet`], a [`Placement`] for each request and a [`Dispatch`] for each attempt.
//! Dispatches report to the [`Learner`], which publishes what it learns as snapshots. Nothing here
//! is random or reads a clock: the same calls with the same secret give the same picks.

mod budget;
mod cache;
mod choice;
mod dispatch;
mod health;
mod index;
mod learner;
mod placement;
mod pool;
mod predictor;
mod prefix;
mod queue;
mod recent;
mod record;
mod report;
mod route;
mod status;
#[cfg(test)]
mod tests;

pub use dispatch::{AttemptEnd, Dispatch};
pub use learner::{Learner, TICK, Trial};
pub use placement::{Ask, Pick, Placement};
pub use pool::{Performance, RouteSet, Unmet};
pub use route::{RouteId, RouteSpec};
pub use status::{Load, Quantiles, RouteState, RouteStatus, Totals};
