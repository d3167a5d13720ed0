//! Single values, as people type them.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use serde::de::{DeserializeOwned, Error, IntoDeserializer};
use serde::{Deserialize, Deserializer};
use toml::Value;
use url::{Position, Url};

use super::problem::nearest;
use crate::api;
use crate::canonical::{Abilities, Money, Prices};
use crate::engine::detect;

/// Where to listen: `HOST:PORT`, or a port alone for loopback.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Value")]
pub struct Address(pub SocketAddr);

impl FromStr for Address {
    type Err = String;

    fn from_str(typed: &str) -> Result<Self, String> {
        let typed = typed.trim();
        if let Ok(port) = typed.parse::<u16>() {
            return Ok(Self((Ipv4Addr::LOCALHOST, port).into()));
        }
        let bare = typed.trim_start_matches("http://").trim_end_matches('/');
        let found = bare.to_socket_addrs().into_iter().flatten();
        found
            .min_by_key(SocketAddr::is_ipv6)
            .map(Self)
            .ok_or(format!(
                "`{typed}` is not an address; write one like 127.0.0.1:8080, \
             or 0.0.0.0:8080 for every interface"
            ))
    }
}

impl TryFrom<Value> for Address {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        match value {
            Value::String(typed) => typed.parse(),
            other => other.to_string().parse(),
        }
    }
}

/// The URL to which `/chat/completions` is appended. It has no trailing slash.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "WebUrl")]
pub struct BaseUrl(Url);

impl BaseUrl {
    pub fn url(&self) -> &Url {
        &self.0
    }

    /// The URL without its query, which may hold a key and so is never shown.
    pub fn as_str(&self) -> &str {
        self.0[..Position::AfterPath].trim_end_matches('/')
    }

    /// The host and port, and the path unless that is the usual one.
    pub fn short_name(&self) -> &str {
        let name = &self.0[Position::BeforeHost..Position::AfterPath];
        name.strip_suffix("/v1").unwrap_or(name)
    }

    /// The same URL on another host and port. `None` if no URL can have that host.
    pub fn on_host(&self, host: &str, port: u16) -> Option<Self> {
        let mut url = self.0.clone();
        match host.parse() {
            Ok(address) => url.set_ip_host(address).ok()?,
            Err(_) => url.set_host(Some(host.trim_end_matches('.'))).ok()?,
        }
        url.set_port(Some(port)).ok()?;
        Some(Self(url))
    }

    /// Where an engine has `/health` and `/metrics`.
    pub fn root(&self) -> &str {
        self.as_str().strip_suffix("/v1").unwrap_or(self.as_str())
    }
}

/// Adds `/v1`, unless the path names a version or an Azure deployment, or is the whole endpoint.
/// A provider's bare host gets that provider's path.
impl TryFrom<WebUrl> for BaseUrl {
    type Error = String;

    fn try_from(WebUrl(mut url): WebUrl) -> Result<Self, String> {
        if url.fragment().is_some() {
            return Err("a route's URL cannot have a `#` part; remove it".into());
        }
        let is_version = |segment: &str| {
            matches!(
                segment.as_bytes(),
                b"beta" | b"deployments" | [b'v', b'0'..=b'9', ..]
            )
        };
        let mut path = url.path().trim_end_matches('/').to_owned();
        if path.is_empty() {
            path += detect::base_path(url.host_str().unwrap_or_default());
        }
        if path.ends_with("/V1") {
            path.replace_range(path.len() - 2.., "v1");
        }
        match path.strip_suffix("/chat/completions") {
            Some(base) => url.set_path(base),
            None if path.split('/').any(is_version) => {
                url.set_path(path.strip_suffix("/models").unwrap_or(&path));
            }
            None => url.set_path(&format!("{path}/v1")),
        }
        Ok(Self(url))
    }
}

impl FromStr for BaseUrl {
    type Err = String;

    fn from_str(typed: &str) -> Result<Self, String> {
        WebUrl::try_from(typed.to_owned())?.try_into()
    }
}

impl fmt::Display for BaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// An `http` or `https` URL with no credentials. With no scheme it is `http`, or `https` at 443.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct WebUrl(pub Url);

impl WebUrl {
    /// Reads a URL that may have credentials. No error quotes it.
    pub fn with_credentials(typed: &str) -> Result<Url, String> {
        const EXAMPLE: &str = "write one like http://127.0.0.1:8000/v1";
        let typed = typed.trim();
        let authority = typed.split('/').next().unwrap_or_default();
        let port = authority.rsplit_once(':').map(|(_, port)| port.parse());
        let url = match port {
            _ if typed.contains("://") => Url::parse(typed),
            Some(Ok(443u16)) => Url::parse(&format!("https://{typed}")),
            Some(Ok(_)) => Url::parse(&format!("http://{typed}")),
            // A guess of `http` could send a provider's key in the clear.
            _ => return Err(format!("the URL needs http:// or https://; {EXAMPLE}")),
        };
        let url = url.map_err(|error| format!("this is not a URL ({error}); {EXAMPLE}"))?;
        if !matches!(url.scheme(), "http" | "https") {
            return Err(format!("the URL must be http or https; {EXAMPLE}"));
        }
        Ok(url)
    }
}

