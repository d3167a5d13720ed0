//! The ways in which a message can break the rules of HTTP/1.1.

/// The messages are worded for a client, since only a client is shown them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("The request head is too large. Send at most 96 headers in at most 32 KiB.")]
    HeadTooLarge,
    #[error("The request head is not valid HTTP/1.1. End every line with CRLF.")]
    Head,
    #[error("Send either one valid Content-Length or `Transfer-Encoding: chunked`.")]
    Framing,
    #[error("The chunked request body is not valid.")]
    Chunk,
}
