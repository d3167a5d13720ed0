//! Whether a prompt and its output fit a route: when to have the prompt counted, and what cap to send.
//!
//! Most engines refuse a prompt that is too long. One that truncates drops a part of it and says
//! nothing, so it is sent only a prompt whose size or count proves that it fits.

use std::sync::Arc;

use crate::admission::{PromptSize, too_long};
use crate::canonical::{Demand, Error, ErrorCode, Request};
use crate::catalog::{Route, ServedModel};
use crate::engine::CountError;
use crate::routing::Routable;
use crate::tokens::estimate_images;

/// A prompt is near a limit if an estimate that is larger by one part in so many would reach it.
const NEAR_LIMIT_SHARE: u32 = 4;
/// What a template may add to a prompt, and to each of its messages and tools.
const TEMPLATE_TOKENS: usize = 128;
const FRAME_TOKENS: usize = 16;
/// No engine is set up with a shorter context than this.
const CONTEXT_LENGTH_MIN: u32 = 512;
/// A prompt goes uncounted to a route that truncates only if one part in so many of the context
/// holds it, or if its whole cap fits. So the rough figure for its size costs a reply little room.
const UNCOUNTED_SHARE: u32 = 4;

/// What to do about a prompt that has only been estimated.
pub enum FitPlan {
    Count(Arc<Route>),
    /// `may_overflow` keeps it from the routes that truncate.
    Send {
        may_overflow: bool,
    },
}

/// `wants_exact_cap` asks for a count even where it would only show what cap can be sent.
pub fn plan(
    model: &ServedModel,
    request: &Request,
    estimate: u32,
    wants_exact_cap: bool,
) -> FitPlan {
    let cap = request.max_tokens.unwrap_or(0);
    let most = estimate.saturating_add(estimate / NEAR_LIMIT_SHARE);
    let is_near_any = most.saturating_add(cap) >= model.routes.context_length_min();
    if !is_near_any && !model.may_truncate {
        return FitPlan::Send {
            may_overflow: false,
        };
    }
    let (routes, demand) = (model.routes.current(), request.demand(estimate));
    let joined = || routes.iter().filter(|it| !it.is_joining());
    let has_images = request.images().next().is_some();
    if joined().next().is_none() {
        // The route that the request will wait for may truncate, and cannot count it now.
        return FitPlan::Send {
            may_overflow: has_images || own_tokens_max(request) >= CONTEXT_LENGTH_MIN,
        };
    }
    let able = || joined().filter(|it| it.capability().lacks(&demand).is_empty());
    // Engines differ in whether a tokenize endpoint counts images.
    let counts_cheaply = |route: &&Arc<Route>| {
        let api = route.target.dialect.tokenize;
        route.is_in_rotation() && !has_images && api.is_some_and(|api| api.counts_text())
    };
    let needs_exact_cap = |route: &&Arc<Route>| {
        let cap = if route.target.dialect.clamps_cap {
            0
        } else {
            cap
        };
        wants_exact_cap && most.saturating_add(cap) >= route.capability().context_length
    };
    let is_in_doubt = |route: &&Arc<Route>| {
        let capability = route.capability();
        let most_output = capability.context_length - capability.context_length / UNCOUNTED_SHARE;
        let output = request.max_tokens.unwrap_or(u32::MAX).min(most_output);
        needs_proof(route) && !surely_fits(route, request, output)
    };
    let longest_in_doubt = able()
        .filter(is_in_doubt)
        .max_by_key(|it| it.capability().context_length);
    let cheap = able().filter(counts_cheaply);
    let cheap = cheap.filter(|route| longest_in_doubt.is_some() || needs_exact_cap(route));
    // A count by a reply makes the client wait for a route that its request may never use.
    let has_other_route = able().any(|it| it.is_in_rotation() && !it.capability().truncates);
    let counter = fastrand::choice(Vec::from_iter(cheap));
    match counter.or(longest_in_doubt.filter(|_| !has_other_route)) {
        Some(route) => FitPlan::Count(route.clone()),
        None => FitPlan::Send {
            may_overflow: (able().filter(is_in_doubt)).any(|it| !surely_fits(it, request, 0)),
        },
    }
}

