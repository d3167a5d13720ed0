//! HTTP/1.1 framing, TLS and connections.

pub mod fetch;
pub mod image;
