//! Finds out whether a route serves the model that it claims. `docs/verification.md` has the method.

mod distance;
mod finding;
mod fingerprint;
mod injection;
mod judgement;
pub mod ollama;
mod participant;
mod past;
mod probed_route;
mod prompts;
mod question;
mod record;
mod relation;
mod round;
mod sample;
mod schedule;
#[cfg(test)]
mod tests;

pub use distance::{Comparison, Method};
pub use finding::{Basis, Finding, PromptCorrection, RoundOutcome};
pub use fingerprint::{Fingerprint, FingerprintMatch, VECTOR_DISTANCE_MAX};
pub use participant::{AskAll, Authority, Participant};
pub use past::PastAnswers;
pub use probed_route::{ProbedRoute, RouteTraits};
pub use question::Question;
pub use record::{VerdictState, VerificationRecord};
pub use round::{Interruption, RoundSetup, RouteResult, run_round};
pub use schedule::{BackOff, ProbeBudget, ProbeWait, VerifySettings};
