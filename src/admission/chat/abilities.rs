//! Whether any of a model's routes can do what a request asks.

use std::borrow::Cow;

use super::extensions;
use crate::admission::kind::retention_refusal;
use crate::canonical::{
    Abilities, Conventions, Effort, Error, ErrorCode, InertFields, Request, Sampling, ToolChoice,
};
use crate::catalog::ServedModel;
use crate::routing::Unmet;

/// Drops what is inert on this model, and refuses what none of its routes can honour.
pub fn screen(model: &ServedModel, request: &mut Request, can_search: bool) -> Result<(), Error> {
    let abilities = model.routes.abilities();
    let lacks = |ability| !abilities.contains(ability);
    let (sampling, inert) = (&mut request.sampling, &mut request.inert);
    if lacks(Abilities::TOP_K) && sampling.top_k.take().is_some() {
        inert.add("top_k");
    }
    if lacks(Abilities::MIN_P) && sampling.min_p.take().is_some() {
        inert.add("min_p");
    }
    if lacks(Abilities::REPETITION_PENALTY) && sampling.repetition_penalty.take().is_some() {
        inert.add("repetition_penalty");
    }
    if lacks(Abilities::SEED) && sampling.seed.take().is_some() {
        inert.add("seed");
    }
    let thinks =
        (model.reasoning.as_ref()).is_some_and(|it| it.effort(request.thinking) != Effort::None);
    if thinks {
        screen_for_trace(sampling, inert, abilities);
    }
    if let Some(own) = &mut request.extensions {
        extensions::screen(model, own, inert).map_err(|field| unsupported(model, field.into()))?;
    }
    if let Some(search) = request.search.take_if(|_| !can_search) {
        if search.forced && !(request.conventions).contains(Conventions::NOTES_MISSING_SEARCH) {
            let message = "`tool_choice` forces a web search, which this gateway does not have.";
            return Err(
                Error::new(ErrorCode::UnsupportedParameter, message).with_param("tool_choice")
            );
        }
        inert.add(search.field);
    }
    request
        .search
        .take_if(|_| request.tool_choice == ToolChoice::None);

    let mut demand = request.demand(0);
    if let Some(search) = &request.search {
        demand.abilities |= Abilities::TOOLS;
        if lacks(Abilities::TOOLS) && request.tools.is_empty() {
            return Err(unsupported_without(model, search.field.into(), "`tools`"));
        }
    }
    match model.routes.check(&demand) {
        Err(Unmet::Abilities(lacking)) => Err(refusal(model, request, lacking)),
        Ok(()) | Err(Unmet::Context { .. }) => Ok(()),
    }
}

/// Some providers ignore or refuse these settings while the model thinks.
fn screen_for_trace(sampling: &mut Sampling, inert: &mut InertFields, abilities: Abilities) {
    for (name, setting, neutral) in [
        ("temperature", &mut sampling.temperature, 1.0),
        ("top_p", &mut sampling.top_p, 1.0),
        ("frequency_penalty", &mut sampling.frequency_penalty, 0.0),
        ("presence_penalty", &mut sampling.presence_penalty, 0.0),
    ] {
        if setting.is_none_or(|value| value == neutral) {
            continue;
        }
        if abilities.contains(Abilities::SAMPLING_WHILE_THINKING) {
            sampling.applies_to_trace = true;
        } else {
            *setting = None;
            inert.add(name);
        }
    }
}

fn refusal(model: &ServedModel, request: &Request, lacking: Abilities) -> Error {
    match request.zero_retention {
        Some(field) if lacking == Abilities::ZERO_RETENTION => retention_refusal(model, field),
        _ => unsupported(model, request.parameter(lacking)),
    }
}

fn unsupported(model: &ServedModel, parameter: Cow<'static, str>) -> Error {
    unsupported_without(model, parameter, "it")
}

fn unsupported_without(model: &ServedModel, parameter: Cow<'static, str>, needed: &str) -> Error {
    let message = format!(
        "Model {} does not support `{parameter}` as it is used here. Remove it, or choose a model \
         whose `supported_parameters` in /v1/models has {needed}.",
        model.id
    );
    Error::new(ErrorCode::UnsupportedParameter, message).with_param(parameter)
}
