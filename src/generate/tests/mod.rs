//! The production exchange, race, router, reader and repair code on a virtual clock.

mod charges;
mod engine;
mod invariance;
mod simulation;
mod timelines;
mod world;
