//! Finds out whether a route serves the model that it claims. `docs/verification.md` has the method.

mod distance;
mod finding;
mod probed_route;
mod prompts;
mod record;
mod round;
mod sample;
mod schedule;
#[cfg(test)]
mod tests;

pub use distance::{Comparison, Method};
pub use finding::{Finding, PromptCorrection, RoundOutcome};
pub use probed_route::ProbedRoute;
pub use record::{VerdictState, VerificationRecord};
pub use round::{Interruption, VerificationRound};
pub use schedule::{ProbeBudget, VerifySettings};
