//! A fleet of engines and its traffic, with no clock of their own. The simulation runs them on a
//! virtual clock, and `perf/load/fleet` runs them behind sockets.

pub mod engine;
pub mod outcome;
pub mod parameters;
pub mod traffic;
