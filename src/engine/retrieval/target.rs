//! An embedding model or a reranker on a route.

use std::sync::Arc;

use crossbeam::atomic::AtomicCell;

use super::dialect::RetrievalDialect;
use crate::canonical::{ModelKind, Vector};
use crate::engine::Engine;
use crate::json::Text;

pub struct RetrievalTarget {
    /// The upstream's name for the model.
    pub model: String,
    pub dialect: RetrievalDialect,
    /// The most tokens that one input may have.
    pub context_length: u32,
    /// The length of the model's vectors, once it has a fingerprint.
    pub dimensions: Option<u32>,
    pub traits: RetrievalTraits,
    pub canary: Option<Arc<Canary>>,
}

impl Default for RetrievalTarget {
    fn default() -> Self {
        let dialect = RetrievalDialect::new(Engine::Generic, ModelKind::Embedding);
        Self::new("", dialect, u32::MAX)
    }
}

impl RetrievalTarget {
    /// A route of which nothing has been found out.
    pub fn new(model: &str, dialect: RetrievalDialect, context_length: u32) -> Self {
        Self {
            model: model.into(),
            dialect,
            context_length,
            dimensions: None,
            traits: RetrievalTraits::default(),
            canary: None,
        }
    }

    /// How many of a client's inputs one request may have, beside the canary.
    pub fn inputs_max(&self) -> usize {
        let limit = self.dialect.batch_inputs_max as usize;
        limit.saturating_sub(self.canary.is_some().into()).max(1)
    }
}

/// What synthetic requests have shown of a route.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RetrievalTraits {
    /// Its scores are logits, and not from 0 to 1.
    pub gives_logits: bool,
    /// It cuts a longer input to this many tokens, and says nothing.
    pub cuts_at: Option<u32>,
}

impl RetrievalTraits {
    /// A score from 0 to 1, or `None` for one that is not on the route's scale.
    pub fn relevance(self, score: f64) -> Option<f64> {
        match self.gives_logits {
            true => Some(1.0 / (1.0 + (-score).exp())),
            false => Some(score).filter(|it| (0.0..=1.0).contains(it)),
        }
    }
}

/// A synthetic text that is added to clients' batches. Its vector shows that the engine which
/// answered is still the one that was verified, even if it was restarted between two polls.
pub struct Canary {
    pub text: Text,
    pub vector: Vector,
    pub distance_max: f64,
    /// What the route counts for the text, which no client pays for.
    pub tokens: u32,
    pub state: AtomicCell<CanaryState>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CanaryState {
    /// It matched a moment ago, so batches go without it.
    Matched,
    Due,
    /// The route has to be verified again.
    Mismatched,
}

impl Canary {
    pub fn is_due(&self) -> bool {
        self.state.load() != CanaryState::Matched
    }

    pub fn make_due(&self) {
        _ = (self.state).compare_exchange(CanaryState::Matched, CanaryState::Due);
    }

    /// Notes whether a reply's vector for the text is the right one, and returns that.
    pub fn check(&self, vector: &Vector) -> bool {
        let distance = || self.vector.distance(vector);
        let matches =
            *vector == self.vector || distance().is_some_and(|it| it <= self.distance_max);
        match matches {
            true => _ = (self.state).compare_exchange(CanaryState::Due, CanaryState::Matched),
            false => self.state.store(CanaryState::Mismatched),
        }
        matches
    }
}
