//! Gives models the members that their templates' sources list, and follows those sources.

use std::collections::HashSet;
use std::sync::Arc;
use std::thread;
use std::time::Instant;

use tracing::{info, warn};

use super::handle::{ModelHandle, RouteHandle};
use super::identity;
use super::members::MemberList;
use super::registry::{Fleet, Registry};
use crate::config::{ModelConfig, RouteConfig};

/// When the members that are new to a model may serve.
#[derive(Clone, Copy, PartialEq)]
pub enum Newcomers {
    /// They came with a config, and are prepared like its other routes.
    WithTheConfig,
    OnceProbed,
}

/// Starts the readings that are due, each on a thread, so that a source that hangs delays no other.
pub fn start_due_readings(fleet: &Arc<Fleet>, now: Instant) {
    let models = fleet.models();
    let templates = models.iter().flat_map(|model| &model.templates);
    for template in templates.filter(|it| it.list.claim_reading(now)) {
        let (fleet, list) = (fleet.clone(), template.list.clone());
        let run = move || {
            if list.refresh() {
                fleet.update(|registry| apply(registry, &list));
            }
        };
        let named = thread::Builder::new().name("keln-members".into());
        if named.spawn(run).is_err() {
            template.list.postpone();
        }
    }
}

fn apply(registry: &mut Registry, list: &Arc<MemberList>) {
    let follows_list =
        |model: &&Arc<ModelHandle>| (model.templates.iter()).any(|it| Arc::ptr_eq(&it.list, list));
    let models = registry.models().filter(follows_list).map(|former| {
        let known = registry.routes_of(&former.config.id);
        let model = with_members(former, &known, Newcomers::OnceProbed);
        log_missing(&model, former, "a member joins");
        log_missing(former, &model, "a member leaves");
        model
    });
    let models = models.collect();
    registry.upsert(models);
}

/// Logs the routes that `model` has, and `other` has not.
fn log_missing(model: &ModelHandle, other: &ModelHandle, message: &str) {
    let names: HashSet<_> = other.routes.iter().map(|it| it.names()).collect();
    let all = model.routes.iter().map(|it| it.names());
    for (model, route) in all.filter(|it| !names.contains(it)) {
        info!(model, route, "{message}");
    }
}

/// The model with the members that its sources list now. It reads no file and asks no server.
///
/// A member continues one of the model's own routes, or else one of the `known` routes.
pub fn with_members(
    model: &ModelHandle,
    known: &[Arc<RouteHandle>],
    newcomers: Newcomers,
) -> ModelHandle {
    let written = Vec::from_iter(model.routes.iter().filter(|it| !it.config.is_member));
    let mut configs = Vec::from_iter(written.iter().map(|it| it.config.clone()));
    let mut upstreams = Vec::new();
    for template in &model.templates {
        for member in template.routes() {
            let is_the_same = |it: &RouteConfig| {
                it.name == member.name || identity::upstream(it) == identity::upstream(&member)
            };
            if configs.iter().any(is_the_same) {
                continue;
            }
            match template.upstream(&member, model.config.kind) {
                Ok(upstream) => {
                    configs.push(member);
                    upstreams.push(upstream);
                }
                Err(error) => {
                    let (model, route) = (&model.config.id, member.name);
                    warn!(
                        model,
                        route,
                        reason = format!("{error:#}"),
                        "a member is left out"
                    );
                }
            }
        }
    }
    let config = Arc::new(ModelConfig {
        routes: configs,
        ..(*model.config).clone()
    });

    let is_free = |it: &&Arc<RouteHandle>| {
        it.model.kind == config.kind
            && !(written.iter()).any(|own| Arc::ptr_eq(&own.identity, &it.identity))
    };
    let former = Vec::from_iter(model.routes.iter().chain(known).filter(is_free));
    let members = &config.routes[written.len()..];
    let matched = identity::match_routes(members, &former, |it| &it.config);
    let members =
        (members.iter().zip(upstreams).zip(matched)).map(|((member, upstream), former)| {
            let route = RouteHandle::new(&config, member, upstream, former.map(|it| &***it));
            if former.is_none() && newcomers == Newcomers::OnceProbed {
                route.remote.discovered().is_joining = true;
                route.verification_state().is_off = !model.verify.allows_rounds();
            }
            route
        });
    let written = written.iter().map(|route| RouteHandle {
        model: config.clone(),
        ..RouteHandle::clone(route)
    });
    ModelHandle {
        routes: written.chain(members).map(Arc::new).collect(),
        config,
        ..model.clone()
    }
}
