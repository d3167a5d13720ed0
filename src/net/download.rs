//! Downloads from URLs that a client chose, which must not lead into the operator's network.

use std::io::Read;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use ureq::unversioned::resolver::{DefaultResolver, ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{DefaultConnector, NextTimeout};
use url::Url;

use super::address::is_public;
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
