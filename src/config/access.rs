//! How a route is reached, beyond its URL: its `headers` and its `proxy`.

use std::collections::BTreeMap;
use std::env;
use std::path::Path;

use anyhow::{Context, Result};
use http::{HeaderName, HeaderValue};
use toml::{Spanned, Value};
use url::Url;

use super::problem::ConfigProblem;
use super::secret::Secret;
use super::values::FilePath;
use crate::net::{Proxy, ProxyRule, has_private_host};

/// These say how a message is framed and encoded, which only the gateway knows.
const OWN_HEADERS: [&str; 9] = [
    "accept",
    "accept-encoding",
    "connection",
    "content-encoding",
    "content-length",
    "content-type",
    "expect",
    "transfer-encoding",
    "upgrade",
];

/// Text that is written in the file, or kept out of it as `{ env = … }` or `{ file = … }`.
#[derive(Clone, Debug, PartialEq)]
pub enum TextOrSecret {
    Text(String),
    Secret(Secret),
}

impl TextOrSecret {
    fn new(typed: &Spanned<Value>, folder: &Path) -> Result<Self, ConfigProblem> {
        let secret = match typed.get_ref() {
            Value::String(text) => return Ok(Self::Text(text.trim().into())),
            Value::Table(table) if table.len() == 1 => {
                let field = |name: &str| table.get(name).and_then(Value::as_str);
                let file = |path: &str| Secret::File(FilePath(path.into()).within(folder));
                let variable = field("env").and_then(Secret::in_variable);
                variable.or(field("file").map(file))
            }
            _ => None,
        };
        let advice =
            r#"write text in quotes, or a secret as { env = "NAME" } or { file = "PATH" }"#;
        let secret = secret.map(Self::Secret);
        secret.ok_or_else(|| ConfigProblem::at(typed, advice))
    }

    pub fn read(&self) -> Result<String> {
        match self {
            Self::Text(text) => Ok(text.clone()),
            Self::Secret(secret) => secret.read(),
        }
    }
}

pub(super) type HeadersTable = BTreeMap<String, Spanned<Value>>;

pub(super) fn headers(
    table: &HeadersTable,
    folder: &Path,
) -> Result<Vec<(HeaderName, TextOrSecret)>, ConfigProblem> {
    let mut headers: Vec<(HeaderName, _)> = Vec::new();
    for (name, typed) in table {
        let value = TextOrSecret::new(typed, folder)?;
        let is_valid = match &value {
            TextOrSecret::Text(text) => HeaderValue::from_str(text).is_ok(),
            TextOrSecret::Secret(_) => true,
        };
        let message = match HeaderName::try_from(name.trim()) {
            Err(_) => "a header's name has only letters, digits and `-`".into(),
            Ok(name) if OWN_HEADERS.contains(&name.as_str()) => {
                format!("keln sets the header `{name}` itself; remove it")
            }
            Ok(name) if headers.iter().any(|(earlier, _)| *earlier == name) => {
                format!("the header `{name}` is given twice (letter case does not count)")
            }
            Ok(name) if !is_valid => format!("write the header `{name}` on one line"),
            Ok(name) => {
                headers.push((name, value));
                continue;
            }
        };
        return Err(ConfigProblem::at(typed, message));
    }
    Ok(headers)
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum ProxySetting {
    /// The standard variables apply, except to hosts on the operator's own network.
    #[default]
    PublicHosts,
    /// The standard variables apply to any host.
    On,
    Off,
    Named(TextOrSecret),
}

impl ProxySetting {
    pub(super) fn new(typed: &Spanned<Value>, folder: &Path) -> Result<Self, ConfigProblem> {
        if let Value::Boolean(is_on) = *typed.get_ref() {
            return Ok(if is_on { Self::On } else { Self::Off });
        }
        let named = TextOrSecret::new(typed, folder)?;
        if let TextOrSecret::Text(url) = &named {
            let parsed = url.parse::<Proxy>();
            parsed.map_err(|error| ConfigProblem::at(typed, error.to_string()))?;
        }
        Ok(Self::Named(named))
    }

    /// The same setting, with any secret read.
    pub fn loaded(&self) -> Result<Self> {
        let Self::Named(named) = self else {
            return Ok(self.clone());
        };
        let url = named.read()?;
        url.parse::<Proxy>()?;
        Ok(Self::Named(TextOrSecret::Text(url)))
    }

    /// Reads the secret or the variables that decide how `url` is reached.
    pub fn rule(&self, url: &Url) -> Result<ProxyRule> {
        let from_variables = || Proxy::from_variables(url, |name| env::var(name).ok());
        Ok(match self {
            Self::Off => ProxyRule::Never,
            Self::Named(named) => ProxyRule::Always(named.read()?.parse()?),
            Self::On => {
                let proxy = from_variables().context("the proxy variables")?;
                proxy.map_or(ProxyRule::Never, ProxyRule::Always)
            }
            Self::PublicHosts if has_private_host(url) => ProxyRule::Never,
            Self::PublicHosts => match from_variables() {
                Ok(proxy) => proxy.map_or(ProxyRule::Never, ProxyRule::UnlessPrivate),
                // The variables may be meant for other programs, so they do not stop the gateway.
                Err(error) => {
                    let host = url.host_str();
                    tracing::warn!(host, "the proxy variables are ignored: {error}");
                    ProxyRule::Never
                }
            },
        })
    }
}
