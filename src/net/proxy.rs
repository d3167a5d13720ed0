//! An HTTP proxy for outgoing connections: when it is used, and a tunnel through it.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use monoio::io::{AsyncReadRent, AsyncWriteRentExt};
use monoio::net::TcpStream;
use percent_encoding::percent_decode_str;
use url::Url;

use super::address::is_private;
use super::{HeadScanner, ResponseHead};

const READ_BYTES: usize = 1024;

/// It has no `Debug`, since its URL may hold a password.
#[derive(Clone, PartialEq)]
pub struct Proxy(Url);

/// When connections to a host go through a proxy.
#[derive(Clone, PartialEq)]
pub enum ProxyRule {
    Never,
    Always(Proxy),
    /// The host is looked up first, and is reached directly if it is on a private network.
    UnlessPrivate(Proxy),
}

/// Where connections to a host are opened.
#[derive(Default)]
pub(super) struct Addresses {
    pub list: Vec<SocketAddr>,
    /// If this is set, the addresses are the proxy's.
    pub proxy: Option<Proxy>,
}

#[derive(Debug, thiserror::Error)]
#[error("a proxy is an http:// URL, such as http://proxy.internal:3128")]
pub struct InvalidProxy;

/// Why no tunnel was opened.
#[derive(Debug, thiserror::Error)]
pub enum TunnelError {
    #[error("cannot connect to the proxy ({0})")]
    Unreachable(io::ErrorKind),
    #[error("the proxy answered HTTP {0}")]
    Refused(u16),
    #[error("the proxy's answer is not HTTP")]
    Malformed,
}

impl ProxyRule {
    /// The proxy for a URL, for a client that does its own look-ups. It may block.
    pub fn proxy_for(&self, target: &Url) -> Option<Proxy> {
        let look_up = |url: &Url| match self {
            Self::UnlessPrivate(_) if url == target => url.socket_addrs(|| None),
            _ => Ok(Vec::new()),
        };
        self.resolve(target, false, look_up).ok()?.proxy
    }

    pub(super) fn resolve(
        &self,
        target: &Url,
        was_private: bool,
        look_up: impl Fn(&Url) -> io::Result<Vec<SocketAddr>>,
    ) -> io::Result<Addresses> {
        let direct = || look_up(target).map(|list| Addresses { list, proxy: None });
        let proxy = match self {
            Self::Never => return direct(),
            Self::Always(proxy) => proxy,
            Self::UnlessPrivate(proxy) => match direct() {
                Ok(found) if found.are_private() => return Ok(found),
                // An engine of the operator's that has left the DNS must not have its prompts sent
                // to the proxy. But on many networks only the proxy can look up a provider.
                Err(error) if was_private || target.scheme() != "https" => return Err(error),
                _ => proxy,
            },
        };
        Ok(Addresses {
            list: look_up(&proxy.0)?,
            proxy: Some(proxy.clone()),
        })
    }
}

impl Addresses {
    /// Whether they are the host's own, and all on a private network.
    pub fn are_private(&self) -> bool {
        let is_host_found = self.proxy.is_none() && !self.list.is_empty();
        is_host_found && self.list.iter().all(|it| is_private(it.ip()))
    }
}

impl FromStr for Proxy {
    type Err = InvalidProxy;

    fn from_str(typed: &str) -> Result<Self, InvalidProxy> {
        let scheme = if typed.contains("://") { "" } else { "http://" };
        let url = Url::parse(&[scheme, typed.trim()].concat()).ok();
        let url = url.filter(|url| url.scheme() == "http");
        url.map(Self).ok_or(InvalidProxy)
    }
}

