//! Anthropic's Messages API: `POST /v1/messages`, and `POST /v1/messages/count_tokens`.

mod blocks;
mod collected;
mod content;
mod conversation;
mod encoder;
mod error;
mod request;
mod stream;
#[cfg(test)]
mod tests;
mod tool_set;
mod usage;

pub(super) use error::error_body;
pub use usage::token_count_body;

use super::encoder::{Decoded, Encoder};
use crate::api::refusal::DecodeError;
use crate::json::Object;
use collected::CollectedBlocks;
use encoder::MessageEncoder;
use stream::StreamedBlocks;

pub(super) fn decode(body: Object) -> Result<Decoded, DecodeError> {
    body.required("max_tokens")?;
    decode_for_count(body)
}

/// A request for a count is one for a message, which need not have a cap.
pub(super) fn decode_for_count(body: Object) -> Result<Decoded, DecodeError> {
    let (request, options) = request::read(body)?;
    let encoder: Box<dyn Encoder> = match request.stream {
        true => Box::new(MessageEncoder::<StreamedBlocks>::new(options)),
        false => Box::new(MessageEncoder::<CollectedBlocks>::new(options)),
    };
    Ok((request, encoder))
}
