//! What a prompt's size says of its tokens, where nothing has counted them.

use crate::canonical::{Message, Request, Tool};
use crate::catalog::ServedModel;
use crate::json::{Escaped, Text};

/// The template's tokens around each further message or call count as this many bytes.
const FRAME_BYTES: usize = 16;
/// The most that a template adds to a prompt, and to each message and tool.
const TEMPLATE_TOKENS_MAX: usize = 2048;
const FRAME_TOKENS_MAX: usize = 64;
/// Templates write JSON anew, with indentation or as XML.
const TOKENS_PER_JSON_BYTE_MAX: usize = 4;

/// The size of all that a template renders but images, however the client escaped it.
pub fn decoded_bytes(request: &Request) -> usize {
    let frames = request.messages.iter().map(|it| 1 + it.calls.len());
    let messages = request.messages.iter().map(message_bytes);
    let tools = request.tools.iter().map(tool_bytes);
    messages.chain(tools).sum::<usize>() + FRAME_BYTES * frames.sum::<usize>().saturating_sub(1)
}

/// Whether the prompt could have this many tokens, with `resent_bytes` of output after it.
pub fn could_have(
    model: &ServedModel,
    request: &Request,
    resent_bytes: usize,
    tokens: u32,
) -> bool {
    let by_size = || {
        let calls = request.messages.iter().flat_map(|message| &message.calls);
        let schemas = request.tools.iter().flat_map(|tool| &tool.parameters);
        let json = calls
            .map(|it| it.arguments.len())
            .chain(schemas.map(|it| it.0.len()));
        let json_bytes = json.sum::<usize>() + request.format.bytes();
        let frames = request.messages.len() + request.tools.len();
        let template = TEMPLATE_TOKENS_MAX + FRAME_TOKENS_MAX * frames;
        template + request.prompt_bytes() + resent_bytes + TOKENS_PER_JSON_BYTE_MAX * json_bytes
    };
    let fits = |tokens| {
        tokens <= TEMPLATE_TOKENS_MAX || tokens <= by_size() || request.images().next().is_some()
    };
    (1..=model.context_length).contains(&tokens) && fits(tokens as usize)
}

fn message_bytes(message: &Message) -> usize {
    let calls = message.calls.iter();
    let calls = calls.flat_map(|call| [&call.id, &call.name, &call.arguments]);
    let fields = [&message.name, &message.reasoning, &message.call_id];
    text_bytes(
        message
            .texts()
            .chain(calls)
            .chain(fields.into_iter().flatten()),
    )
}

fn tool_bytes(tool: &Tool) -> usize {
    // A schema is kept as the client wrote it, and neither its spacing nor its escapes may count.
    let schema = tool.parameters.as_ref().map_or(0, |json| {
        let characters = Escaped::trusted(json.as_bytes()).chars().map(|(it, _)| it);
        characters
            .filter(|it| !it.is_whitespace())
            .map(char::len_utf8)
            .sum()
    });
    schema + text_bytes([&tool.name].into_iter().chain(&tool.description))
}

fn text_bytes<'a>(texts: impl Iterator<Item = &'a Text>) -> usize {
    texts.map(|text| text.escaped().decoded_len()).sum()
}
