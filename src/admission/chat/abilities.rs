//! Whether any of a model's routes can do what a request asks.

use crate::canonical::{Abilities, Error, ErrorCode, Request, ToolChoice};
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
    if let Some(search) = request.search.take_if(|_| !can_search) {
        inert.add(search.field);
    }
    request
        .search
        .take_if(|_| request.tool_choice == ToolChoice::None);

    let mut demand = request.demand(0);
    if let Some(search) = &request.search {
        demand.abilities |= Abilities::TOOLS;
        if lacks(Abilities::TOOLS) && request.tools.is_empty() {
            return Err(unsupported(model, search.field));
        }
    }
    match model.routes.check(&demand) {
        Err(Unmet::Abilities(lacking)) => Err(refusal(model, request, lacking)),
        Ok(()) | Err(Unmet::Context { .. }) => Ok(()),
    }
}

fn refusal(model: &ServedModel, request: &Request, lacking: Abilities) -> Error {
    match request.zero_retention {
        Some(field) if lacking == Abilities::ZERO_RETENTION => {
            let message = format!(
                "Model {} cannot be served without data retention. Remove `{field}` or choose \
                 another model.",
                model.id
            );
            Error::new(ErrorCode::UnsupportedParameter, message).with_param(field)
        }
        _ => unsupported(model, lacking.parameter(request.names)),
    }
}

fn unsupported(model: &ServedModel, parameter: &'static str) -> Error {
    let message = format!(
        "Model {} does not support `{parameter}` as it is used here. Remove it, or choose a model \
         whose `supported_parameters` in /v1/models has it.",
        model.id
    );
    Error::new(ErrorCode::UnsupportedParameter, message).with_param(parameter)
}
