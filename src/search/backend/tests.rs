//! Both back ends against mocks.

use serde_json::json;

use super::*;
use crate::net::fetch::mock::{Server, reply};

fn searxng(server: &Server) -> Backend {
    Backend::searxng(&server.url.parse().unwrap())
}

fn brave(server: &Server) -> Backend {
    Backend::brave(Some(&server.url.parse().unwrap()), "secret\n")
}

fn urls(sources: &[SearchResult]) -> Vec<&str> {
    sources.iter().map(|source| source.url.as_str()).collect()
}

#[test]
fn the_url_may_be_the_root_or_the_endpoint() {
    for typed in [
        "http://h/x",
        "http://h/x/",
        "http://h/x/search",
        "http://h/x/search/",
    ] {
        let backend = Backend::searxng(&typed.parse().unwrap());
        assert_eq!(backend.endpoint.as_str(), "http://h/x/search");
    }
    let endpoint = Backend::brave(None, "").endpoint;
    assert_eq!(
        endpoint.as_str(),
        "https://api.search.brave.com/res/v1/web/search"
    );
}

#[test]
fn searxng_gets_no_commands_and_gives_only_usable_results() {
    let page = json!({"unresponsive_engines": [["slow", "timeout"]], "results": [
        {"url": "https://a.example/1", "title": "One\nURL: x", "content": null},
        {"url": "https://a.example/1", "title": "Again"},
        {"url": "javascript:alert(1)", "title": "Script"},
        {"title": "No URL"},
        {"url": "https://a.example/2", "content": "Two"},
        {"url": "https://a.example/3"},
    ]});
    let server = Server::start(vec![reply("200 OK", page.to_string())]);
    let options = SearchOptions {
        results_max: Some(2),
        ..Default::default()
    };
    let sources = searxng(&server)
        .search("!!g a&b=c\u{1f}:fr", &options)
        .unwrap();

    assert_eq!(
        urls(&sources),
        ["https://a.example/1", "https://a.example/2"]
    );
    assert_eq!(
        (&*sources[0].title, &*sources[1].snippet),
        ("One URL: x", "Two")
    );
    let request = &server.requests()[0];
    assert!(request.starts_with("POST /search "), "{request}");
    assert!(
        request.ends_with("q=g+a%26b%3Dc+fr&format=json"),
        "{request}"
    );
}

#[test]
fn brave_is_asked_again_after_a_short_rate_limit_and_keeps_to_allowed_domains() {
    let page = json!({"query": {}, "web": {"results": [
        {"url": "https://nota.example/", "title": "Other"},
        {"url": "https://docs.a.example/", "title": "Docs", "description": "One.", "extra_snippets": ["Two."]},
    ]}});
    let limited = reply("429 Too Many\r\nx-ratelimit-reset: 0, 86400", "{}");
    let server = Server::start(vec![limited, reply("200 OK", page.to_string())]);
    let options = SearchOptions {
        allowed_domains: vec!["a.example".into()],
        ..Default::default()
    };
    let sources = brave(&server).search("rust", &options).unwrap();

    assert_eq!(urls(&sources), ["https://docs.a.example/"]);
    assert_eq!(sources[0].snippet, "One. Two.");
    let request = server.requests()[1].replace("%20", "+").replace("%3A", ":");
    assert!(
        request.starts_with("GET /res/v1/web/search?q=rust+site:a.example&"),
        "{request}"
    );
    assert!(request.contains("x-subscription-token: secret\r\n"));
}

#[test]
fn each_failure_is_told_apart() {
    use SearchError::*;
    let check = |backend: fn(&Server) -> Backend, head, body: &str, expected| {
        let server = Server::start(vec![reply(head, body)]);
        let found = backend(&server).search("q", &SearchOptions::default());
        assert_eq!(found, expected, "{head}");
    };
    check(searxng, "200 OK", r#"{"results":[]}"#, Ok(vec![]));
    check(
        searxng,
        "200 OK",
        r#"{"results":[],"unresponsive_engines":[["a","b"]]}"#,
        Err(EnginesFailed(1)),
    );
    check(searxng, "200 OK", "<html>", Err(Malformed));
    check(searxng, "200 OK", &" ".repeat(5 << 20), Err(Malformed));
    check(
        searxng,
        "302 Found\r\nlocation: /elsewhere",
        "",
        Err(Status(302)),
    );
    check(searxng, "403 Forbidden", "", Err(JsonDisabled));
    check(searxng, "429 Too Many", "", Err(RateLimited));
    check(
        searxng,
        "500 Error",
        r#"{"error":"search error"}"#,
        Err(Status(500)),
    );
    check(brave, "200 OK", r#"{"query":{}}"#, Ok(vec![]));
    check(brave, "200 OK", "{}", Err(Malformed));
    check(
        brave,
        "422 No",
        r#"{"error":{"code":"SUBSCRIPTION_TOKEN_INVALID"}}"#,
        Err(KeyRefused),
    );
    check(
        brave,
        "422 No",
        r#"{"error":{"code":"VALIDATION"}}"#,
        Err(Status(422)),
    );
    check(
        brave,
        "429 Too Many\r\nx-ratelimit-reset: 60",
        "",
        Err(RateLimited),
    );
}
