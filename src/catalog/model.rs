//! A model as the gateway serves it.

use std::sync::Arc;
use std::time::{Instant, UNIX_EPOCH};

use super::route::RouteSet;
use crate::api::models::{self, Listing, VectorShape};
use crate::canonical::{Abilities, ModelKind, Prices};
use crate::engine::Reasoning;
use crate::memo::Memo;
use crate::tokens::Tokenizer;

/// One version of a model. A request keeps the version that it began with, and so its prices.
#[derive(Clone)]
pub struct ServedModel {
    pub id: Arc<str>,
    pub aliases: Vec<String>,
    pub kind: ModelKind,
    pub vectors: VectorShape,
    /// When the model first joined, in Unix seconds.
    pub added: u64,
    pub context_length: u32,
    /// Some route drops a part of a prompt that is too long, and says nothing.
    pub may_truncate: bool,
    pub prices: Prices,
    pub reasoning: Option<Reasoning>,
    /// The fields that some route passes through, each with the ability that stands for it.
    pub passed_fields: Vec<(String, Abilities)>,
    /// Calls are streamed as they are written, unless a request says otherwise.
    pub tool_stream: bool,
    pub tokenizer: Option<Arc<Tokenizer>>,
    /// The versions that have the same tokenizer share it.
    pub memo: Arc<Memo>,
    /// All versions of the model share this set, so a request always sees the current routes.
    pub routes: RouteSet,
}

impl ServedModel {
    /// A vocabulary with no template can count only output.
    pub fn counts_prompts(&self) -> bool {
        (self.tokenizer.as_ref()).is_some_and(|tokenizer| tokenizer.counts_prompts())
    }

    pub fn listing(&self, now: Instant) -> Listing<'_> {
        let unix_now = UNIX_EPOCH.elapsed().unwrap_or_default();
        let performance = self.routes.performance(now);
        Listing {
            id: &self.id,
            kind: self.kind,
            vectors: self.vectors,
            added: self.added,
            context_length: self.context_length,
            prices: self.prices,
            abilities: self.routes.abilities(),
            reasoning: self
                .reasoning
                .as_ref()
                .map(|reasoning| models::ListedReasoning {
                    efforts: &reasoning.efforts,
                    default: reasoning.default,
                }),
            performance: performance.map(|measured| models::ListedPerformance {
                tps_p50: measured.tps_p50,
                ttft_p50_ms: measured.ttft_p50_ms,
                as_of: unix_now.saturating_sub(measured.age).as_secs(),
            }),
        }
    }
}