impl Proxy {
    /// The proxy that the standard variables name for a URL. `variable` reads one of them.
    pub fn from_variables(
        target: &Url,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Option<Self>, InvalidProxy> {
        let in_either_case = |name: &str| {
            let spellings = [name.to_owned(), name.to_uppercase()].into_iter();
            let mut values = spellings.filter_map(|name| variable(&name));
            values.find(|value| !value.trim().is_empty())
        };
        let exemptions = in_either_case("no_proxy").unwrap_or_default();
        if exemptions.split([',', ' ']).any(|it| exempts(it, target)) {
            return Ok(None);
        }
        let for_scheme = in_either_case(&format!("{}_proxy", target.scheme()));
        let typed = for_scheme.or_else(|| in_either_case("all_proxy"));
        typed.map(|typed| typed.parse()).transpose()
    }

    pub fn url(&self) -> &Url {
        &self.0
    }

    /// Connects to the proxy at `address`, and has it connect to the host of `target`.
    pub(super) async fn tunnel(&self, address: SocketAddr, target: &Url) -> io::Result<TcpStream> {
        let opening = async {
            let unreachable = |error: io::Error| TunnelError::Unreachable(error.kind());
            let connected = TcpStream::connect_addr(address).await;
            let mut stream = connected.map_err(unreachable)?;
            let (sent, _) = stream.write_all(self.request(target).into_bytes()).await;
            sent.map_err(unreachable)?;
            match read_head(&mut stream).await.map(|head| head.status) {
                Some(status) if status.is_success() => Ok(stream),
                Some(status) => Err(TunnelError::Refused(status.as_u16())),
                None => Err(TunnelError::Malformed),
            }
        };
        opening.await.map_err(io::Error::other)
    }

    fn request(&self, target: &Url) -> String {
        let host = target.host_str().unwrap_or_default();
        let port = target.port_or_known_default().unwrap_or_default();
        let mut head = format!("CONNECT {host}:{port} HTTP/1.1\r\nhost: {host}:{port}\r\n");
        let (user, password) = (self.0.username(), self.0.password().unwrap_or_default());
        if !user.is_empty() {
            let pair = Vec::from_iter(percent_decode_str(&format!("{user}:{password}")));
            let credentials = BASE64_STANDARD.encode(pair);
            head += &format!("proxy-authorization: Basic {credentials}\r\n");
        }
        head + "\r\n"
    }
}

/// Nothing follows the head, since the client speaks first in both TLS and HTTP.
async fn read_head(stream: &mut TcpStream) -> Option<ResponseHead> {
    let (mut scanner, mut received) = (HeadScanner::default(), Vec::new());
    loop {
        let (read, piece) = stream.read(Vec::with_capacity(READ_BYTES)).await;
        read.ok().filter(|&bytes| bytes > 0)?;
        received.extend(piece);
        if let Some((head, _)) = scanner.scan(&received).ok()? {
            return ResponseHead::parse(head).ok();
        }
    }
}

/// Whether an entry of `NO_PROXY` covers a URL. A name covers its subdomains, as it does for curl.
fn exempts(entry: &str, target: &Url) -> bool {
    let host = target
        .host_str()
        .unwrap_or_default()
        .trim_matches(['[', ']']);
    if let Some((network, bits)) = entry.split_once('/') {
        return is_in_network(host, network, bits) == Some(true);
    }
    let port = format!(":{}", target.port_or_known_default().unwrap_or_default());
    let name = entry.strip_suffix(&port).unwrap_or(entry);
    let name = name.trim_matches(['*', '.', '[', ']']).to_lowercase();
    let subdomain = host.strip_suffix(&name).filter(|_| !name.is_empty());
    entry == "*" || subdomain.is_some_and(|it| it.is_empty() || it.ends_with('.'))
}

fn is_in_network(address: &str, network: &str, prefix_bits: &str) -> Option<bool> {
    let common_bits = match (address.parse().ok()?, network.parse().ok()?) {
        (IpAddr::V4(one), IpAddr::V4(other)) => (one.to_bits() ^ other.to_bits()).leading_zeros(),
        (IpAddr::V6(one), IpAddr::V6(other)) => (one.to_bits() ^ other.to_bits()).leading_zeros(),
        _ => return None,
    };
    Some(common_bits >= prefix_bits.parse().ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The host of the proxy that is chosen.
    fn chosen(url: &str, variables: &[(&str, &str)]) -> Option<String> {
        let variable = |name: &str| {
            let (_, value) = variables.iter().find(|(known, _)| *known == name)?;
            Some(value.to_string())
        };
        let proxy = Proxy::from_variables(&url.parse().unwrap(), variable).unwrap();
        Some(proxy?.0.host_str()?.to_owned())
    }

    #[test]
    fn the_scheme_chooses_the_variable_in_either_case() {
        let variables = [
            ("https_proxy", ""),
            ("HTTPS_PROXY", "secure:3128"),
            ("all_proxy", "http://any"),
        ];
        assert_eq!(chosen("https://a.example", &variables).unwrap(), "secure");
        assert_eq!(chosen("http://a.example", &variables).unwrap(), "any");
        assert_eq!(chosen("http://a.example", &variables[..2]), None);
        assert!("socks5://proxy".parse::<Proxy>().is_err());
    }

    #[test]
    fn no_proxy_exempts_domains_ports_and_networks() {
        for (entries, host, is_exempt) in [
            ("*", "a.example", true),
            ("b.example, A.example", "api.a.example", true),
            (".a.example", "a.example", true),
            ("*.a.example", "api.a.example", true),
            ("a.example:443", "a.example", true),
            ("192.0.2.0/24", "192.0.2.7", true),
            ("2001:db8::1", "[2001:db8::1]", true),
            ("a.example:80", "a.example", false),
            ("a.example,", "nota.example", false),
            ("192.0.2.0/30", "192.0.2.7", false),
        ] {
            let variables = [("HTTPS_PROXY", "proxy"), ("NO_PROXY", entries)];
            let proxy = chosen(&format!("https://{host}"), &variables);
            assert_eq!(proxy.is_none(), is_exempt, "{entries} {host}");
        }
    }

    #[test]
    fn the_environments_proxy_is_not_used_for_a_name_on_a_private_network() {
        let rule = ProxyRule::UnlessPrivate("proxy".parse().unwrap());
        for (scheme, found, was_private, is_proxied) in [
            ("https", "192.0.2.1", true, Some(true)),
            ("http", "192.0.2.1", false, Some(true)),
            ("https", "10.0.0.1", false, Some(false)),
            ("https", "nothing", false, Some(true)),
            ("https", "nothing", true, None),
            ("http", "nothing", false, None),
        ] {
            let target = format!("{scheme}://engine.example").parse().unwrap();
            let addresses = rule.resolve(&target, was_private, |url| {
                let address = if *url == target { found } else { "10.0.0.9" };
                let address = address.parse().map_err(io::Error::other)?;
                Ok(vec![SocketAddr::new(address, 1)])
            });
            let seen = addresses
                .ok()
                .map(|it| (it.proxy.is_some(), it.are_private()));
            assert_eq!(seen, is_proxied.map(|it| (it, !it)), "{scheme} {found}");
        }
    }
}
