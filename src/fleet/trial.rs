//! A trial: one small, plain request of our own, which shows whether a route works.

use std::time::Instant;

use super::handle::RouteHandle;
use super::registry::Fleet;
use super::retrieval::SampleError;
use super::{fingerprints, presence};
use crate::canonical::{Fault, FinishReason, Message, ModelKind, Request, Role};
use crate::engine::{Answer, UpstreamRequest};
use crate::routing::RouteId;

const PROMPT: &str = "Hi";
/// Some hosts refuse a lower cap, and a route that breaks off needs a few tokens to show it.
const TOKENS_MAX: u32 = 16;

pub fn run(fleet: &Fleet, id: RouteId) {
    let Some(route) = fleet.route(id) else {
        return;
    };
    let result = match route.model.kind {
        ModelKind::Chat => complete(fleet, &route),
        ModelKind::Embedding | ModelKind::Rerank => sample(fleet, &route),
    };
    let result = match result {
        // An engine that is merely full passes its health check. One that is loading does not.
        Err(Fault::Busy { .. }) if route.remote.is_down() => Err(Fault::Broken),
        result => result,
    };
    match result {
        Ok(()) => presence::note_passed_trial(fleet, &route),
        Err(Fault::Busy { .. } | Fault::Rejected(_) | Fault::ContextOverflow { .. }) => {}
        Err(_) => presence::note_absence(fleet, &route),
    }
    fleet
        .registry()
        .learner
        .trial_ended(Instant::now(), id, result);
}

/// The trial is a verification too, since the route may have failed because it was restarted.
fn sample(fleet: &Fleet, route: &RouteHandle) -> Result<(), Fault> {
    fingerprints::verify_route(fleet, route).map_err(|error| match error {
        SampleError::Unanswered(fault) => fault,
        SampleError::Unusable(_) => Fault::Broken,
    })
}

fn complete(fleet: &Fleet, route: &RouteHandle) -> Result<(), Fault> {
    let mut request = Request::new(&*route.model.id, vec![Message::text(Role::User, PROMPT)]);
    request.max_tokens = Some(TOKENS_MAX);
    let (upstream, target) = (&route.remote.upstream, route.profile().target());
    let answer = upstream.complete(&target, &UpstreamRequest::new(&request))?;
    let expects_finish_reason = fleet.registry().learner.expects_finish_reasons(route.id());
    judge(&answer, expects_finish_reason)
}

fn judge(answer: &Answer, expects_finish_reason: bool) -> Result<(), Fault> {
    let reason = answer.ending().map(|it| it.reason);
    let ended_itself = matches!(
        reason,
        Some(FinishReason::Stop | FinishReason::ContentFilter)
    );
    if answer.completion.lacks_reason && expects_finish_reason {
        Err(Fault::Unfinished)
    } else if ended_itself && answer.content.trim().is_empty() {
        Err(Fault::Empty)
    } else {
        Ok(())
    }
}
