//! The models as one key sees them: those that it may use, at its prices.

use std::sync::Arc;
use std::time::Instant;

use crate::api::models::Listing;
use crate::billing::ModelAccess;
use crate::canonical::{Abilities, Discount, Error, ErrorCode};
use crate::catalog::{Catalog, ServedModel};

pub fn offered_listings<'a>(
    catalog: &'a Catalog,
    access: &ModelAccess,
    now: Instant,
) -> Vec<Listing<'a>> {
    let models = catalog.models().iter();
    let listings = models.map(|model| offered_listing(model, access, now));
    listings.flatten().collect()
}

pub fn offered_listing<'a>(
    model: &'a ServedModel,
    access: &ModelAccess,
    now: Instant,
) -> Result<Listing<'a>, Error> {
    check(model, access)?;
    Ok(Listing {
        prices: access.discount.off_each(model.prices),
        ..model.listing(now)
    })
}

/// The model for one request. Its hold, its `usage.cost` and its charge all go by these prices.
pub(super) fn offered_model(model: &Arc<ServedModel>, access: &ModelAccess) -> Arc<ServedModel> {
    match access.discount {
        Discount::NONE => model.clone(),
        discount => Arc::new(ServedModel {
            prices: discount.off_each(model.prices),
            ..ServedModel::clone(model)
        }),
    }
}

pub(super) fn check(model: &ServedModel, access: &ModelAccess) -> Result<(), Error> {
    let id = &model.id;
    let message = if !access.lists(id) {
        format!("This key may not use {id}. Choose another model or key.")
    } else if access.zero_retention && !model.routes.abilities().contains(Abilities::ZERO_RETENTION)
    {
        format!(
            "This workspace requires zero data retention, which {id} does not offer. \
             Choose another model."
        )
    } else {
        return Ok(());
    };
    Err(Error::new(ErrorCode::ModelNotFound, message).with_param("model"))
}
