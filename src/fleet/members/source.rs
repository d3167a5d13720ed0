//! One reading of a source of members.

use std::io;
use std::net::SocketAddr;

use crate::config::{BaseUrl, Discovery, MemberSource, read_urls};
use crate::net::dns;

const MEMBERS_MAX: usize = 512;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Member {
    pub url: BaseUrl,
    /// The URL with the host's name, if `url` has an address that was found for it.
    pub named_url: Option<BaseUrl>,
}

impl Member {
    pub fn at(url: BaseUrl) -> Self {
        let named_url = None;
        Self { url, named_url }
    }

    fn found(template: &BaseUrl, host: &str, address: SocketAddr) -> Option<Self> {
        Some(Self {
            url: template.on_host(&address.ip().to_string(), address.port())?,
            named_url: Some(template.on_host(host, address.port())?),
        })
    }
}

/// It blocks. The error is for the operator.
pub fn read(source: &MemberSource) -> Result<Vec<Member>, String> {
    let members = match source {
        MemberSource::File(path) => read_urls(path)?.into_iter().map(Member::at).collect(),
        MemberSource::Dns {
            url,
            records,
            server,
        } => look_up(url, *records, *server).map_err(|error| error.to_string())?,
    };
    match members.len() {
        ..=MEMBERS_MAX => Ok(members),
        count => Err(format!(
            "it lists {count} members, and {MEMBERS_MAX} is the most"
        )),
    }
}

fn look_up(
    url: &BaseUrl,
    records: Discovery,
    server: Option<SocketAddr>,
) -> io::Result<Vec<Member>> {
    let name = url.url().domain().unwrap_or_default();
    let mut members: Vec<_> = match records {
        Discovery::Addresses => {
            let port = url.url().port_or_known_default().unwrap_or_default();
            let found = dns::addresses(name, server)?.into_iter();
            found
                .filter_map(|ip| Member::found(url, name, (ip, port).into()))
                .collect()
        }
        Discovery::Services => {
            let found = dns::services(name, server)?.into_iter();
            found
                .filter_map(|it| Member::found(url, &it.host, it.address))
                .collect()
        }
    };
    members.sort_by(|one, other| one.url.as_str().cmp(other.url.as_str()));
    Ok(members)
}
