//! The top level of the file, as written.

use std::net::Ipv4Addr;
use std::num::NonZeroUsize;
use std::path::Path;
use std::time::Duration;

use serde::Deserialize;
use toml::Spanned;
use tracing::Level;

use super::alerts::{AlertsTable, WebhookConfig};
use super::family;
use super::model::{self, ModelTable};
use super::problem::ConfigProblem;
use super::telemetry::{TelemetryConfig, TelemetryTable};
use super::values::{Address, AnyCase, Count, FilePath, Size, Usd, WebUrl};
use super::{
    Config, DatabaseSource, LogFormat, ProcessConfig, SearchBackend, SearchConfig, Secret,
    StopTimes, Tls,
};
use crate::canonical::Money;
use crate::engine::Family;
use crate::shard::ServerLimits;
use crate::store::Database;
use crate::verify;

const PORT_DEFAULT: u16 = 8080;
const ADMIN_PORT_DEFAULT: u16 = 8081;
const CLOSE_DELAY_SECONDS_DEFAULT: u32 = 5;
const DRAIN_SECONDS_DEFAULT: u32 = 300;
/// Ten dollars a thousand.
const SEARCH_PRICE_DEFAULT: Money = Money(10_000_000_000);
const SHARDS_MAX: u32 = 1024;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ConfigFile {
    listen: Option<Address>,
    admin_listen: Option<Spanned<Address>>,
    shards: Option<Spanned<Count>>,
    database: Option<Spanned<String>>,
    database_url_env: Option<Spanned<String>>,
    database_url_file: Option<FilePath>,
    journal_dir: Option<FilePath>,
    cache_dir: Option<FilePath>,
    log_level: Option<Spanned<String>>,
    log_format: Option<AnyCase<LogFormat>>,
    close_delay_seconds: Option<u32>,
    drain_seconds: Option<u32>,
    limits: Option<Spanned<LimitsTable>>,
    tls: Option<TlsTable>,
    search: Option<Spanned<SearchTable>>,
    verify: Option<VerifyTable>,
    #[serde(default)]
    telemetry: TelemetryTable,
    alerts: Option<Spanned<AlertsTable>>,
    #[serde(default)]
    families: Vec<Spanned<Family>>,
    #[serde(default)]
    models: Vec<ModelTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [limits] table")]
struct LimitsTable {
    connections: Option<Count>,
    body_bytes: Option<Size>,
    body_memory_bytes: Option<Size>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [tls] table")]
struct TlsTable {
    cert: FilePath,
    key: FilePath,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [search] table")]
struct SearchTable {
    backend: AnyCase<BackendName>,
    url: Option<WebUrl>,
    api_key_env: Option<Spanned<String>>,
    api_key_file: Option<FilePath>,
    price: Option<Usd>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [verify] table")]
struct VerifyTable {
    interval_seconds: Option<Count>,
    tokens_per_hour: Option<u32>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum BackendName {
    Searxng,
    Brave,
}

pub fn parse(text: &str, path: Option<&Path>) -> Result<Config, ConfigProblem> {
    let document = toml::Deserializer::parse(text).map_err(|e| ConfigProblem::syntax(&e, text))?;
    let file = ConfigFile::deserialize(document).map_err(|error| ConfigProblem::content(&error))?;
    let folder = path.and_then(Path::parent).unwrap_or(Path::new(""));

    let loopback = |port| Address((Ipv4Addr::LOCALHOST, port).into());
    let Address(listen) = file.listen.unwrap_or(loopback(PORT_DEFAULT));
    let Address(admin_listen) = match file.admin_listen {
        Some(admin) if admin.get_ref().0 == listen && listen.port() != 0 => {
            let message = "`admin_listen` is the same as `listen`; give it another port";
            return Err(ConfigProblem::at(&admin, message));
        }
        Some(admin) => admin.into_inner(),
        None => loopback(ADMIN_PORT_DEFAULT),
    };
    let (variable, secret_file) = (file.database_url_env, file.database_url_file);
    let database_url = Secret::from_keys("database_url", variable, secret_file, folder)?;
    let process = ProcessConfig {
        listen,
        admin_listen,
        shards: file.shards.map(shards).transpose()?,
        database: database(file.database, database_url, folder)?,
        journal_dir: file.journal_dir.map(|path| path.within(folder)),
        log_level: file.log_level.map_or(Ok(Level::INFO), log_level)?,
        log_format: file.log_format.map(|name| name.0).unwrap_or_default(),
        limits: file.limits.map_or(Ok(ServerLimits::default()), limits)?,
        telemetry: TelemetryConfig::new(file.telemetry, folder)?,
        webhook: (file.alerts).map_or(Ok(None), |table| WebhookConfig::new(table, folder))?,
    };
    let cache_dir = file.cache_dir.unwrap_or(FilePath("keln-cache".into()));
    let families = family::check_all(file.families)?;
    let seconds =
        |typed: Option<u32>, default| Duration::from_secs(typed.unwrap_or(default).into());
    Ok(Config {
        path: path.map(Path::to_owned),
        process,
        stop_times: StopTimes {
            close_delay: seconds(file.close_delay_seconds, CLOSE_DELAY_SECONDS_DEFAULT),
            drain: seconds(file.drain_seconds, DRAIN_SECONDS_DEFAULT),
        },
        cache_dir: cache_dir.within(folder),
        tls: file.tls.map(|tls| Tls {
            cert: tls.cert.within(folder),
            key: tls.key.within(folder),
        }),
        search: file.search.map(|table| search(table, folder)).transpose()?,
        verify: file.verify.map(verify).unwrap_or_default(),
        models: model::check_all(file.models, &families, folder)?,
        families,
    })
}

fn shards(count: Spanned<Count>) -> Result<NonZeroUsize, ConfigProblem> {
    NonZeroUsize::new(count.get_ref().0 as usize)
        .filter(|_| count.get_ref().0 <= SHARDS_MAX)
        .ok_or_else(|| ConfigProblem::at(&count, format!("`shards` can be {SHARDS_MAX} at most")))
}

fn database(
    typed: Option<Spanned<String>>,
    secret_url: Option<Secret>,
    folder: &Path,
) -> Result<DatabaseSource, ConfigProblem> {
    let Some(typed) = typed else {
        let default = DatabaseSource::Written(Database::parse("keln.db", folder));
        return Ok(secret_url.map_or(default, DatabaseSource::Secret));
    };
    if secret_url.is_some() {
        let message = "remove `database`, since its URL is also given as a secret";
        return Err(ConfigProblem::at(&typed, message));
    }
    let text = typed.get_ref().trim();
    if Database::is_mistyped(text) {
        let message =
            "`database` is the path of a SQLite file, such as \"keln.db\", or a postgres:// URL";
        return Err(ConfigProblem::at(&typed, message));
    }
    Ok(DatabaseSource::Written(
        match Database::parse(text, folder) {
            Database::Sqlite(_) => Database::Sqlite(FilePath(text.into()).within(folder)),
            postgres => postgres,
        },
    ))
}

fn log_level(typed: Spanned<String>) -> Result<Level, ConfigProblem> {
    let advice = "`log_level` is one of error, warn, info, debug and trace";
    let level = typed.get_ref().trim().parse();
    level.map_err(|_| ConfigProblem::at(&typed, advice))
}

fn limits(table: Spanned<LimitsTable>) -> Result<ServerLimits, ConfigProblem> {
    let (typed, default) = (table.get_ref(), ServerLimits::default());
    let bytes = |size: Option<Size>| size.map(|Size(bytes)| bytes);
    let memory = bytes(typed.body_memory_bytes).unwrap_or(default.body_memory_bytes_max);
    // A chunked body needs twice its size, and one workspace gets three quarters of the memory.
    let body_max = memory / 3;
    let body = bytes(typed.body_bytes).unwrap_or(default.body_bytes_max.min(body_max));
    if body > body_max {
        let message =
            "`body_bytes` may be a third of the memory at most; raise `body_memory_bytes`";
        return Err(ConfigProblem::at(&table, message));
    }
    let connections = typed.connections.map(|Count(count)| count as usize);
    Ok(ServerLimits {
        connections_max: connections.unwrap_or(default.connections_max),
        body_bytes_max: body,
        body_memory_bytes_max: memory,
    })
}

fn verify(table: VerifyTable) -> verify::VerifySettings {
    let default = verify::VerifySettings::default();
    let seconds = |Count(seconds)| Duration::from_secs(seconds.into());
    verify::VerifySettings {
        interval: table.interval_seconds.map_or(default.interval, seconds),
        tokens_per_hour: table.tokens_per_hour.unwrap_or(default.tokens_per_hour),
    }
}

fn search(table: Spanned<SearchTable>, folder: &Path) -> Result<SearchConfig, ConfigProblem> {
    let (span, table) = (table.span(), table.into_inner());
    let api_key = Secret::from_keys("api_key", table.api_key_env, table.api_key_file, folder)?;
    let url = table.url.map(|WebUrl(url)| url);
    let backend = match (table.backend.0, url, api_key) {
        (BackendName::Searxng, Some(url), None) => Ok(SearchBackend::Searxng { url }),
        (BackendName::Searxng, None, _) => Err("SearXNG needs `url`; add it"),
        (BackendName::Searxng, _, Some(_)) => Err("SearXNG takes no API key; remove it"),
        (BackendName::Brave, url, Some(api_key)) => Ok(SearchBackend::Brave { url, api_key }),
        (BackendName::Brave, _, None) => Err("Brave needs `api_key_env` or `api_key_file`"),
    };
    Ok(SearchConfig {
        backend: backend.map_err(|message| ConfigProblem::within(span, message))?,
        price: table.price.map_or(SEARCH_PRICE_DEFAULT, |price| price.0),
    })
}
