//! Runs a query against SearXNG or Brave.

mod first_items;

use std::time::Duration;

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use url::Url;

use super::tool::{QUERY_CHARS_MAX, QUERY_WORDS_MAX};
use crate::canonical::{SearchOptions, SearchResult};
use crate::net::{Proxy, fetch};
use first_items::FirstItems;

const BRAVE_URL: &str = "https://api.search.brave.com";
const REPLY_WAIT_MAX: Duration = Duration::from_secs(10);
const REPLY_BYTES_MAX: u64 = 4 << 20;
/// Brave's smallest plan allows one search a second, and a turn often makes several.
const RATE_LIMIT_WAIT_MAX: Duration = Duration::from_secs(1);
const RESULTS_DEFAULT: u32 = 5;
const RESULTS_MAX: u32 = 20;
/// A parsed hit takes forty times the bytes of an empty one, so only this many are read.
const HITS_MAX: usize = 500;
const EXTRA_SNIPPETS_MAX: usize = 32;
const URL_BYTES_MAX: usize = 2048;
const TITLE_BYTES_MAX: usize = 256;
const SNIPPET_BYTES_MAX: usize = 1536;

type HttpResponse = http::Response<ureq::Body>;

pub struct Backend {
    agent: ureq::Agent,
    endpoint: Url,
    provider: Provider,
}

enum Provider {
    Searxng,
    Brave { key: String },
}

/// Why a search failed, for the operator's log. It never holds the query.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SearchError {
    #[error("the search back end could not be reached; check search.url")]
    Unreachable,
    #[error("the search back end did not answer within {} seconds", REPLY_WAIT_MAX.as_secs())]
    TimedOut,
    #[error("SearXNG refused the JSON format; add json to search.formats in its settings.yml")]
    JsonDisabled,
    #[error("SearXNG found nothing, and {0} of the engines that it asked failed")]
    EnginesFailed(usize),
    #[error("Brave refused the API key")]
    KeyRefused,
    #[error("the search back end's rate limit was reached; on SearXNG, turn off server.limiter")]
    RateLimited,
    #[error("the search back end answered with HTTP {0}")]
    Status(u16),
    #[error(
        "the search back end's reply is not a list of results; check search.url and search.backend"
    )]
    Malformed,
}

impl Backend {
    /// `url` is the server's root or its search endpoint, here and for Brave.
    pub fn searxng(url: &Url) -> Self {
        Self::new(url.clone(), "/search", Provider::Searxng)
    }

    pub fn brave(url: Option<&Url>, key: &str) -> Self {
        let url = url
            .cloned()
            .unwrap_or_else(|| BRAVE_URL.parse().expect("a valid URL"));
        Self::new(
            url,
            "/res/v1/web/search",
            Provider::Brave {
                key: key.trim().into(),
            },
        )
    }

    fn new(mut endpoint: Url, path: &str, provider: Provider) -> Self {
        let root = endpoint.path().trim_end_matches('/').trim_end_matches(path);
        endpoint.set_path(&format!("{root}{path}"));
        Self {
            agent: agent(None),
            endpoint,
            provider,
        }
    }

    pub fn url(&self) -> &Url {
        &self.endpoint
    }

    pub fn with_proxy(self, proxy: &Proxy) -> Result<Self, ureq::Error> {
        let agent = agent(Some(ureq::Proxy::new(proxy.url().as_str())?));
        Ok(Self { agent, ..self })
    }

    /// This blocks until the back end answers or times out.
    pub fn search(
        &self,
        query: &str,
        options: &SearchOptions,
    ) -> Result<Vec<SearchResult>, SearchError> {
        let domains = &options.allowed_domains;
        let wanted = options
            .results_max
            .unwrap_or(RESULTS_DEFAULT)
            .clamp(1, RESULTS_MAX);
        let query = within_sites(query, domains);
        let keeps_all = domains.is_empty() && options.blocked_domains.is_empty();
        let hits = match &self.provider {
            Provider::Searxng => self.ask_searxng(&query)?,
            Provider::Brave { key } if keeps_all => self.ask_brave(&query, key, wanted)?,
            Provider::Brave { key } => self.ask_brave(&query, key, RESULTS_MAX)?,
        };
        let mut sources = Vec::<SearchResult>::new();
        for source in hits.into_iter().filter_map(|hit| hit.into_result(options)) {
            if sources.len() < wanted as usize && sources.iter().all(|seen| seen.url != source.url)
            {
                sources.push(source);
            }
        }
        Ok(sources)
    }

    fn ask_searxng(&self, query: &str) -> Result<Vec<Hit>, SearchError> {
        #[derive(Deserialize)]
        struct Page {
            results: FirstItems<Hit, HITS_MAX>,
            #[serde(default)]
            unresponsive_engines: Vec<IgnoredAny>,
        }
        // These prefixes are commands to SearXNG: a redirect, an engine, a language, a timeout.
        // It also splits words at the control characters that are separators.
        let words = query
            .split(|c: char| c.is_whitespace() || c.is_control())
            .map(|word| word.trim_start_matches(['!', '?', ':', '<']));
        let query = words.collect::<Vec<_>>().join(" ");
        // A form keeps the query out of access logs.
        let request = self.agent.post(self.endpoint.as_str());
        let reply = request.send_form([("q", query.as_str()), ("format", "json")])?;
        if reply.status() == 403 {
            return Err(SearchError::JsonDisabled);
        }
        let page: Page = read(reply)?;
        if page.results.0.is_empty() && !page.unresponsive_engines.is_empty() {
            return Err(SearchError::EnginesFailed(page.unresponsive_engines.len()));
        }
        Ok(page.results.0)
    }

