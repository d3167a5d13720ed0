//! The servers that a connection string names, and the search for the primary among them.

use std::env;
use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::blocking::BlockingClient;
use super::driver::LOCK_WAIT_MAX;
use crate::net::tls;
use crate::store::connection_string::{self, ConnectionOptions};
use crate::store::{Result, StoreError};

/// How long the server may be silent, and how long a frozen gateway can keep the others waiting.
pub const SILENCE_MAX: Duration = Duration::from_secs(5);
pub const ANSWER_WAIT_MAX: Duration = Duration::from_secs(15);
/// Where Linux distributions put the server's socket.
const SOCKET_FOLDER: &str = "/var/run/postgresql";
/// These fill in a string that names no server.
const VARIABLES: [(&str, &str); 4] = [
    ("host", "PGHOST"),
    ("port", "PGPORT"),
    ("user", "PGUSER"),
    ("dbname", "PGDATABASE"),
];

pub struct PostgresServers {
    /// Each server has its own, so that one which hangs does not use up the time of the others.
    configs: Vec<Config>,
    tls: MakeRustlsConnect,
}

impl PostgresServers {
    pub fn parse(text: &str) -> Result<Self> {
        let servers = Self::configure(with_defaults(connection_string::parse(text)?));
        servers.map_err(|error| StoreError::Invalid(format!("{error:#}")))
    }

    /// Connects to the primary. If there is none, a standby still serves commands that only read.
    pub fn connect(&self) -> Result<BlockingClient> {
        let (mut standby, mut failure) = (None, None);
        for config in &self.configs {
            match self.open(config) {
                Ok((client, true)) => return Ok(client),
                Ok((client, false)) => {
                    // The host's name may have other addresses.
                    let mut config = config.clone();
                    config.target_session_attrs(TargetSessionAttrs::ReadWrite);
                    if let Ok((primary, true)) = self.open(&config) {
                        return Ok(primary);
                    }
                    standby = Some(client);
                }
                Err(error) => failure = Some(error),
            }
        }
        standby.ok_or_else(|| failure.expect("there is at least one server"))
    }

    /// Also returns whether the server takes writes.
    fn open(&self, config: &Config) -> Result<(BlockingClient, bool)> {
        let wait_max = match self.configs.len() {
            1 => ANSWER_WAIT_MAX,
            _ => SILENCE_MAX,
        };
        let client = BlockingClient::open(config, &self.tls, wait_max)?;
        let settings = format!(
            "SET synchronous_commit = on; SET lock_timeout = {};
             SET idle_in_transaction_session_timeout = {}",
            LOCK_WAIT_MAX.as_millis(),
            SILENCE_MAX.as_millis()
        );
        let is_writable = client.call(wait_max, async |it| {
            it.batch_execute(&settings).await?;
            let row = it.query_one("SHOW transaction_read_only", &[]).await?;
            Ok(row.try_get::<_, &str>(0)? == "off")
        })?;
        Ok((client, is_writable))
    }

    /// TLS is always verified. It is on unless the options turn it off or the servers are local.
    fn configure(mut options: ConnectionOptions) -> anyhow::Result<Self> {
        let is_direct = options
            .get("sslnegotiation")
            .is_some_and(|it| it == "direct");
        let [mode, roots, cert, key] =
            ["sslmode", "sslrootcert", "sslcert", "sslkey"].map(|key| options.remove(key));
        let mut configs = server_configs(options)?;
        let is_encrypted = match mode.map(|mode| mode.to_lowercase()).as_deref() {
            Some("disable") => false,
            Some("require" | "verify-ca" | "verify-full") => true,
            None | Some("allow" | "prefer") => {
                roots.is_some() || cert.is_some() || !configs.iter().all(is_local)
            }
            Some(_) => bail!("sslmode must be verify-full or disable"),
        };
        for config in &mut configs {
            // PostgreSQL has no TLS on a Unix socket.
            let is_socket = matches!(config.get_hosts(), [Host::Unix(_)]);
            config
                .ssl_mode(match is_encrypted && !is_socket {
                    true => SslMode::Require,
                    false => SslMode::Disable,
                })
                .application_name("keln")
                .connect_timeout(SILENCE_MAX)
                .tcp_user_timeout(SILENCE_MAX)
                .keepalives_idle(SILENCE_MAX)
                .keepalives_interval(SILENCE_MAX);
        }
        let mut trusted = RootCertStore::empty();
        if is_encrypted {
            let file = roots.as_deref().filter(|&path| path != "system");
            trusted.add_parsable_certificates(tls::roots(file.map(Path::new))?);
        }
        let mut tls = tls_config(trusted, cert.filter(|_| is_encrypted), key)?;
        if is_direct {
            tls.alpn_protocols = vec![b"postgresql".into()];
        }
        let tls = MakeRustlsConnect::new(tls);
        Ok(Self { configs, tls })
    }
}

