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
pub use finding::{Finding, Outcome, Remedy};
pub use record::{Record, Standing};
pub use round::{Interruption, Round};
pub use schedule::{Budget, Settings};
pub use subject::Subject;
