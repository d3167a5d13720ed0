//! `keln.toml`, read into checked settings. `docs/configuration.md` describes every key.

mod access;
mod alerts;
mod family;
mod file;
mod members;
mod model;
mod problem;
mod request_fields;
mod secret;
mod telemetry;
#[cfg(test)]
mod tests;
mod values;

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, Result, anyhow, bail};
use tracing::Level;
use url::Url;

pub use access::{ProxySetting, TextOrSecret};
pub use alerts::Webhook;
pub use members::{Discovery, MemberSource, read_urls};
pub use model::{ModelConfig, RouteConfig, RouteTemplate, VerdictOverride};
pub use secret::Secret;
pub use telemetry::TelemetryConfig;
pub use values::{Address, BaseUrl, ability_names};

use crate::canonical::Money;
use crate::engine::Family;
use crate::shard::ServerLimits;
use crate::store::Database;
use crate::verify;
use alerts::WebhookConfig;

#[derive(Clone)]
pub struct Config {
    /// `None` when there is no file and the defaults apply.
    pub path: Option<PathBuf>,
    pub process: ProcessConfig,
    pub stop_times: StopTimes,
    /// Where downloaded tokenizers are kept.
    pub cache_dir: PathBuf,
    pub tls: Option<Tls>,
    pub search: Option<SearchConfig>,
    pub verify: verify::VerifySettings,
    /// The operator's own model families.
    pub families: Vec<Family>,
    pub models: Vec<ModelConfig>,
}

/// Both times count from `SIGTERM`.
#[derive(Clone, Copy)]
pub struct StopTimes {
    /// How long the public port stays open.
    pub close_delay: Duration,
    /// How long streams may go on.
    pub drain: Duration,
}

/// The settings that hold for the life of a process: a reload leaves them as they are.
#[derive(Clone, PartialEq)]
pub struct ProcessConfig {
    pub listen: SocketAddr,
    pub admin_listen: SocketAddr,
    pub shards: Option<NonZeroUsize>,
    database: DatabaseSource,
    pub journal_dir: Option<PathBuf>,
    pub log_level: Level,
    pub log_format: LogFormat,
    pub limits: ServerLimits,
    pub telemetry: TelemetryConfig,
    webhook: Option<WebhookConfig>,
}

#[derive(Clone, PartialEq)]
enum DatabaseSource {
    Written(Database),
    /// A PostgreSQL connection string.
    Secret(Secret),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Tls {
    pub cert: PathBuf,
    pub key: PathBuf,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SearchConfig {
    pub backend: SearchBackend,
    /// The price of a thousand searches.
    pub price: Money,
}

#[derive(Clone, Debug, PartialEq)]
pub enum SearchBackend {
    Searxng { url: Url },
    Brave { url: Option<Url>, api_key: Secret },
}

impl Config {
    pub const DEFAULT_PATH: &str = "keln.toml";
    const FILE_BYTES_MAX: u64 = 16 << 20;

    /// Reads the named file; with none named, `keln.toml` if there is one, else the defaults.
    pub fn load(named: Option<&Path>) -> Result<Self> {
        let path = named.unwrap_or(Path::new(Self::DEFAULT_PATH));
        match read_text(path, Self::FILE_BYTES_MAX) {
            Ok(text) => Self::parse(&text, Some(path)),
            Err(error) if named.is_none() && error.kind() == io::ErrorKind::NotFound => {
                Self::parse("", None)
            }
            Err(error) => Err(error).with_context(|| {
                let path = path.display();
                format!("cannot read {path}; give the path of a keln.toml with --config")
            }),
        }
    }

    /// `path` is where the text is from. Paths in the text start at its folder.
    pub fn parse(text: &str, path: Option<&Path>) -> Result<Self> {
        file::parse(text, path).map_err(|problem| {
            let path = path.unwrap_or(Path::new(Self::DEFAULT_PATH));
            anyhow!(problem.describe(path, text))
        })
    }

    pub fn webhook(&self) -> Result<Option<Webhook>> {
        self.process
            .webhook
            .as_ref()
            .map(WebhookConfig::read)
            .transpose()
    }

    pub fn database(&self) -> Result<Database> {
        let secret = match &self.process.database {
            DatabaseSource::Written(database) => return Ok(database.clone()),
            DatabaseSource::Secret(secret) => secret,
        };
        let url = secret.read().context("cannot read the database URL")?;
        match Database::parse(&url, Path::new("")) {
            Database::Sqlite(_) => {
                bail!("the database URL must begin with postgres://, or be key=value pairs")
            }
            postgres => Ok(postgres),
        }
    }
}

/// A UTF-8 file's text, without its byte order mark.
fn read_text(path: &Path, bytes_max: u64) -> io::Result<String> {
    use io::Read;

    let mut bytes = Vec::new();
    let file = fs::File::open(path)?;
    if file.take(bytes_max + 1).read_to_end(&mut bytes)? as u64 > bytes_max {
        let message = format!("the file is larger than {bytes_max} bytes");
        return Err(io::Error::other(message));
    }
    match str::from_utf8(&bytes) {
        Ok(text) if !text.contains('\0') => Ok(text.trim_start_matches('\u{feff}').into()),
        _ => Err(io::Error::other("the file is not UTF-8; save it as UTF-8")),
    }
}
