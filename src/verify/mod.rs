//! Finds out whether a route serves the model that it claims. `docs/verification.md` has the method.

mod distance;
mod finding;
mod prompts;
mod record;
mod round;
mod sample;
mod schedule;
mod subject;
#[cfg(test)]
mod tests;

pub use distance::{Comparison, Method};
pub use finding::{Finding, Remedy, RoundOutcome};
pub use record::{Standing, VerificationRecord};
pub use round::{Interruption, Round};
pub use schedule::{ProbeBudget, VerifySettings};
pub use subject::Subject;