/// Whether the prompt must be kept from the routes that truncate, now that `counter` has answered.
/// It fails if that leaves no route, or if the prompt is too long for all.
pub fn after_count(
    model: &ServedModel,
    request: &Request,
    prompt: PromptSize,
    counter: &Route,
    count: Result<u32, CountError>,
) -> Result<bool, Error> {
    let may_cut = |route: &Arc<Route>| {
        needs_proof(route) && !text_fits(route, request, estimate_images(request))
    };
    let unchecked = || {
        let message = "The prompt's length could not be checked. Try again shortly.";
        Error::new(ErrorCode::NoCapacity, message)
    };
    let error = match count {
        Err(CountError::TooLong) => too_long(request, None, counter.capability().context_length),
        Err(CountError::Absent) if model.routes.current().iter().any(may_cut) => {
            match counter.target.dialect.context_is_assumed {
                true => unchecked(),
                false => too_long_to_go_uncounted(request, counter.capability().context_length),
            }
        }
        Err(CountError::Failed) if model.may_truncate && !surely_fits(counter, request, 0) => {
            unchecked()
        }
        _ => return prompt.check_fit(model, request).map(|()| false),
    };
    let demand = Demand {
        may_overflow: true,
        ..request.demand(0)
    };
    model.routes.check(&demand).map(|()| true).or(Err(error))
}

/// The cap to send to a route. `resent_tokens` of earlier output follow the prompt, if it resumes.
pub fn cap(
    route: &Route,
    request: &Request,
    prompt: PromptSize,
    resent_tokens: Option<u32>,
    cap_left: Option<u32>,
) -> Option<u32> {
    let (dialect, capability) = (&route.target.dialect, route.capability());
    let room = (capability.context_length).saturating_sub(route.target.prompt_surplus);
    let resent = resent_tokens.unwrap_or(0);
    let own_limit = if capability.truncates {
        // Such an engine makes room for more output by dropping the start of the prompt.
        let prompt_tokens = match prompt {
            PromptSize::Estimated(_) if surely_fits(route, request, resent) => {
                tokens_max(route, request)
            }
            _ => prompt.tokens(),
        };
        Some(room.saturating_sub(prompt_tokens.saturating_add(resent)))
    } else {
        dialect.needs_cap.then_some(room)
    };
    let limits = [cap_left, dialect.output_tokens_max, own_limit];
    // Engines refuse a cap of 0, or take it for none. The one token is cut when it comes.
    let cap = limits.into_iter().flatten().min()?.max(1);
    let prompt = match (prompt, resent_tokens) {
        (PromptSize::Counted(_), None) => prompt,
        // The prompt is known to fit beside the client's cap only.
        (PromptSize::Fits { .. }, None) if cap_left.is_some() => prompt,
        _ => PromptSize::Estimated(prompt.tokens().saturating_add(resent)),
    };
    prompt.fit_cap(cap, room, dialect.clamps_cap)
}

fn too_long_to_go_uncounted(request: &Request, context_length: u32) -> Error {
    let mut error = too_long(request, None, context_length);
    error.message = format!(
        "This model's maximum context length is {context_length} tokens, and it takes only a prompt \
         of fewer bytes than that. Shorten the {} or send fewer tools.",
        request.names.messages
    )
    .into();
    error
}

/// An estimate has to do for a route whose engine never counts.
fn needs_proof(route: &Route) -> bool {
    route.capability().truncates && route.target.dialect.tokenize.is_some()
}

fn surely_fits(route: &Route, request: &Request, output_tokens: u32) -> bool {
    text_fits(route, request, output_tokens) && request.images().next().is_none()
}

fn text_fits(route: &Route, request: &Request, other_tokens: u32) -> bool {
    let context_length = match route.target.dialect.context_is_assumed {
        true => CONTEXT_LENGTH_MIN,
        false => route.capability().context_length,
    };
    tokens_max(route, request).saturating_add(other_tokens) < context_length
}

fn tokens_max(route: &Route, request: &Request) -> u32 {
    own_tokens_max(request).saturating_add(route.target.dialect.added_prompt_bytes)
}

/// A token has at least one byte.
fn own_tokens_max(request: &Request) -> u32 {
    let frames = request.messages.len() + request.tools.len();
    let most = request.prompt_bytes() + TEMPLATE_TOKENS + FRAME_TOKENS * frames;
    u32::try_from(most).unwrap_or(u32::MAX)
}
