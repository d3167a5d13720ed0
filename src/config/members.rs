//! Where a route is: at one URL, or at each of the members that some source lists.

use std::fmt;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::read_text;
use super::values::{BaseUrl, FilePath};

const FILE_BYTES_MAX: u64 = 1 << 20;
const DNS_PORT: u16 = 53;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum MemberSource {
    File(PathBuf),
    Dns {
        /// Its host is the name to look up.
        url: BaseUrl,
        records: Discovery,
        server: Option<SocketAddr>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
pub enum Discovery {
    #[serde(rename = "dns")]
    Addresses,
    #[serde(rename = "srv")]
    Services,
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
pub(super) struct DnsServerAddress(SocketAddr);

impl TryFrom<String> for DnsServerAddress {
    type Error = &'static str;

    fn try_from(typed: String) -> Result<Self, Self::Error> {
        let typed = typed.trim();
        let with_usual_port = |_| typed.parse().map(|ip| SocketAddr::new(ip, DNS_PORT));
        let address = typed.parse().or_else(with_usual_port).map(Self);
        address.or(Err(
            "write the server's IP address, such as 10.0.0.2 or 127.0.0.1:8600",
        ))
    }
}

impl fmt::Display for MemberSource {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(formatter),
            Self::Dns { url, .. } => url.url().domain().unwrap_or_default().fmt(formatter),
        }
    }
}

#[derive(Clone)]
pub(super) enum RoutePlace {
    Url(BaseUrl),
    Members(MemberSource),
}

impl RoutePlace {
    pub fn new(
        url: Option<BaseUrl>,
        urls_file: Option<FilePath>,
        discover: Option<Discovery>,
        dns_server: Option<DnsServerAddress>,
        folder: &Path,
    ) -> Result<Self, &'static str> {
        let server = dns_server.map(|it| it.0);
        match (url, urls_file, discover) {
            (None, None, _) => Err("this route needs a `url`, or else a `urls_file`"),
            (Some(_), Some(_), _) => Err("this route has both `url` and `urls_file`; remove one"),
            (.., None) if server.is_some() => Err("`dns_server` needs `discover`; add it"),
            (Some(url), None, None) => Ok(Self::Url(url)),
            (None, Some(file), None) => Ok(Self::Members(MemberSource::File(file.within(folder)))),
            (Some(url), None, Some(records)) if url.url().domain().is_some() => {
                Ok(Self::Members(MemberSource::Dns {
                    url,
                    records,
                    server,
                }))
            }
            (.., Some(_)) => Err("`discover` needs a `url` with a host name to look up"),
        }
    }
}

/// Reads a `urls_file`. An error does not quote its line, since a URL may hold a key.
pub fn read_urls(path: &Path) -> Result<Vec<BaseUrl>, String> {
    parse_urls(&read_text(path, FILE_BYTES_MAX).map_err(|error| error.to_string())?)
}

fn parse_urls(text: &str) -> Result<Vec<BaseUrl>, String> {
    let text = text.replace("\r\n", "\n");
    let lines = (1..).zip(text.split(['\n', '\r']));
    let urls = lines.filter_map(|(number, line)| {
        let typed = line.split('#').next().unwrap_or_default().trim();
        // The URL parser would take a second column for a part of the path.
        let url = match typed.contains(|it: char| it.is_whitespace() || ",;\"".contains(it)) {
            true => Err("write one URL on each line, with no quotes".into()),
            false => typed.parse(),
        };
        (!typed.is_empty()).then(|| url.map_err(|error| format!("line {number}: {error}")))
    });
    urls.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_of_urls_is_read_as_people_write_it() {
        for text in [
            "http://a:1/v1\nhttp://b:2/v1\n",
            "# nodes\r\n\r\n  a:1  # job 7\r\nHTTP://B:2/V1/",
            "a:1\t\rb:2\r",
        ] {
            let urls = parse_urls(text).unwrap();
            let urls = Vec::from_iter(urls.iter().map(BaseUrl::as_str));
            assert_eq!(urls, ["http://a:1/v1", "http://b:2/v1"], "{text:?}");
        }
    }

    #[test]
    fn a_bad_line_is_named_and_not_quoted() {
        for line in [
            "secret",
            "http://b:2/secret c:3",
            "http://b:2/secret,",
            "ftp://secret",
        ] {
            let error = parse_urls(&format!("a:1\r\n{line}\r\n")).unwrap_err();
            assert!(
                error.starts_with("line 2: ") && !error.contains("secret"),
                "{error}"
            );
        }
    }
}
