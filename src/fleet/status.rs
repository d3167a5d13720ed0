//! The live state of every route, as `/routes` and `keln routes` show it.

use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::handle::RouteHandle;
use super::registry::Fleet;
use super::verdict::VerificationReport;
use crate::config::ability_names;
use crate::engine::Engine;
use crate::routing::RouteStatus;

#[derive(Deserialize, Serialize)]
pub struct RouteReport {
    #[serde(flatten)]
    pub status: RouteStatus,
    pub url: String,
    /// `None` until it has been detected.
    pub engine: Option<Engine>,
    pub context_length: u32,
    pub abilities: Vec<String>,
    /// Whether the abilities have been tried, or are taken on trust.
    pub probed: bool,
    pub verification: VerificationReport,
}

/// Reports every route, in the config's order.
pub fn routes(fleet: &Fleet) -> Vec<RouteReport> {
    let (registry, now) = (fleet.registry(), Instant::now());
    let routes = registry.models().flat_map(|model| &model.routes);
    let status = |route: &RouteHandle| registry.learner.status(now, route.id());
    let reports = routes.filter_map(|route| Some(report(route, status(route)?)));
    reports.collect()
}

fn report(route: &RouteHandle, status: RouteStatus) -> RouteReport {
    let profile = route.profile();
    let abilities = ability_names(profile.spec().capability.abilities);
    RouteReport {
        status,
        url: route.config.url.to_string(),
        engine: profile.engine(),
        context_length: profile.context_length(),
        abilities: abilities.into_iter().map(Into::into).collect(),
        probed: profile.discovered.findings.is_some()
            || profile.discovered.fingerprint.sample().is_some(),
        verification: profile.report(),
    }
}
