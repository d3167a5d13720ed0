//! The `[telemetry]` table.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use http::{HeaderMap, HeaderName};
use serde::Deserialize;
use url::Url;

use super::access::{self, HeadersTable, TextOrSecret};
use super::problem::ConfigProblem;
use super::values::WebUrl;
use crate::telemetry::Collector;

const RECORD_DAYS_DEFAULT: u16 = 7;
const TRACES_PATH: &str = "/v1/traces";

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [telemetry] table")]
pub(super) struct TelemetryTable {
    otlp_endpoint: Option<WebUrl>,
    #[serde(default)]
    headers: HeadersTable,
    record_days: Option<u16>,
}

#[derive(Clone, PartialEq)]
pub struct TelemetryConfig {
    traces_url: Option<Url>,
    headers: Vec<(HeaderName, TextOrSecret)>,
    pub record_age_max: Duration,
}

impl TelemetryConfig {
    pub(super) fn new(table: TelemetryTable, folder: &Path) -> Result<Self, ConfigProblem> {
        let days = table.record_days.unwrap_or(RECORD_DAYS_DEFAULT);
        let traces_url = table.otlp_endpoint.map(|WebUrl(mut url)| {
            let base = url.path().trim_end_matches('/');
            let base = base.trim_end_matches(TRACES_PATH).trim_end_matches("/v1");
            url.set_path(&[base, TRACES_PATH].concat());
            url
        });
        Ok(Self {
            traces_url,
            headers: access::headers(&table.headers, folder)?,
            record_age_max: Duration::from_hours(24 * u64::from(days)),
        })
    }

    /// Reads the secrets of the collector's headers.
    pub fn collector(&self) -> Result<Option<Collector>> {
        let Some(url) = self.traces_url.clone() else {
            return Ok(None);
        };
        let mut headers = HeaderMap::new();
        for (name, value) in &self.headers {
            let read = value.read().and_then(|text| Ok(text.parse()?));
            headers.insert(
                name,
                read.with_context(|| format!("the collector's header `{name}`"))?,
            );
        }
        Ok(Some(Collector { url, headers }))
    }
}

#[cfg(test)]
mod tests {
    use crate::config::Config;

    #[test]
    fn the_endpoint_may_be_written_with_or_without_its_path() {
        for (typed, base) in [
            ("localhost:4318", "http://localhost:4318"),
            ("http://localhost:4318/v1/", "http://localhost:4318"),
            ("http://localhost:4318/v1/traces/", "http://localhost:4318"),
            ("https://example.com/otlp", "https://example.com/otlp"),
        ] {
            let config = Config::parse(&format!("telemetry.otlp_endpoint = '{typed}'"), None);
            let collector = config
                .unwrap()
                .process
                .telemetry
                .collector()
                .unwrap()
                .unwrap();
            assert_eq!(collector.url.as_str(), format!("{base}/v1/traces"));
        }
    }
}
