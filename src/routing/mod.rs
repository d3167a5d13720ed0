//! Which route gets an attempt: prediction, prefix affinity, health and the pick.
//!
//! Shards use a [`RouteSet`] for each model, a [`Placement`] for each request and a [`Dispatch`]
//! for each attempt. Dispatches report to the [`Learner`], which publishes what it learns as
//! snapshots. Nothing here is random or reads a clock: the same calls with the same secret give the
//! same picks.
//!
//! Routing does not know how a route is reached. Its types hold the caller's own route type, which
//! has to contain a [`RouteCore`], and a dispatch hands that route back.

mod account;
mod cache;
mod capacity;
mod chooser;
mod counters;
mod dispatch;
mod ending;
mod eviction;
mod gateways;
mod health;
mod hedge_budget;
mod history;
mod home;
mod id;
mod idleness;
mod index;
mod inheritance;
mod learner;
mod oddity;
mod pace;
mod placement;
mod predictor;
mod prefill;
mod prefix;
mod pressure;
mod queue;
mod rates;
mod recent;
mod report;
mod request;
mod route;
mod route_set;
mod shared;
mod sharing;
mod status;
#[cfg(test)]
mod tests;
mod time;
mod trial;

pub use account::{CacheMiss, PickAccount, PickReason};
pub use dispatch::{AttemptEnd, Dispatch};
pub use ending::{FinishReasons, ReplyEnding, ReplyTraits};
pub use gateways::GatewayCount;
pub use id::RouteId;
pub use inheritance::WarmPrefixes;
pub use learner::{Learner, TICK};
pub use oddity::Oddity;
pub use placement::{Pick, Placement};
pub use prefix::Prefix;
pub use rates::{OutputRate, TokenRates};
pub use request::{PickOptions, Reach};
pub use route::{LoadingClaim, Routable, RouteCore, RouteSpec};
pub use route_set::{RouteSet, Unmet};
pub use shared::{ModelPerformance, QUEUE_WAIT_DEFAULT};
pub use status::{Load, Quantiles, RouteState, RouteStatus, Totals};
pub use trial::TrialResult;
