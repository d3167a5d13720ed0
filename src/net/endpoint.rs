//! Where an upstream is, and how requests to it begin.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use arc_swap::ArcSwap;
use http::HeaderMap;
use http::header::{HOST, USER_AGENT};
use rustls::pki_types::ServerName;
use url::{Host, Position, Url};

use super::address::has_private_host;
use super::proxy::{Addresses, ProxyRule};
use crate::json::Splice;

pub struct Endpoint {
    /// The key of this endpoint's connections in a pool.
    pub(super) id: u64,
    /// A control thread looks these up, since a lookup would block a shard.
    pub(super) addresses: ArcSwap<Addresses>,
    /// The index of the address to try first, modulo the number of addresses.
    pub(super) first_address: AtomicUsize,
    pub(super) tls: Option<(Arc<rustls::ClientConfig>, ServerName<'static>)>,
    pub(super) base: Url,
    proxy: ProxyRule,
    /// What follows the path in every request: the query, the version and the common headers.
    common_head: String,
    /// The same for a POST, up to the value of its last header, `content-length`.
    post_head: String,
}

#[derive(Debug, thiserror::Error)]
pub enum InvalidEndpoint {
    #[error("the URL has no usable host name")]
    Host,
    #[error("an https URL needs root certificates")]
    NoRoots,
}

impl Endpoint {
    /// `tls` is used if the URL is `https`. `headers` go with every request.
    pub fn new(
        base: &Url,
        headers: Option<&HeaderMap>,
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
        let query = &base[Position::AfterPath..Position::AfterQuery];
        let host = &base[Position::BeforeHost..Position::AfterPort];
        let mut common_head = format!("{query} HTTP/1.1\r\n");
        for (name, value) in [(HOST, host), (USER_AGENT, "keln")] {
            if headers.is_none_or(|given| !given.contains_key(&name)) {
                common_head += &format!("{name}: {value}\r\n");
            }
        }
        for (name, value) in headers.into_iter().flatten() {
            let value = String::from_utf8_lossy(value.as_bytes());
            common_head += &format!("{name}: {value}\r\n");
        }
        let endpoint = Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            addresses: ArcSwap::default(),
            first_address: AtomicUsize::new(0),
            tls,
            base: base.clone(),
            proxy: ProxyRule::Never,
            common_head,
            post_head: String::new(),
        };
        Ok(endpoint.with_post_headers(&[]))
    }

    /// Sets the headers that every POST adds to the common ones. They are rendered only here.
    pub fn with_post_headers(mut self, headers: &[(&'static str, &'static str)]) -> Self {
        let lines = headers
            .iter()
            .map(|(name, value)| format!("{name}: {value}\r\n"));
        let lines: String = lines.collect();
        self.post_head = format!("{}{lines}content-length: ", self.common_head);
        self
    }

    /// Connects to the host and port of this URL. The `host` header and TLS keep the first one's.
    pub fn at(self, base: Url) -> Self {
        Self { base, ..self }
    }

    pub fn with_proxy(self, proxy: ProxyRule) -> Self {
        Self { proxy, ..self }
    }

    /// Whether both send the same requests by the same way.
    pub fn is_like(&self, other: &Self) -> bool {
        (&self.base, &self.post_head, &self.proxy) == (&other.base, &other.post_head, &other.proxy)
    }

    /// Looks the host up, or its proxy, blocking. On failure the last addresses stay.
    pub fn resolve(&self) -> io::Result<()> {
        let look_up = |url: &Url| url.socket_addrs(|| None);
        let addresses = self.proxy.resolve(&self.base, self.is_private(), look_up)?;
        self.addresses.store(Arc::new(addresses));
        Ok(())
    }

    /// Whether the host is known to be on the operator's own network, by its name or its addresses.
    pub fn is_private(&self) -> bool {
        has_private_host(&self.base) || self.addresses.load().are_private()
    }

    /// Whether a new connection takes neither a handshake nor a long round trip.
    pub fn is_cheap_to_open(&self) -> bool {
        self.tls.is_none() && self.is_private()
    }

    /// A whole GET. `path` starts at the host's root, since a page may lie outside the base URL.
    pub fn get(&self, path: &str) -> Splice {
        let head = ["GET ", path, &self.common_head, "accept: */*\r\n\r\n"];
        let mut request = Splice::default();
        request.prepend(head.concat().into());
        request
    }

    /// A whole POST to `path` below the base URL.
    pub fn post(&self, path: &str, body: Splice) -> Splice {
        self.post_below(self.base_path(), path, b"", body)
    }

    /// A whole POST to `path` below the server's root.
    pub fn post_to_root(&self, path: &str, body: Splice) -> Splice {
        self.post_below(self.root_path(), path, b"", body)
    }

    /// The host and port that it connects to.
    pub fn server(&self) -> Option<(&str, u16)> {
        self.base.host_str().zip(self.base.port_or_known_default())
    }

    pub fn base_path(&self) -> &str {
        self.base.path().trim_end_matches('/')
    }

    /// The server's root is the base URL less any `/v1`.
    pub fn root_path(&self) -> &str {
        self.base_path().trim_end_matches("/v1")
    }

    /// A whole POST to `path` below `base`. Each of the further header `lines` ends in CRLF.
    pub fn post_below(&self, base: &str, path: &str, lines: &[u8], mut body: Splice) -> Splice {
        let mut digits = itoa::Buffer::new();
        let length = digits.format(body.size());
        let [base, path, headers, length] =
            [base, path, &self.post_head, length].map(str::as_bytes);
        let head = [
            b"POST ", base, path, headers, length, b"\r\n", lines, b"\r\n",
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
        let key = (http::header::AUTHORIZATION, "Bearer key".parse().unwrap());
        let endpoint = Endpoint::new(&base, Some(&HeaderMap::from_iter([key])), None)
            .unwrap()
            .with_post_headers(&[
                ("accept", "text/event-stream"),
                ("content-type", "application/json"),
            ]);
        let mut body = Splice::default();
        body.tail().extend(b"{}");
        let request = endpoint.post("/chat/completions", body).to_vec();
        assert_eq!(
            str::from_utf8(&request).unwrap(),
            "POST /v1/chat/completions HTTP/1.1\r\nhost: [::1]:8000\r\nuser-agent: keln\r\n\
             authorization: Bearer key\r\naccept: text/event-stream\r\n\
             content-type: application/json\r\ncontent-length: 2\r\n\r\n{}"
        );
        assert_eq!(
            str::from_utf8(&endpoint.get("/health").to_vec()).unwrap(),
            "GET /health HTTP/1.1\r\nhost: [::1]:8000\r\nuser-agent: keln\r\n\
             authorization: Bearer key\r\naccept: */*\r\n\r\n"
        );
    }
}
