//! Requests in, replies out.

mod reply;
mod request;
