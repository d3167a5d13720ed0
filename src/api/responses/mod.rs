//! `POST /v1/responses`, with no state kept between requests.

mod echo;
mod events;
mod input;
mod item;
mod reply;
mod request;
#[cfg(test)]
mod tests;
mod toolbox;

use super::Encoder;
use super::json::Object;
use crate::canonical::{Error, Request};

pub(super) fn decode(body: Object) -> Result<(Request, Box<dyn Encoder>), Error> {
    let (request, settings) = request::read(body)?;
    Ok((request, Box::new(reply::Reply::new(settings))))
}
