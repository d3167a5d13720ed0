//! A request for one result from each of many texts: a vector, or a score against a query.

use serde::{Deserialize, Serialize};

use super::fields::InertFields;
use super::vector::VectorEncoding;
use crate::json::{RawJson, Text};

/// What a model does, and so which paths serve it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ModelKind {
    #[default]
    Chat,
    #[serde(alias = "embeddings")]
    Embedding,
    #[serde(alias = "reranker")]
    Rerank,
}

impl ModelKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Chat => "chat",
            Self::Embedding => "embedding",
            Self::Rerank => "rerank",
        }
    }
}

pub struct RetrievalRequest {
    /// The model's name as the client gave it, in lowercase.
    pub model: String,
    pub operation: Operation,
    /// The texts to embed, or the documents to score. None is empty.
    pub inputs: Vec<Text>,
    /// The field that asks for routes that keep no text.
    pub zero_retention: Option<&'static str>,
    pub inert: InertFields,
}

pub enum Operation {
    Embed {
        /// Each vector is cut to this length.
        dimensions: Option<u32>,
        encoding: VectorEncoding,
    },
    Rerank {
        query: Text,
    },
}

impl RetrievalRequest {
    pub const INPUTS_MAX: usize = 2048;

    pub fn kind(&self) -> ModelKind {
        match self.operation {
            Operation::Embed { .. } => ModelKind::Embedding,
            Operation::Rerank { .. } => ModelKind::Rerank,
        }
    }

    pub fn batch(&self) -> Batch<'_> {
        let query = match &self.operation {
            Operation::Embed { .. } => None,
            Operation::Rerank { query } => Some(query),
        };
        let inputs = &self.inputs;
        Batch { query, inputs }
    }
}

/// The texts of one request, or of a part of it. With a query they are scored, and otherwise embedded.
#[derive(Clone, Copy)]
pub struct Batch<'a> {
    pub query: Option<&'a Text>,
    pub inputs: &'a [Text],
}

impl Batch<'_> {
    pub fn part(self, range: std::ops::Range<usize>) -> Self {
        let inputs = &self.inputs[range];
        Self { inputs, ..self }
    }

    /// The bytes that the model reads for each input. It reads the query again with every document.
    pub fn sizes(self) -> impl Iterator<Item = usize> {
        let query_bytes = self.query.map_or(0, Text::len);
        self.inputs.iter().map(move |it| query_bytes + it.len())
    }
}

/// A result for each input, in the order of the inputs.
#[derive(Clone, Copy, Debug)]
pub enum RetrievalResults<'a> {
    /// Vectors of unit length, in the encoding that was asked for.
    Vectors(&'a [RawJson]),
    /// Scores from 0 to 1.
    Scores(&'a [f64]),
}
