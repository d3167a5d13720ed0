//! Notices that the engine behind a route may have been replaced, and has the route checked again.

use std::time::Instant;

use tracing::warn;

use super::handle::RouteHandle;
use super::registry::Fleet;
use super::{fingerprints, remote};
use crate::engine::Engine;
use crate::engine::detect::Server;

/// The route is held back from now on, since it may get traffic the moment that it answers again.
pub fn note_absence(fleet: &Fleet, route: &RouteHandle) {
    route.verification_state().probes.is_away = true;
    route.remote.discovered().fingerprint.note_absence();
    fingerprints::publish(fleet, route);
    hold(fleet, route);
}

/// The engine may have been restarted, perhaps with other flags or other weights.
pub fn note_return(fleet: &Fleet, route: &RouteHandle) {
    route.verification_state().probes.is_away = false;
    route.request_probes();
    hold(fleet, route);
}

/// A member that is down gets no requests, since it may be a job that has yet to start or has ended.
pub fn note_outage(fleet: &Fleet, route: &RouteHandle) {
    note_absence(fleet, route);
    if route.config.is_member {
        route.remote.discovered().is_joining = true;
        fleet.refresh(route.id());
    }
}

/// A member that was joining now awaits only its round of verification.
pub fn note_probed(route: &RouteHandle) {
    if !route.remote.is_down() && std::mem::take(&mut route.remote.discovered().is_joining) {
        route.verification_state().held_since = Some(Instant::now());
    }
}

/// A route that has passed a trial is about to be readmitted.
pub fn note_passed_trial(fleet: &Fleet, route: &RouteHandle) {
    if !route.verification_state().probes.is_away {
        check_listing(fleet, route);
    } else if !route.remote.is_down() {
        note_return(fleet, route);
    }
}

/// Reads the list of an engine that serves one model, since a quick restart may escape the polls.
pub fn check_listing(fleet: &Fleet, route: &RouteHandle) {
    let lists_one = route.verification_state().probes.listed.is_some();
    if route.config.probe
        && lists_one
        && let Ok(server) = remote::detect_server(&route.remote.upstream, Some(Engine::Generic))
        && note_listing(route, &server)
    {
        note_return(fleet, route);
    }
}

/// Returns whether the engine has listed another model until now.
pub fn note_listing(handle: &RouteHandle, server: &Server) -> bool {
    let listed = match &server.models[..] {
        [only] => Some(only.id.clone()),
        _ => None,
    };
    let former = std::mem::replace(
        &mut handle.verification_state().probes.listed,
        listed.clone(),
    );
    let Some((before, now)) = former.zip(listed).filter(|(before, now)| before != now) else {
        return false;
    };
    let (model, route) = handle.names();
    warn!(model, route, before, now, "the route lists another model");
    true
}

fn hold(fleet: &Fleet, route: &RouteHandle) {
    let was_held = route.verification(|it| it.is_held());
    route.verification_state().held_since = Some(Instant::now());
    if route.verification(|it| it.is_held()) != was_held {
        fleet.refresh(route.id());
    }
}
