//! The snapshot of models that shards serve from.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Instant, UNIX_EPOCH};

use crate::api::models::{self, Listing};
use crate::canonical::{Error, ErrorCode, Money};
use crate::catalog::ServedModel;
use crate::net::Endpoint;
use crate::search::Backend;

pub struct Catalog {
    models: Vec<Arc<Model>>,
    /// By id and by alias, in lowercase.
    by_name: HashMap<String, usize>,
    pub search: Option<Search>,
}

pub struct Model {
    pub offering: Arc<ServedModel>,
    /// One for each of the offering's routes.
    pub endpoints: Vec<Arc<Endpoint>>,
    pub aliases: Vec<String>,
    /// When the model first joined, in Unix seconds.
    pub added: u64,
}

#[derive(Clone)]
pub struct Search {
    pub backend: Arc<Backend>,
    /// Per thousand searches.
    pub price: Money,
}

impl Catalog {
    pub fn new(models: Vec<Arc<Model>>, search: Option<Search>) -> Self {
        let mut by_name = HashMap::new();
        for (index, model) in models.iter().enumerate() {
            let names = model.aliases.iter().map(String::as_str);
            let names = names.chain([&*model.offering.id]);
            by_name.extend(names.map(|name| (name.to_lowercase(), index)));
        }
        Self {
            models,
            by_name,
            search,
        }
    }

    /// `name` is in lowercase.
    pub fn find(&self, name: &str) -> Result<&Arc<Model>, Error> {
        let index = self.by_name.get(name).ok_or_else(|| {
            let message = "There is no such model. GET /v1/models lists the ids.";
            Error::new(ErrorCode::ModelNotFound, message).with_param("model")
        })?;
        Ok(&self.models[*index])
    }

    pub fn listings(&self, now: Instant) -> Vec<Listing<'_>> {
        self.models.iter().map(|model| model.listing(now)).collect()
    }
}

impl Model {
    pub fn listing(&self, now: Instant) -> Listing<'_> {
        let ServedModel { pool, .. } = &*self.offering;
        let unix_now = UNIX_EPOCH.elapsed().unwrap_or_default();
        Listing {
            id: &self.offering.id,
            added: self.added,
            context_length: self.offering.context_length,
            prices: self.offering.prices,
            abilities: pool.abilities(),
            reasoning: self
                .offering
                .reasoning
                .as_ref()
                .map(|reasoning| models::Reasoning {
                    efforts: &reasoning.efforts,
                    default: reasoning.default,
                }),
            performance: pool.performance(now).map(|measured| models::Performance {
                tps_p50: measured.tps_p50,
                ttft_p50_ms: measured.ttft_p50_ms,
                as_of: unix_now.saturating_sub(measured.age).as_secs(),
            }),
        }
    }
}
