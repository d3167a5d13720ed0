//! Downloads from URLs that a client chose, which must not lead into the operator's network.

use std::io::Read;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::{Duration, Instant};

use ureq::unversioned::resolver::{DefaultResolver, ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{DefaultConnector, NextTimeout};
use url::Url;

use super::fetch;

const REDIRECTS_MAX: u32 = 4;
/// Room is asked for this much at a time.
const PIECE_BYTES: usize = 64 * 1024;

/// Its limits on size and time hold for all of its downloads together.
pub struct Downloader {
    agent: ureq::Agent,
    bytes: usize,
    bytes_max: usize,
    deadline: Instant,
}

/// Why a download failed. It leaves out the URL, which is part of a prompt.
#[derive(Debug, thiserror::Error)]
pub enum DownloadError {
    #[error("its URL is not a valid http or https URL")]
    BadUrl,
    /// Unknown and private names get one answer, so that a client cannot map the operator's DNS.
    #[error("its host has no public address")]
    NotPublic,
    #[error("its server answered with HTTP {0}")]
    Status(u16),
    #[error("it redirects more than {REDIRECTS_MAX} times")]
    Redirects,
    #[error("it took too long")]
    TooSlow,
    #[error("it is too large")]
    TooLarge,
    #[error("there is no memory for it")]
    NoRoom,
    #[error("the connection to its server failed")]
    Connection,
}

impl Downloader {
    /// A downloader that connects to public addresses only.
    pub fn public(bytes_max: usize, wait_max: Duration) -> Self {
        Self::new(is_public, bytes_max, wait_max)
    }

    pub(crate) fn new(permits: fn(IpAddr) -> bool, bytes_max: usize, wait_max: Duration) -> Self {
        let config = fetch::config().max_redirects(REDIRECTS_MAX).build();
        Self {
            agent: ureq::Agent::with_parts(config, DefaultConnector::new(), Guard { permits }),
            bytes: 0,
            bytes_max,
            deadline: Instant::now() + wait_max,
        }
    }

    /// Blocks. Before each read, `has_room` is told how much may have been downloaded after it.
    pub fn get(
        &mut self,
        url: &str,
        has_room: &mut dyn FnMut(usize) -> bool,
    ) -> Result<Vec<u8>, DownloadError> {
        let url = Url::parse(url).map_err(|_| DownloadError::BadUrl)?;
        if !matches!(url.scheme(), "http" | "https") {
            return Err(DownloadError::BadUrl);
        }
        let wait = self.deadline.checked_duration_since(Instant::now());
        let request = self.agent.get(url.as_str()).config();
        let request = request.timeout_global(Some(wait.ok_or(DownloadError::TooSlow)?));
        let mut body = request.build().call()?.into_body().into_reader();

        let mut file = Vec::new();
        while self.bytes <= self.bytes_max {
            if !has_room(self.bytes + PIECE_BYTES) {
                return Err(DownloadError::NoRoom);
            }
            let piece = body
                .by_ref()
                .take(PIECE_BYTES as u64)
                .read_to_end(&mut file);
            match piece.map_err(ureq::Error::from)? {
                0 => return Ok(file),
                bytes => self.bytes += bytes,
            }
        }
        Err(DownloadError::TooLarge)
    }
}

impl From<ureq::Error> for DownloadError {
    fn from(error: ureq::Error) -> Self {
        match error {
            ureq::Error::HostNotFound => Self::NotPublic,
            ureq::Error::StatusCode(status) => Self::Status(status),
            ureq::Error::TooManyRedirects => Self::Redirects,
            ureq::Error::Timeout(_) => Self::TooSlow,
            ureq::Error::BadUri(_) | ureq::Error::Http(_) => Self::BadUrl,
            _ => Self::Connection,
        }
    }
}

/// The client connects only to what its resolver returns, and asks anew after each redirect. So
/// the address that is checked is the address that is used.
#[derive(Debug)]
struct Guard {
    permits: fn(IpAddr) -> bool,
}

impl Resolver for Guard {
    fn resolve(
        &self,
        uri: &http::Uri,
        config: &ureq::config::Config,
        timeout: NextTimeout,
    ) -> Result<ResolvedSocketAddrs, ureq::Error> {
        match DefaultResolver::default().resolve(uri, config, timeout) {
            Ok(found) if found.iter().all(|address| (self.permits)(address.ip())) => Ok(found),
            Ok(_) | Err(ureq::Error::Io(_)) => Err(ureq::Error::HostNotFound),
            Err(error) => Err(error),
        }
    }
}

/// Whether an address belongs to the public internet.
fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => is_public_v4(address),
        IpAddr::V6(address) => is_public_v6(address),
    }
}

fn is_public_v4(address: Ipv4Addr) -> bool {
    let reserved = matches!(
        address.octets(),
        [0 | 224..=255, ..] // this network, multicast and future use
            | [100, 64..128, ..] // carrier-grade NAT
            | [168, 63, 129, 16] // Azure's host agent
            | [192, 0, 0, _] // protocol assignments
            | [192, 88, 99, _] // 6to4 relays
            | [198, 18 | 19, ..] // benchmarking
    );
    !(reserved
        || address.is_private()
        || address.is_loopback()
        || address.is_link_local()
        || address.is_documentation())
}

fn is_public_v6(address: Ipv6Addr) -> bool {
    match address.segments() {
        // NAT64 leads to the IPv4 address in the last 32 bits.
        [0x64, 0xff9b, 0, 0, 0, 0, ..] => {
            is_public_v4(Ipv4Addr::from_bits(address.to_bits() as u32))
        }
        // Protocol assignments (Teredo among them), documentation and 6to4.
        [0x2001, 0..0x200 | 0xdb8, ..] | [0x3fff, 0..0x1000, ..] | [0x2002, ..] => false,
        [0x2000..0x4000, ..] => true,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_public_addresses_pass_the_rule() {
        let public = "1.1.1.1 100.63.255.255 100.128.0.0 172.15.255.255 172.32.0.0 198.20.0.0 \
        223.255.255.255 2606:4700::1111 2001:4860::1 ::ffff:1.1.1.1 64:ff9b::1.1.1.1";
        let other = "0.0.0.0 0.1.2.3 10.0.0.1 100.64.0.0 100.127.255.255 127.0.0.1 127.9.9.9 \
        168.63.129.16 169.254.169.254 172.16.0.0 172.31.255.255 192.0.0.192 192.0.2.1 192.168.1.1 \
        198.18.0.1 198.51.100.1 203.0.113.1 224.0.0.1 255.255.255.255 :: ::1 ::127.0.0.1 \
        ::ffff:10.0.0.1 64:ff9b::10.0.0.1 64:ff9b:1::1 2001::1 2001:db8::1 2002:a00:1:: 3fff::1 \
        fc00::1 fd00:ec2::254 fe80::1 fec0::1 ff02::1";
        for (addresses, expected) in [(public, true), (other, false)] {
            for address in addresses.split_whitespace() {
                assert_eq!(is_public(address.parse().unwrap()), expected, "{address}");
            }
        }
    }
}