impl TryFrom<String> for WebUrl {
    type Error = String;

    fn try_from(typed: String) -> Result<Self, String> {
        let url = Self::with_credentials(&typed)?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err("take the credentials out of the URL, and use `api_key_env`".into());
        }
        Ok(Self(url))
    }
}

/// USD, as a number or a string.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(try_from = "Value")]
pub struct Usd(pub Money);

impl TryFrom<Value> for Usd {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let typed = match value {
            Value::String(typed) => typed,
            // A float prints as it was written, up to the digits that it can hold.
            Value::Float(number) => {
                let digits = number.to_string();
                if digits.trim_start_matches(['0', '.']).len() > f64::DIGITS as usize + 1 {
                    return Err("this price has too many digits; put it in quotes".into());
                }
                digits
            }
            other => other.to_string(),
        };
        typed.parse().map(Self).map_err(|error| error.to_string())
    }
}

#[derive(Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "prices such as { input = 0.30, output = 1.20 }"
)]
pub struct PriceTable {
    input: Usd,
    cached: Option<Usd>,
    output: Option<Usd>,
}

impl PriceTable {
    pub fn has_output(&self) -> bool {
        self.output.is_some()
    }
}

impl From<PriceTable> for Prices {
    fn from(table: PriceTable) -> Self {
        Self {
            input: table.input.0,
            cached: table.cached.unwrap_or(table.input).0,
            output: table.output.map_or(Money::ZERO, |price| price.0),
        }
    }
}

/// A whole number from 1 up.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
pub struct Count(pub u32);

impl TryFrom<Value> for Count {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let count = match value {
            Value::Integer(number) => u32::try_from(number).ok(),
            Value::String(typed) => typed.trim().parse().ok(),
            _ => None,
        };
        let count = count.filter(|&count| count > 0).map(Self);
        count.ok_or(format!("write a whole number from 1 to {}", u32::MAX))
    }
}

/// A number of bytes, or a string such as `"32 MiB"`.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
pub struct Size(pub usize);

impl TryFrom<Value> for Size {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        const ADVICE: &str = "write a number of bytes, or a size such as \"32 MiB\"";
        let typed = match value {
            Value::String(typed) => typed.trim().to_lowercase(),
            other => other.to_string(),
        };
        let digits = typed.trim_end_matches(char::is_alphabetic);
        let unit: usize = match &typed[digits.len()..] {
            "" | "b" => 1,
            "kb" => 1_000,
            "mb" => 1_000_000,
            "gb" => 1_000_000_000,
            "k" | "kib" => 1 << 10,
            "m" | "mib" => 1 << 20,
            "g" | "gib" => 1 << 30,
            _ => return Err(ADVICE),
        };
        let bytes = digits.trim().parse().ok().and_then(|n| unit.checked_mul(n));
        bytes.filter(|&bytes| bytes > 0).map(Self).ok_or(ADVICE)
    }
}

/// A path, which starts at the file's folder if it is relative.
#[derive(Deserialize)]
pub struct FilePath(pub String);

impl FilePath {
    pub fn within(&self, folder: &Path) -> PathBuf {
        let typed = self.0.trim();
        match (typed.strip_prefix("~/"), std::env::home_dir()) {
            (Some(rest), Some(home)) => home.join(rest),
            _ => folder.join(typed),
        }
    }
}

/// A name from a fixed list, in any letter case.
pub struct AnyCase<T>(pub T);

impl<'de, T: DeserializeOwned> Deserialize<'de> for AnyCase<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?.trim().to_lowercase();
        T::deserialize(name.into_deserializer()).map(Self)
    }
}

/// One entry of `supported` or `unsupported`.
pub struct AbilityName(pub Abilities);

/// The names by which a file lists these abilities.
pub fn ability_names(abilities: Abilities) -> Vec<&'static str> {
    abilities.names().collect()
}

impl<'de> Deserialize<'de> for AbilityName {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let typed = String::deserialize(deserializer)?.trim().to_lowercase();
        // A name from a model's `supported_parameters` works too, since people copy those.
        let mut known = Abilities::NAMED
            .into_iter()
            .chain(api::models::parameters());
        Ok(Self(
            match (typed.as_str(), known.find(|(name, _)| *name == typed)) {
                ("image_url" | "image", _) => Abilities::IMAGES,
                // The gateway enforces this itself, whatever the route does.
                ("parallel_tool_calls", _) => Abilities::empty(),
                (_, Some((_, abilities))) => abilities,
                _ => {
                    let names = ability_names(Abilities::all());
                    let advice = match nearest(&typed, names.iter().copied()) {
                        Some(nearest) => format!("did you mean `{nearest}`?"),
                        None => format!("use one of {}", names.join(", ")),
                    };
                    return Err(D::Error::custom(format!(
                        "unknown ability `{typed}`; {advice}"
                    )));
                }
            },
        ))
    }
}
