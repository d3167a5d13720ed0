//! The live state of every route, as `/routes` and `keln routes` show it.

use std::collections::HashSet;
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

pub struct TemplateReport {
    pub model: String,
    pub route: String,
    /// The latest reading of its source succeeded.
    pub is_up: bool,
}

pub fn templates(fleet: &Fleet) -> Vec<TemplateReport> {
    let mut reports = Vec::new();
    for model in fleet.models() {
        reports.extend(model.templates.iter().map(|template| TemplateReport {
            model: model.config.id.clone(),
            route: template.config.name.clone(),
            is_up: template.list.is_up(Instant::now()),
        }));
    }
    reports
}

/// Reports every route, in the config's order, and then those that are leaving.
pub fn routes(fleet: &Fleet) -> Vec<RouteReport> {
    let (registry, now) = (fleet.registry(), Instant::now());
    let routes = registry.models().flat_map(|model| &model.routes);
    let mut leaving = Vec::from_iter(registry.leaving_routes());
    leaving.sort_by_key(|route| route.id());
    // A leaver whose name has been given to another route is left out, since metrics go by name.
    let mut names = HashSet::new();
    let routes = routes.chain(leaving).filter(|it| names.insert(it.names()));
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