    fn ask_brave(&self, query: &str, key: &str, count: u32) -> Result<Vec<Hit>, SearchError> {
        #[derive(Deserialize)]
        struct Page {
            #[serde(rename = "query")]
            _query: IgnoredAny,
            web: Option<Web>,
        }
        #[derive(Deserialize)]
        struct Web {
            results: FirstItems<Hit, HITS_MAX>,
        }
        let ask = || {
            self.agent
                .get(self.endpoint.as_str())
                .header("x-subscription-token", key)
                .query("q", query)
                .query("count", count.to_string())
                .query("text_decorations", "false")
                .query("extra_snippets", "true")
                .call()
        };
        let mut reply = ask()?;
        if let Some(wait) = rate_limit_wait(&reply) {
            std::thread::sleep(wait);
            reply = ask()?;
        }
        if reply.status() == 422 && is_key_refusal(&mut reply) {
            return Err(SearchError::KeyRefused);
        }
        Ok(read::<Page>(reply)?
            .web
            .map_or_else(Vec::new, |web| web.results.0))
    }
}

fn agent(proxy: Option<ureq::Proxy>) -> ureq::Agent {
    // A redirect would take the query, and the key, to a server that the operator did not choose.
    let config = fetch::config()
        .proxy(proxy)
        .max_redirects(0)
        .http_status_as_error(false)
        .accept("application/json")
        .timeout_global(Some(REPLY_WAIT_MAX));
    config.build().new_agent()
}

/// Brave lists one reset time for each window, the shortest first.
fn rate_limit_wait(reply: &HttpResponse) -> Option<Duration> {
    let resets = reply.headers().get("x-ratelimit-reset")?.to_str().ok()?;
    let wait = Duration::from_secs(resets.split(',').next()?.trim().parse().ok()?);
    (reply.status() == 429 && wait <= RATE_LIMIT_WAIT_MAX).then_some(wait)
}

fn is_key_refusal(reply: &mut HttpResponse) -> bool {
    let body = reply
        .body_mut()
        .with_config()
        .limit(REPLY_BYTES_MAX)
        .read_to_string();
    body.is_ok_and(|body| {
        body.contains("SUBSCRIPTION_TOKEN") || body.contains("x-subscription-token")
    })
}

fn read<Page: DeserializeOwned>(reply: HttpResponse) -> Result<Page, SearchError> {
    match reply.status().as_u16() {
        200 => {}
        429 => return Err(SearchError::RateLimited),
        status => return Err(SearchError::Status(status)),
    }
    let body = reply
        .into_body()
        .into_with_config()
        .limit(REPLY_BYTES_MAX)
        .read_to_vec()?;
    serde_json::from_slice(&body).map_err(|_| SearchError::Malformed)
}

impl From<ureq::Error> for SearchError {
    fn from(error: ureq::Error) -> Self {
        match error {
            ureq::Error::Timeout(_) => Self::TimedOut,
            ureq::Error::BodyExceedsLimit(_) => Self::Malformed,
            _ => Self::Unreachable,
        }
    }
}

/// Steers the engines to the allowed domains, if the query has room. Results are filtered anyway.
fn within_sites(query: &str, domains: &[String]) -> String {
    let sites: Vec<_> = domains
        .iter()
        .map(|domain| format!(" site:{domain}"))
        .collect();
    let steered = format!("{query}{}", sites.join(" OR"));
    let fits =
        steered.chars().count() <= QUERY_CHARS_MAX && steered.split(' ').count() <= QUERY_WORDS_MAX;
    if fits { steered } else { query.to_owned() }
}

/// A result as either back end writes it.
#[derive(Deserialize)]
struct Hit {
    url: Option<String>,
    title: Option<String>,
    content: Option<String>,
    description: Option<String>,
    extra_snippets: Option<FirstItems<String, EXTRA_SNIPPETS_MAX>>,
}

impl Hit {
    fn into_result(self, options: &SearchOptions) -> Option<SearchResult> {
        let url = Url::parse(&self.url.filter(|url| url.len() <= URL_BYTES_MAX)?).ok()?;
        let host = url.host_str()?;
        let covers = |domain: &String| {
            let subdomain = host.strip_suffix(domain.as_str());
            subdomain.is_some_and(|subdomain| subdomain.is_empty() || subdomain.ends_with('.'))
        };
        let allowed = &options.allowed_domains;
        let usable = matches!(url.scheme(), "http" | "https")
            && url.as_str().len() <= URL_BYTES_MAX
            && (allowed.is_empty() || allowed.iter().any(covers))
            && !options.blocked_domains.iter().any(covers);
        let extra = self.extra_snippets.into_iter().flat_map(|list| list.0);
        let snippets: Vec<_> = self
            .content
            .into_iter()
            .chain(self.description)
            .chain(extra)
            .collect();
        usable.then(|| SearchResult {
            title: one_line(self.title.as_deref().unwrap_or(host), TITLE_BYTES_MAX),
            snippet: one_line(&snippets.join(" "), SNIPPET_BYTES_MAX),
            url: url.to_string(),
        })
    }
}

/// Line breaks are removed, so that a page's text cannot look like a further result.
fn one_line(text: &str, bytes_max: usize) -> String {
    let words: Vec<_> = text.split_whitespace().take(bytes_max).collect();
    let mut line = words.join(" ");
    line.truncate(line.floor_char_boundary(bytes_max));
    line
}

#[cfg(test)]
mod tests;
