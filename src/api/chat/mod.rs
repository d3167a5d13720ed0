//! `POST /v1/chat/completions`.

mod collected;
mod request;
mod stream;
#[cfg(test)]
mod tests;
mod wire;

use super::encoder::{Decoded, Encoder};
use crate::api::refusal::DecodeError;
use crate::json::Object;

pub(super) fn decode(body: Object) -> Result<Decoded, DecodeError> {
    let request = request::read(body)?;
    let has_usage_chunk = request::wants_usage_chunk(body)?;
    let encoder: Box<dyn Encoder> = if request.stream {
        let custom_tools = wire::CustomTools::of(&request, body.budget())?;
        Box::new(stream::StreamEncoder::new(
            request.choices,
            has_usage_chunk,
            custom_tools,
        ))
    } else {
        Box::new(collected::CollectingEncoder::new(&request, body.budget())?)
    };
    Ok((request, encoder))
}
