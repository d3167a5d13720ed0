//! The live state of every route, as `/routes` and `keln routes` show it.

use std::collections::HashMap;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::plan::Member;
use super::registry::Fleet;
use super::verification::Verification;
use crate::config::ability_names;
use crate::engine::Engine;
use crate::routing::{RouteState, RouteStatus};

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
    let (plan, statuses) = {
        let state = fleet.state();
        (state.plan.clone(), state.learner.status(Instant::now()))
    };
    let named = |status: RouteStatus| ((status.model.clone(), status.route.clone()), status);
    let mut statuses: HashMap<_, _> = statuses.into_iter().map(named).collect();
    let reports = plan.members().filter_map(|member| {
        let status = statuses.remove(&(member.model.id.clone(), member.route.name.clone()))?;
        Some(report(member, status))
    });
    reports.collect()
}

fn report(member: Member<'_>, mut status: RouteStatus) -> RouteReport {
    let profile = member.profile();
    // The learner knows that a health check failed, but not why; nor does it act without a trial.
    if let Some(miss) = &profile.knowledge.outage {
        if matches!(status.state, RouteState::Healthy | RouteState::Measuring) {
            status.state = RouteState::Suspected;
        }
        if matches!(status.state, RouteState::Suspected | RouteState::Ejected) {
            status.reason = format!("health check: {miss}");
        }
    }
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