fn with_defaults(mut options: ConnectionOptions) -> ConnectionOptions {
    let has_server = options.contains_key("host") || options.contains_key("hostaddr");
    let variables = VARIABLES.iter().filter(|_| !has_server);
    for &(key, variable) in variables.chain(&[("password", "PGPASSWORD")]) {
        if let Ok(value) = env::var(variable) {
            options.entry(key.into()).or_insert(value);
        }
    }
    options
}

fn server_configs(mut options: ConnectionOptions) -> anyhow::Result<Vec<Config>> {
    // keln always looks for the primary, and has no GSSAPI.
    options.remove("target_session_attrs");
    options.retain(|key, mode| key != "gssencmode" || mode == "require");
    let lists = ["host", "hostaddr", "port"].map(|key| options.remove(key).unwrap_or_default());
    let [hosts, addresses, ports] = lists.each_ref().map(|it| Vec::from_iter(it.split(',')));
    let count = hosts.len().max(addresses.len());
    ensure!(
        ports.len() == 1 || ports.len() == count,
        "give one port, or one for each host"
    );
    let config_of = |index: usize| {
        let address = addresses.get(index).copied().unwrap_or_default();
        let port = ports.get(index).unwrap_or(&ports[0]);
        let host = match hosts.get(index).map_or("", |host| host.trim()) {
            "" if address.is_empty() => SOCKET_FOLDER,
            host => host,
        };
        let server = [("host", host), ("hostaddr", address), ("port", port)];
        let shared = options.iter().map(|(key, value)| (&**key, &**value));
        let pairs = shared.chain(server).filter(|(_, value)| !value.is_empty());
        let escape = |value: &str| value.replace('\\', r"\\").replace('\'', r"\'");
        let pairs = pairs.map(|(key, value)| format!("{key}='{}' ", escape(value)));
        Ok(pairs.collect::<String>().parse()?)
    };
    (0..count).map(config_of).collect()
}

/// The certificate's file may hold its key too.
fn tls_config(
    trusted: RootCertStore,
    cert: Option<String>,
    key: Option<String>,
) -> anyhow::Result<ClientConfig> {
    let builder = ClientConfig::builder_with_provider(tls::crypto_provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(trusted);
    let Some(cert) = cert else {
        return Ok(builder.with_no_client_auth());
    };
    let chain = tls::roots(Some(Path::new(&cert)))?;
    let key = key.unwrap_or(cert);
    let key = PrivateKeyDer::from_pem_file(&key).with_context(|| {
        format!("cannot read a private key from {key}; set sslkey to an unencrypted PEM file")
    })?;
    let config = builder.with_client_auth_cert(chain, key);
    config.context("sslcert and sslkey cannot be used together")
}

fn is_local(config: &Config) -> bool {
    let is_local_host = |host: &Host| match host {
        Host::Unix(_) => true,
        Host::Tcp(name) => {
            name.eq_ignore_ascii_case("localhost")
                || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
        }
    };
    config.get_hosts().iter().all(is_local_host)
        && config.get_hostaddrs().iter().all(IpAddr::is_loopback)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tls_is_required_unless_the_server_is_local_or_the_url_says_so() {
        for (url, mode) in [
            ("postgres://db.example/keln", SslMode::Require),
            ("postgres://db.example/k?sslmode=prefer", SslMode::Require),
            ("postgres://db.example/k?sslmode=disable", SslMode::Disable),
            ("postgres://localhost/keln", SslMode::Disable),
            ("postgres://u@/keln?host=/run/postgresql", SslMode::Disable),
            ("postgres://[::1]/k?sslmode=verify-full", SslMode::Require),
            (
                "postgres://localhost/k?sslrootcert=system",
                SslMode::Require,
            ),
        ] {
            let servers = PostgresServers::parse(url).unwrap();
            assert_eq!(servers.configs[0].get_ssl_mode(), mode, "{url}");
        }
        assert!(PostgresServers::parse("postgres://localhost/keln?sslmode=on").is_err());
    }
}
