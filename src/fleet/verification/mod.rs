//! Decides when routes are verified, and puts the verdicts into effect.

mod command;
mod evidence;
mod live;
mod restore;
mod round;
mod scheduler;
mod stored;

pub use command::{VerifiedRoute, VerifyProgress, verify};
pub use restore::restore;
pub use scheduler::{Verifier, start};
