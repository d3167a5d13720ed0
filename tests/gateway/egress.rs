//! How a route is reached: its headers, the query of its URL, and a proxy.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use keln::canonical::SearchOptions;
use keln::net::ProxyRule;
use keln::search::Backend;

use crate::support::*;

/// A proxy whose every tunnel leads to one engine.
struct Proxy {
    address: SocketAddr,
    heads: Arc<Mutex<Vec<String>>>,
}

impl Proxy {
    fn to(engine: &Engine, status: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, engine) = (listener.local_addr().unwrap(), engine.address());
        let heads = Arc::<Mutex<Vec<String>>>::default();
        let seen = heads.clone();
        thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                let lines = BufReader::new(&client).lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                seen.lock().unwrap().push(head.join("\n"));
                write!(client, "HTTP/1.0 {status} Tunnel\r\n\r\n").ok();
                if let (200, Ok(engine)) = (status, TcpStream::connect(engine)) {
                    forward(&client, &engine);
                    forward(&engine, &client);
                }
            }
        });
        Self { address, heads }
    }

    fn heads(&self) -> Vec<String> {
        self.heads.lock().unwrap().clone()
    }
}

fn forward(from: &TcpStream, to: &TcpStream) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    thread::spawn(move || {
        io::copy(&mut from, &mut to).ok();
        to.shutdown(Shutdown::Both).ok();
    });
}

#[test]
fn headers_and_the_query_go_with_every_request_and_are_never_shown() {
    let engine = Engine::telling("Hello");
    let headers = "headers = { X-Title = 'Shop', User-Agent = 'shop/1', \
        x-token = { env = 'TOKEN' }, x-seal = { file = 'seal' } }";
    let route = Route::new("a", engine.url() + "/?code=hidden-0").with(headers);
    let home = Home::new(Config::routes([route])).with_env("TOKEN", "hidden-1");
    home.write("seal", "hidden-2\r\n");
    let gateway = home.clone().with_env("KELN_LOG", "trace").start();

    assert_eq!(gateway.chat(&ask("Hi")).content(), "Hello");

    assert_eq!(
        engine.request(0).target,
        "/v1/chat/completions?code=hidden-0"
    );
    let poll = wait_for("a poll", || engine.page_requests().pop());
    for request in [engine.request(0), poll] {
        assert!(request.target.ends_with("?code=hidden-0"));
        let values = ["x-title", "user-agent", "x-token", "x-seal"].map(|it| &request.headers[it]);
        assert_eq!(values, ["Shop", "shop/1", "hidden-1", "hidden-2"]);
    }
    let shown = [
        home.keln(&["check", "--live"]).ok().to_owned(),
        gateway.admin.get("/routes").text(),
        gateway.process.log(),
    ];
    assert!(!shown.concat().contains("hidden"), "{shown:?}");
}

#[test]
fn a_proxy_gets_its_password_and_tunnels_tls() {
    let certificate = Certificate::for_loopback();
    let engine = Engine::with_tls(&certificate, Script::answer("Hello"));
    let proxy = Proxy::to(&engine, 200);
    let route = Route::new("a", engine.url()).with("ca_file = 'ca.pem'\nproxy = { env = 'VIA' }");
    let url = format!("http://user:p%40ss@{}", proxy.address);
    let home = Home::new(Config::routes([route])).with_env("VIA", &url);
    home.write("ca.pem", &certificate.authority);

    assert_eq!(home.start().chat(&ask("Hi")).content(), "Hello");

    let head = &proxy.heads()[0];
    assert!(head.starts_with(&format!("CONNECT {} HTTP/1.1", engine.address())));
    assert!(head.ends_with("proxy-authorization: Basic dXNlcjpwQHNz"));
    assert!(
        !engine
            .request(0)
            .headers
            .contains_key("proxy-authorization")
    );
}

#[test]
fn the_proxy_variables_reach_a_private_engine_only_if_its_route_says_so() {
    for (setting, no_proxy, is_proxied) in [
        ("", "", false),
        ("proxy = true", "", true),
        ("proxy = true", "a.example,127.0.0.1", false),
    ] {
        let engine = Engine::telling("Hello");
        let proxy = Proxy::to(&engine, 200);
        let home = Home::new(Config::routes(
            [Route::new("a", engine.url()).with(setting)],
        ));
        let home = home.with_env("HTTP_PROXY", &proxy.address.to_string());
        let gateway = home.with_env("NO_PROXY", no_proxy).start();

        assert_eq!(gateway.chat(&ask("Hi")).content(), "Hello");
        assert_eq!(!proxy.heads().is_empty(), is_proxied, "{setting}");
    }
}

#[test]
fn a_proxy_that_refuses_is_named_as_the_cause() {
    let engine = Engine::telling("Hello");
    let proxy = Proxy::to(&engine, 407);
    let route = Route::new("a", engine.url()).with(&format!("proxy = '{}'", proxy.address));
    let mut gateway = Gateway::start(Config::routes([route]));

    let advice = gateway.process.wait_for_log("the proxy answered HTTP 407");

    assert!(advice.contains("`proxy`"), "{advice}");
    assert!(engine.page_requests().is_empty());
}

/// The gateway sends no search for a private host to a proxy, so this uses its back end directly.
#[test]
fn a_search_goes_to_the_proxy_with_its_password() {
    let [searxng, proxy] = [(); 2].map(|()| Engine::telling("Hello"));
    let url = format!("http://{}/search", searxng.address());
    let hit = json!({"url": "https://kilns.example/", "title": "Kilns"});
    proxy.set_page(&url, Script::json(200, json!({"results": [hit]})));
    let proxy_url = format!("http://user:p%40ss@{}", proxy.address());
    let backend = Backend::searxng(&url.parse().unwrap());
    let chosen = ProxyRule::Always(proxy_url.parse().unwrap()).proxy_for(backend.url());
    let backend = backend.with_proxy(&chosen.unwrap()).unwrap();

    let results = backend.search("kilns", &SearchOptions::default()).unwrap();

    assert_eq!(results[0].title, "Kilns");
    let headers = &proxy.page_requests()[0].headers;
    assert_eq!(headers["proxy-authorization"], "Basic dXNlcjpwQHNz");
    assert!(searxng.page_requests().is_empty());
}
