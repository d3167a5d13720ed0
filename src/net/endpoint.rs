//! Where an upstream is, and how requests to it begin.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use arc_swap::ArcSwap;
use rustls::pki_types::ServerName;
use url::{Host, Position, Url};

use crate::json::Splice;

pub struct Endpoint {
    /// Names this endpoint's connections in a shard's pool.
    pub(super) id: u64,
    /// Resolved off the shards.
    pub(super) addresses: ArcSwap<Vec<SocketAddr>>,
    /// Taken modulo their number.
    pub(super) first_address: AtomicUsize,
    pub(super) tls: Option<(Arc<rustls::ClientConfig>, ServerName<'static>)>,
    base: Url,
    /// From the protocol version to the name of the last header, `content-length`.
    head_tail: String,
}

#[derive(Debug, thiserror::Error)]
pub enum InvalidEndpoint {
    #[error("the URL has no usable host name")]
    Host,
    #[error("the API key holds a character that cannot go in a header")]
    ApiKey,
    #[error("an https URL needs root certificates")]
    NoRoots,
}

impl Endpoint {
    /// `tls` is used if the URL is `https`.
    pub fn new(
        base: &Url,
        api_key: Option<&str>,
        tls: Option<Arc<rustls::ClientConfig>>,
    ) -> Result<Self, InvalidEndpoint> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let name = match base.host().ok_or(InvalidEndpoint::Host)? {
            Host::Domain(name) => ServerName::try_from(name.to_owned()).ok(),
            Host::Ipv4(address) => Some(address.into()),
            Host::Ipv6(address) => Some(address.into()),
        };
        let tls = match base.scheme() {
            "https" => Some((
                tls.ok_or(InvalidEndpoint::NoRoots)?,
                name.ok_or(InvalidEndpoint::Host)?,
            )),
            _ => None,
        };
        let authorization = match api_key {
            Some(key) if http::HeaderValue::from_str(key).is_err() => {
                return Err(InvalidEndpoint::ApiKey);
            }
            Some(key) => format!("authorization: Bearer {key}\r\n"),
            None => String::new(),
        };
        let query = &base[Position::AfterPath..Position::AfterQuery];
        let host = &base[Position::BeforeHost..Position::AfterPort];
        Ok(Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            addresses: ArcSwap::default(),
            first_address: AtomicUsize::new(0),
            tls,
            head_tail: format!(
                "{query} HTTP/1.1\r\nhost: {host}\r\nuser-agent: keln\r\n{authorization}\
                 accept: text/event-stream\r\ncontent-type: application/json\r\ncontent-length: "
            ),
            base: base.clone(),
        })
    }

    /// Looks the host up, blocking. On failure the last addresses stay.
    pub fn resolve(&self) -> io::Result<()> {
        self.addresses
            .store(Arc::new(self.base.socket_addrs(|| None)?));
        Ok(())
    }

    pub fn addresses(&self) -> Arc<Vec<SocketAddr>> {
        self.addresses.load_full()
    }

    /// A whole POST to `path` below the base URL.
    pub fn post(&self, path: &str, mut body: Splice) -> Splice {
        let base_path = self.base.path().trim_end_matches('/');
        let mut digits = itoa::Buffer::new();
        let length = digits.format(body.size());
        let head = [
            "POST ",
            base_path,
            path,
            &self.head_tail,
            length,
            "\r\n\r\n",
        ];
        body.prepend(head.concat().into());
        body
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_has_only_our_own_headers() {
        let base = Url::parse("http://[::1]:8000/v1/").unwrap();
        let endpoint = Endpoint::new(&base, Some("key"), None).unwrap();
        let mut body = Splice::default();
        body.tail().extend(b"{}");
        let request = endpoint.post("/chat/completions", body).to_vec();
        assert_eq!(
            str::from_utf8(&request).unwrap(),
            "POST /v1/chat/completions HTTP/1.1\r\nhost: [::1]:8000\r\nuser-agent: keln\r\n\
             authorization: Bearer key\r\naccept: text/event-stream\r\n\
             content-type: application/json\r\ncontent-length: 2\r\n\r\n{}"
        );
        assert!(Endpoint::new(&base, Some("key\r\nx: y"), None).is_err());
    }
}
