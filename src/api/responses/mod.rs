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
    let (request, settings) = request::read(body)?;
    Ok((request, Box::new(encoder::ResponseEncoder::new(settings))))
}
