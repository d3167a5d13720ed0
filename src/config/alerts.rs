//! The `[alerts]` table.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use toml::Spanned;
use url::Url;

use super::problem::ConfigProblem;
use super::secret::Secret;
use super::values::{FilePath, WebUrl};

/// The Standard Webhooks specification asks for this many.
const KEY_BYTES_MIN: usize = 24;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an [alerts] table")]
pub(super) struct AlertsTable {
    webhook_url: Option<Spanned<String>>,
    webhook_url_env: Option<Spanned<String>>,
    webhook_url_file: Option<FilePath>,
    secret_env: Option<Spanned<String>>,
    secret_file: Option<FilePath>,
}

#[derive(Clone, PartialEq)]
pub struct WebhookConfig {
    url: WebhookUrl,
    secret: Secret,
}

#[derive(Clone, PartialEq)]
enum WebhookUrl {
    Written(Url),
    Secret(Secret),
}

/// It has no `Debug`, since each field may be a secret.
pub struct Webhook {
    /// It has no credentials.
    pub url: Url,
    /// The `user:password` that the URL was written with.
    pub credentials: Option<Vec<u8>>,
    /// The key that signs each request.
    pub key: Vec<u8>,
}

impl WebhookConfig {
    pub(super) fn new(
        table: Spanned<AlertsTable>,
        folder: &Path,
    ) -> Result<Option<Self>, ConfigProblem> {
        let (span, table) = (table.span(), table.into_inner());
        let problem = |message: &str| Err(ConfigProblem::within(span, message));
        let secret = Secret::from_keys("secret", table.secret_env, table.secret_file, folder)?;
        let (variable, file) = (table.webhook_url_env, table.webhook_url_file);
        let url = match (
            table.webhook_url,
            Secret::from_keys("webhook_url", variable, file, folder)?,
        ) {
            (Some(typed), None) => {
                let url = WebUrl::with_credentials(typed.get_ref());
                WebhookUrl::Written(url.map_err(|why| ConfigProblem::at(&typed, why))?)
            }
            (None, Some(secret)) => WebhookUrl::Secret(secret),
            (Some(_), Some(_)) => {
                return problem("remove `webhook_url`, since it is also given as a secret");
            }
            (None, None) if secret.is_some() => {
                return problem("this table needs `webhook_url`; add it");
            }
            (None, None) => return Ok(None),
        };
        match secret {
            Some(secret) => Ok(Some(Self { url, secret })),
            None => problem("a webhook is signed, so it needs `secret_env` or `secret_file`"),
        }
    }

    /// Reads the secrets.
    pub fn read(&self) -> Result<Webhook> {
        let mut url = match &self.url {
            WebhookUrl::Written(url) => url.clone(),
            WebhookUrl::Secret(secret) => (secret.read())
                .and_then(|text| WebUrl::with_credentials(&text).map_err(|why| anyhow!(why)))
                .context("cannot read the webhook's URL")?,
        };
        let credentials = format!("{}:{}", url.username(), url.password().unwrap_or_default());
        _ = (url.set_username(""), url.set_password(None));
        let secret = self
            .secret
            .read()
            .context("cannot read the webhook's secret")?;
        let encoded = secret.trim_start_matches("whsec_").trim_end_matches('=');
        let key = STANDARD_NO_PAD.decode(encoded).ok();
        Ok(Webhook {
            url,
            credentials: (credentials != ":").then(|| percent_decode_str(&credentials).collect()),
            key: key
                .filter(|key| key.len() >= KEY_BYTES_MIN)
                .with_context(|| {
                    format!(
                        "the webhook's secret must be {KEY_BYTES_MIN} or more bytes in base64; \
                     make one with `openssl rand -base64 32`"
                    )
                })?,
        })
    }
}
