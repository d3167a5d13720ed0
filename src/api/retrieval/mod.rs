//! OpenAI's embeddings API, and the rerank API of Cohere and Jina.

pub mod embeddings;
mod inputs;
pub mod rerank;
