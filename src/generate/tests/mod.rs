//! The production exchange, race, router, reader and repair code on a virtual clock.

mod charges;
mod engine;
mod invariance;
mod judging;
mod live_calls;
mod simulation;
mod timelines;
mod world;
