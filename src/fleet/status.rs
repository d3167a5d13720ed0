//! The live state of every route, as `/routes` and `keln routes` show it.

use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::plan::Member;
use super::registry::Fleet;
use super::verification::Verification;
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
    pub verification: Verification,
}

/// In the config's order.
pub fn routes(fleet: &Fleet) -> Vec<RouteReport> {
    let (state, now) = (fleet.state(), Instant::now());
    let members = state.plan.members();
    let reports =
        members.filter_map(|it| Some(report(it, state.learner.status(now, it.link.id())?)));
    reports.collect()
}

fn report(member: Member<'_>, status: RouteStatus) -> RouteReport {
    let profile = member.profile();
    let abilities = ability_names(profile.spec().capability.abilities);
    RouteReport {
        status,
        url: member.route.url.to_string(),
        engine: profile.engine(),
        context_length: profile.context_length(),
        abilities: abilities.into_iter().map(Into::into).collect(),
        probed: profile.knowledge.findings.is_some(),
        verification: profile.verification(),
    }
}
