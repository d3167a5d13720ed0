//! HTTP/1.1 framing, TLS and connection pools on monoio.
//!
//! monoio-http parses heads and nothing else: its body handling loses bytes and has no bounds.
//! On io_uring a dropped read loses data, so a read is only ever dropped with its socket.

mod address;
mod alarm;
mod blocking;
mod body;
pub mod dns;
pub mod download;
mod endpoint;
pub mod fetch;
mod gather;
mod head;
mod inbound;
mod malformed;
mod outbound;
mod pool;
mod proxy;
mod response;
mod session;
mod socket;
pub mod tls;

pub use address::has_private_host;
pub use alarm::Alarm;
pub use blocking::{BlockingBody, BlockingError, Deadline};
pub use body::{BodyDecoder, BodyFraming};
pub use endpoint::{Endpoint, InvalidEndpoint};
pub use head::{HEAD_BYTES_MAX, HeadScanner, RequestHead, ResponseHead, TOKEN_COUNT_HEADER};
pub use inbound::{ClientReader, ClientWriter, ReadError, accept};
pub use malformed::Malformed;
pub use outbound::{UpstreamBody, UpstreamError};
pub use pool::ConnectionPool;
pub use proxy::{InvalidProxy, Proxy, ProxyRule, TunnelError};
pub use response::{ResponseMode, ResponseWriter};
