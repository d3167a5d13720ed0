//! Asks DNS for all the addresses or services of a name, and tells an empty answer from a failure.
//!
//! The C library's resolver can do neither SRV nor a chosen server.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use hickory_resolver::config::{NameServerConfig, ResolverConfig, ResolverOpts};
use hickory_resolver::lookup::Lookup;
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::proto::rr::{Name, RData, Record, RecordType};
use hickory_resolver::{TokioResolver, system_conf};
use tokio::runtime::Builder;
use tokio::time::timeout;

const QUERY_WAIT_MAX: Duration = Duration::from_secs(2);
const LOOKUP_WAIT_MAX: Duration = Duration::from_secs(10);
/// IPv6 counts only where there is no IPv4, so that a host with both is found once.
const ADDRESS_TYPES: [RecordType; 2] = [RecordType::A, RecordType::AAAA];

/// The target of an SRV record.
pub struct ServiceTarget {
    pub host: String,
    pub address: SocketAddr,
}

/// It blocks, and caches nothing. With no `server`, `/etc/resolv.conf` names one.
pub fn addresses(name: &str, server: Option<SocketAddr>) -> io::Result<Vec<IpAddr>> {
    run(server, async |client| {
        let found = client.search(name, &ADDRESS_TYPES).await?;
        let records = found.iter().flat_map(Lookup::answers);
        Ok(records.filter_map(|it| it.data.ip_addr()).collect())
    })
}

/// Like [`addresses`], for SRV records. A target with no address is left out.
pub fn services(name: &str, server: Option<SocketAddr>) -> io::Result<Vec<ServiceTarget>> {
    run(server, async |client| {
        let Some(found) = client.search(name, &[RecordType::SRV]).await? else {
            return Ok(Vec::new());
        };
        let mut targets = Vec::new();
        for record in found.answers() {
            if let RData::SRV(service) = &record.data
                && !service.target.is_root()
                && let Some(address) = client.address(&service.target, found.additionals()).await?
            {
                let (host, address) = (service.target.to_ascii(), (address, service.port).into());
                targets.push(ServiceTarget { host, address });
            }
        }
        Ok(targets)
    })
}

fn run<T>(
    server: Option<SocketAddr>,
    ask: impl AsyncFnOnce(&DnsClient) -> io::Result<T>,
) -> io::Result<T> {
    let runtime = Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async { timeout(LOOKUP_WAIT_MAX, ask(&DnsClient::new(server)?)).await? })
}

struct DnsClient {
    resolver: TokioResolver,
    search_domains: Vec<Name>,
}

impl DnsClient {
    fn new(server: Option<SocketAddr>) -> io::Result<Self> {
        let (config, mut options) = match server {
            None => system_conf::read_system_conf().map_err(io::Error::other)?,
            Some(address) => {
                // Over UDP, Consul cuts a long answer and does not say so.
                let mut server = NameServerConfig::tcp(address.ip());
                (server.connections.iter_mut()).for_each(|it| it.port = address.port());
                let config = ResolverConfig::from_name_servers(vec![server]);
                (config, ResolverOpts::default())
            }
        };
        (options.timeout, options.attempts, options.edns0) = (QUERY_WAIT_MAX, 1, true);
        let search_domains = config.search.clone();
        let builder = TokioResolver::builder_with_config(config, TokioRuntimeProvider::default());
        let resolver = builder.with_options(options).build();
        Ok(Self {
            resolver: resolver.map_err(io::Error::other)?,
            search_domains,
        })
    }

    /// The library's own search goes on after a failure, which would then pass for an empty answer.
    async fn search(&self, typed: &str, types: &[RecordType]) -> io::Result<Option<Lookup>> {
        let name = Name::from_ascii(typed).map_err(io::Error::other)?;
        let mut domains = Vec::from_iter(self.search_domains.iter().filter(|_| !name.is_fqdn()));
        let (root, dots) = (Name::root(), typed.matches('.').count());
        match dots >= self.resolver.options().ndots {
            true => domains.insert(0, &root),
            false => domains.push(&root),
        }
        for domain in domains {
            let whole = name
                .clone()
                .append_domain(domain)
                .map_err(io::Error::other)?;
            if let Some(found) = self.records(&whole, types).await? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    /// The records of the first of the types that the name has.
    async fn records(&self, name: &Name, types: &[RecordType]) -> io::Result<Option<Lookup>> {
        for &kind in types {
            match self.resolver.lookup(name.clone(), kind).await {
                Ok(found) => return Ok(Some(found)),
                Err(error) if error.is_no_records_found() => {}
                Err(error) => return Err(io::Error::other(error)),
            }
        }
        Ok(None)
    }

    /// The lowest address is taken, since servers shuffle their answers.
    async fn address(&self, host: &Name, given: &[Record]) -> io::Result<Option<IpAddr>> {
        let given = given.iter().filter(|it| it.name == *host);
        if let Some(address) = given.filter_map(|it| it.data.ip_addr()).min() {
            return Ok(Some(address));
        }
        let found = self.records(host, &ADDRESS_TYPES).await?;
        let records = found.iter().flat_map(Lookup::answers);
        Ok(records.filter_map(|it| it.data.ip_addr()).min())
    }
}
