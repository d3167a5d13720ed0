//! Decides when routes are verified, and puts the verdicts into effect.

mod command;
mod live;
mod round;
mod scheduler;
mod stored;

pub use command::{VerifiedRoute, VerifyProgress, verify};
pub use scheduler::{Verifier, start};
pub use stored::load_verdicts;
