//! Which models a key may use, and on what terms.

use crate::canonical::Discount;
use crate::store::{Key, ModelList, WorkspaceSettings};

/// The default is every model at its list price.
#[derive(Clone, Default)]
pub struct ModelAccess {
    models: Option<ModelList>,
    pub discount: Discount,
    pub zero_retention: bool,
}

impl ModelAccess {
    /// What the workspace allows, narrowed by the key if there is one.
    pub fn new(workspace: &WorkspaceSettings, key: Option<&Key>) -> Self {
        let own = key.and_then(|key| key.limits.models.as_ref());
        Self {
            models: match (own, &workspace.models) {
                (Some(own), Some(allowed)) => Some(own.shared_with(allowed)),
                (own, allowed) => own.or(allowed.as_ref()).cloned(),
            },
            discount: workspace.discount,
            zero_retention: workspace.zero_retention,
        }
    }

    pub fn lists(&self, model: &str) -> bool {
        (self.models.as_ref()).is_none_or(|models| models.contains(model))
    }
}
