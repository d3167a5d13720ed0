//! What upstreams speak for embeddings and rerank.

mod dialect;
mod reader;
mod target;
#[cfg(test)]
mod tests;
mod writer;

pub use dialect::RetrievalDialect;
pub use reader::{BatchFailure, BatchOutputs, BatchReader, BatchReply};
pub use target::{Canary, CanaryState, RetrievalTarget, RetrievalTraits};
pub use writer::write_batch;
