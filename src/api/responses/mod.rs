//! `POST /v1/responses`, with no state kept between requests.

mod declared_tools;
mod echo;
mod encoder;
mod events;
mod input;
mod item;
mod request;
#[cfg(test)]
mod tests;

use super::encoder::Decoded;
use crate::api::refusal::DecodeError;
use crate::json::Object;

pub(super) fn decode(body: Object) -> Result<Decoded, DecodeError> {
    let (mut request, settings) = request::read(body)?;
    // A custom tool's input is taken out of its arguments, which have to be whole for that.
    let custom = settings.client_tools.iter().filter(|(_, it)| it.is_custom);
    request.held_tools = custom.map(|(name, _)| name.clone()).collect();
    Ok((request, Box::new(encoder::ResponseEncoder::new(settings))))
}
