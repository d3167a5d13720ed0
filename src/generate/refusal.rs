//! What a client is told when an engine has refused its request.

use crate::canonical::{Error, ErrorCode, OutputFormat, Refusal, Request};

pub fn explain(request: &Request, refusal: Refusal) -> Error {
    let names = request.names;
    let (param, problem) = match refusal {
        Refusal::Parameter(ability) => (
            ability.parameter(names),
            "is not taken by this model as it is used here. Change it or leave it out",
        ),
        Refusal::UnknownToken(ability) => (
            ability.parameter(names),
            "has a token id that is not in this model's vocabulary",
        ),
        Refusal::Cap => (names.cap, "is more than this model can write. Lower it"),
        Refusal::Thinking => (
            names.effort,
            "has a level that this model does not take. GET /v1/models lists its levels",
        ),
        Refusal::Schema => (
            match request.format {
                OutputFormat::Text => names.tools,
                _ => names.format,
            },
            "has a schema that this model cannot enforce. Check that it is valid, and remove \
             unusual keywords and patterns",
        ),
        Refusal::History => (
            names.messages,
            "is not a conversation that this model takes. Check the order of the roles, and that \
             each tool result follows its call",
        ),
        Refusal::CallArguments => (
            names.messages,
            "has a tool call whose arguments are not a JSON object",
        ),
        Refusal::UnreadableImage => (
            names.image,
            "holds an image that the model cannot read. Send a whole PNG or JPEG file",
        ),
        Refusal::Moderation => (names.messages, "was refused by a content filter"),
        Refusal::Unknown => {
            let message = "The model refused this request, for a reason that the gateway does not \
                           recognize. Give its operator the request id.";
            return Error::new(ErrorCode::InvalidRequest, message);
        }
    };
    Error::invalid(param, format!("`{param}` {problem}."))
}
