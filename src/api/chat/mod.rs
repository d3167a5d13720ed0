//! `POST /v1/chat/completions`.

mod collected;
mod request;
mod stream;
#[cfg(test)]
mod tests;
mod wire;

pub(super) use wire::ChatUsage;

use super::Encoder;
use super::json::Object;
use crate::canonical::{Error, Request};

pub(super) fn decode(body: Object) -> Result<(Request, Box<dyn Encoder>), Error> {
    let request = request::read(body)?;
    let encoder: Box<dyn Encoder> = if request.stream {
        Box::new(stream::Stream::new(request.choices))
    } else {
        Box::new(collected::Collected::new(&request))
    };
    Ok((request, encoder))
}
