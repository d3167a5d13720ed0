//! Fetches a request's remote images, so that no engine opens a client's URL.

use std::io::Read;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use ureq::unversioned::resolver::{DefaultResolver, ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{DefaultConnector, NextTimeout};
use url::Url;

use crate::canonical::{Error, Image, Part, Request};
use crate::json::Text;
use crate::net::fetch;

const IMAGES_MAX: usize = 16;
/// For all of a request's remote images together, as is the wait.
const DOWNLOAD_BYTES_MAX: usize = 20 << 20;
const DOWNLOAD_WAIT_MAX: Duration = Duration::from_secs(20);
const REDIRECTS_MAX: u32 = 4;

/// Replaces every remote image with a `data:` URL. Blocks.
pub fn inline_all(request: &mut Request) -> Result<(), Error> {
    Downloader::new(is_public, DOWNLOAD_BYTES_MAX, DOWNLOAD_WAIT_MAX).inline_all(request)
}

struct Downloader {
    agent: ureq::Agent,
    bytes_left: usize,
    deadline: Instant,
}

impl Downloader {
    fn new(permits: fn(IpAddr) -> bool, bytes_max: usize, wait_max: Duration) -> Self {
        let config = fetch::config().max_redirects(REDIRECTS_MAX).build();
        Self {
            agent: ureq::Agent::with_parts(config, DefaultConnector::new(), Guard { permits }),
            bytes_left: bytes_max,
            deadline: Instant::now() + wait_max,
        }
    }

    fn inline_all(mut self, request: &mut Request) -> Result<(), Error> {
        let remote = request
            .images()
            .filter(|image| matches!(image, Image::Remote { .. }));
        if remote.count() > IMAGES_MAX {
            let message = format!(
                "A request can link to at most {IMAGES_MAX} images. Send the others as data: URLs."
            );
            return Err(Error::invalid("image_url", message));
        }
        let parts = request
            .messages
            .iter_mut()
            .flat_map(|message| &mut message.content);
        let images = parts.filter(|part| matches!(part, Part::Image(_)));
        for (number, part) in (1..).zip(images) {
            if let Part::Image(Image::Remote { url, detail }) = part {
                let url = self.download(&url.decode()).map_err(|why| {
                    let message = format!(
                        "Image {number} could not be fetched: {why}. You can send it as a data: URL instead."
                    );
                    Error::invalid("image_url", message)
                })?;
                let detail = detail.take();
                *part = Part::Image(Image::Inline { url, detail });
            }
        }
        Ok(())
    }

    fn download(&mut self, url: &str) -> Result<Text, Failure> {
        let url = Url::parse(url).map_err(|_| Failure::BadUrl)?;
        if !matches!(url.scheme(), "http" | "https") {
            return Err(Failure::BadUrl);
        }
        let wait = self.deadline.checked_duration_since(Instant::now());
        let request = self.agent.get(url.as_str()).config();
        let request = request.timeout_global(Some(wait.ok_or(Failure::TooSlow)?));
        let body = request.build().call()?.into_body();

        let mut image = Vec::new();
        let mut reader = body.into_reader().take(self.bytes_left as u64 + 1);
        reader.read_to_end(&mut image).map_err(ureq::Error::from)?;
        self.bytes_left = self
            .bytes_left
            .checked_sub(image.len())
            .ok_or(Failure::TooLarge)?;

        let mut data_url = format!(
            "data:{};base64,",
            media_type(&image).ok_or(Failure::NotAnImage)?
        );
        BASE64.encode_string(&image, &mut data_url);
        Ok(Text::encode(&data_url))
    }
}

/// Why a download failed, without its URL: that is part of the prompt.
#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("its URL is not a valid http or https URL")]
    BadUrl,
    /// One answer for unknown and private names, so that a client cannot map the operator's DNS.
    #[error("its host has no public address")]
    NotPublic,
    #[error("its server answered with HTTP {0}")]
    Status(u16),
    #[error("it redirects more than {REDIRECTS_MAX} times")]
    Redirects,
    #[error("the request's images took more than {} seconds", DOWNLOAD_WAIT_MAX.as_secs())]
    TooSlow,
    #[error("the request's images exceed {} MiB", DOWNLOAD_BYTES_MAX >> 20)]
    TooLarge,
    #[error("it is not a PNG, JPEG, GIF or WebP file")]
    NotAnImage,
    #[error("the connection to its server failed")]
    Connection,
}

impl From<ureq::Error> for Failure {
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

/// Goes by the bytes, since servers often label images wrongly.
fn media_type(image: &[u8]) -> Option<&'static str> {
    match image {
        [0x89, b'P', b'N', b'G', ..] => Some("image/png"),
        [0xff, 0xd8, 0xff, ..] => Some("image/jpeg"),
        [b'G', b'I', b'F', b'8', ..] => Some("image/gif"),
        [
            b'R',
            b'I',
            b'F',
            b'F',
            _,
            _,
            _,
            _,
            b'W',
            b'E',
            b'B',
            b'P',
            ..,
        ] => Some("image/webp"),
        _ => None,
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
mod tests;
