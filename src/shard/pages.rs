//! What a shard needs in order to serve the dashboard and the admin listener.

use std::io;

use bytes::Bytes;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Listener {
    Public,
    Admin,
}

/// Answers everything on the admin listener, and `/dashboard` and `/health` on the public one.
pub trait Pages: Send + Sync {
    /// Makes the response. It may block.
    fn answer(&self, listener: Listener, request: http::Request<Bytes>)
    -> http::Response<PageBody>;

    /// Whether the answer is so quick that a shard can make it itself.
    fn is_instant(&self, _listener: Listener, _path: &str) -> bool {
        false
    }

    /// Whether a database that hangs would hold the page up. Other pages do not queue behind these.
    fn needs_database(&self, _listener: Listener, _path: &str) -> bool {
        true
    }
}

pub enum PageBody {
    Whole(Vec<u8>),
    /// Each piece is made when the last has been sent.
    Pieces(Box<dyn Iterator<Item = io::Result<Vec<u8>>> + Send>),
}
