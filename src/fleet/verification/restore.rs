//! Gives the routes of a config what is known of them, before they serve.

use super::{evidence, stored};
use crate::fleet::load::LoadedConfig;
use crate::store::{Store, StoreError};

/// Call this once the routes have been detected.
pub fn restore(store: &mut Store, loaded: &LoadedConfig) -> Result<(), StoreError> {
    stored::reconcile(store, loaded.routes())?;
    for model in &loaded.models {
        for route in &model.routes {
            route.verification_state().is_off = !model.verify.allows_rounds();
        }
        evidence::restore_probes(store, model)?;
        model.spare_last_routes(|_| true);
    }
    Ok(())
}
