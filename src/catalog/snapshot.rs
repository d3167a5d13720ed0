//! The snapshot of models that shards serve from.

use std::collections::HashMap;
use std::sync::Arc;

use super::model::ServedModel;
use crate::canonical::{Error, ErrorCode, Money};
use crate::search::Backend;

pub struct Catalog {
    models: Vec<Arc<ServedModel>>,
    /// The models by id and by alias, in lowercase.
    by_name: HashMap<String, Arc<ServedModel>>,
    pub search: Option<SearchService>,
}

#[derive(Clone)]
pub struct SearchService {
    pub backend: Arc<Backend>,
    /// The price of a thousand searches.
    pub price: Money,
}

impl Catalog {
    pub fn new(models: Vec<Arc<ServedModel>>, search: Option<SearchService>) -> Self {
        let mut by_name = HashMap::new();
        for model in &models {
            let names = model.aliases.iter().map(String::as_str);
            let names = names.chain([&*model.id]);
            by_name.extend(names.map(|name| (name.to_lowercase(), model.clone())));
        }
        Self {
            models,
            by_name,
            search,
        }
    }

    /// `name` is in lowercase.
    pub fn find(&self, name: &str) -> Result<&Arc<ServedModel>, Error> {
        self.by_name.get(name).ok_or_else(|| {
            let message = "There is no such model. GET /v1/models lists the ids.";
            Error::new(ErrorCode::ModelNotFound, message).with_param("model")
        })
    }

    pub fn models(&self) -> &[Arc<ServedModel>] {
        &self.models
    }
}
