//! A request that asks only for its prompt's tokens. It is free, and has the workspace's limits.

use std::sync::Arc;

use super::chat::{COUNT_BYTES_PER_BYTE, ChatRequest, PromptSize};
use super::host::Host;
use super::kind::RequestKind;
use super::steps::{Quotas, Received, receive, screen};
use crate::api::Api;
use crate::billing::Caller;
use crate::canonical::{Error, Part, Request};
use crate::catalog::{Route, ServedModel};
use crate::engine::{self, CountMoment, RemoteTokenizer};
use crate::routing::Routable;
use crate::tokens;

/// Counts by the model's tokenizer, or else by one of its routes, or else estimates.
pub async fn count_tokens(
    host: &mut impl Host,
    quotas: Quotas,
    caller: &Caller,
    api: Api,
) -> Result<u32, Error> {
    let workspace = caller.workspace();
    let mut hold = caller.admit(host.now(), host.request_id())?;
    let _connection = quotas.reserve_connection(caller)?;
    let Received::<ChatRequest> {
        mut request,
        mut memory,
        arrived,
        is_large,
    } = receive(host, quotas, workspace, api).await?;
    let model = screen(host, caller.access(), &mut request)?;
    hold.admit_prompt(arrived, 0)?;

    let mut request = request.into_admitted(model.clone(), is_large).0.request;
    let image_tokens = tokens::estimate_images(&request);
    for message in &mut request.messages {
        message.content.retain(|it| matches!(it, Part::Text(_)));
    }
    let (estimate, route) = (
        tokens::estimate_prompt(&request),
        counting_route(&model, &request),
    );

    let mut counted = None;
    if model.counts_prompts() {
        let count = move || {
            let scratch_bytes = COUNT_BYTES_PER_BYTE * request.prompt_bytes();
            let counted =
                memory.with_scratch(scratch_bytes, || PromptSize::count(&model, &request));
            (counted, request, memory)
        };
        let outcome;
        (outcome, request, memory) = host.compute(workspace, count).await?;
        counted = outcome?;
    }
    if let (None, Some(route)) = (counted, route) {
        let count = move || {
            memory.with_scratch(engine::body_bytes_max(&request), || {
                let when = CountMoment::BeforeSending;
                RemoteTokenizer::new(&route.target, &route.endpoint, when)?
                    .count_prompt(&request)
                    .ok()
            })
        };
        counted = host.fetch(workspace, count).await??;
    }
    Ok(counted.unwrap_or(estimate).saturating_add(image_tokens))
}

/// A route that may be shown the prompt, and that counts without running its model.
fn counting_route(model: &ServedModel, request: &Request) -> Option<Arc<Route>> {
    let demand = request.demand(0);
    let counts = |route: &&Arc<Route>| {
        (route.target.dialect.tokenize).is_some_and(|api| api.counts_text())
            && route.capability().lacks(&demand).is_empty()
            && route.is_in_rotation()
    };
    let routes = model.routes.current();
    let able: Vec<_> = routes.iter().filter(counts).collect();
    fastrand::choice(able).cloned()
}
