//! Decides whether a request is served, and reserves what it will use before it uses it.
//!
//! [`admit`] is the list of steps, the cheapest first. It reads no socket and no clock: it asks its
//! [`Host`]. What differs between kinds of work is behind [`RequestKind`].

mod chat;
mod count;
mod host;
mod kind;
mod memory;
mod offer;
mod quota;
mod retrieval;
mod steps;
#[cfg(test)]
mod tests;

pub use chat::{AdmittedChat, ChatRequest, PromptSize, too_long};
pub use count::count_tokens;
pub use host::Host;
pub use kind::{Estimate, RequestKind};
pub use memory::RequestMemory;
pub use offer::{offered_listing, offered_listings};
pub use quota::{Quota, QuotaShare};
pub use retrieval::{AdmittedRetrieval, DecodedRetrieval, retrieval_demand, retrieval_round};
pub use steps::{Admission, Admitted, INLINE_BODY_BYTES_MAX, Quotas, admit};
