//! What is found out about one route of an embedding model or a reranker.

mod kind;
mod sample;
mod state;

pub use kind::find_kind;
pub use sample::{SampleError, take_sample};
pub use state::FingerprintState;
