//! Whether an engine's refusal fits the request, and what the client is told of it.

use crate::canonical::{Abilities, Error, ErrorCode, OutputFormat, Refusal, Request, ToolCall};
use crate::json::is_object;

pub fn could_cause(request: &Request, refusal: Refusal) -> bool {
    let is_malformed = |call: &ToolCall| !is_object(&call.arguments.decode());
    let mut calls = request.messages.iter().flat_map(|message| &message.calls);
    match refusal {
        Refusal::UnknownToken(ability) => request.demand(0).abilities.contains(ability),
        Refusal::UnreadableImage => request.images().next().is_some(),
        Refusal::CallArguments => calls.any(is_malformed),
        _ => true,
    }
}

pub fn explain(request: &Request, refusal: Refusal) -> Error {
    let names = request.names;
    let (param, problem) = match refusal {
        Refusal::Parameter(ability) => (
            request.parameter(ability),
            "is not taken by this model as it is used here. Change it or leave it out",
        ),
        Refusal::UnknownToken(ability) => (
            request.parameter(ability),
            "has a token id that is not in this model's vocabulary",
        ),
        Refusal::Cap => (
            names.cap.into(),
            "is more than this model can write. Lower it",
        ),
        Refusal::Thinking => (
            names.effort.into(),
            "has a level that this model does not take. GET /v1/models lists its levels",
        ),
        Refusal::Schema => (
            match request.format {
                OutputFormat::Text if request.constraint().is_none() => names.tools.into(),
                _ => request.parameter(Abilities::JSON_SCHEMA),
            },
            "has a schema or grammar that this model cannot enforce. Check that it is valid, and remove \
             unusual keywords and patterns",
        ),
        Refusal::History => (
            names.messages.into(),
            "is not a conversation that this model takes. Check the order of the roles, and that \
             each tool result follows its call",
        ),
        Refusal::CallArguments => (
            names.messages.into(),
            "has a tool call whose arguments are not a JSON object",
        ),
        Refusal::UnreadableImage => (
            names.image.into(),
            "holds an image that the model cannot read. Send a whole PNG or JPEG file",
        ),
        Refusal::Moderation => (names.messages.into(), "was refused by a content filter"),
        Refusal::Unknown => {
            let message = "The model refused this request, for a reason that the gateway does not \
                           recognize. Give its operator the request id.";
            return Error::new(ErrorCode::InvalidRequest, message);
        }
    };
    let message = format!("`{param}` {problem}.");
    Error::invalid(param, message)
}
