//! HTTP/1.1 and TLS as upstreams speak them, well or badly.

use std::time::Duration;

use crate::support::*;

const HEAD: &str = "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n";

fn events(text: &str) -> String {
    Script::answer(text).body()
}

fn sized(text: &str) -> String {
    let body = events(text);
    format!("{HEAD}content-length: {}\r\n\r\n{body}", body.len())
}

fn raw(bytes: impl Into<Vec<u8>>) -> Script {
    Script::stream().wire(bytes)
}

/// Asks twice of an engine whose first reply, "first", is this script. Returns what it received.
#[track_caller]
fn ask_twice(first: Script) -> Vec<Recorded> {
    let engine = Engine::playing([first, Script::answer("second")]);
    let gateway = Gateway::before([&engine]);
    assert_eq!(gateway.chat(&ask("1")).content(), "first");
    assert_eq!(gateway.chat(&ask("2")).content(), "second");
    engine.requests()
}

#[test]
fn a_connection_is_used_again() {
    let requests = ask_twice(raw(sized("first")));
    assert_eq!(requests[0].connection, requests[1].connection);
}

#[test]
fn interim_replies_are_skipped() {
    let interim = raw("HTTP/1.1 100 Continue\r\n\r\n").sleep(Duration::from_millis(50));
    ask_twice(
        interim
            .wire("HTTP/1.1 103 Early Hints\r\nlink: </a>\r\n\r\n")
            .wire(sized("first")),
    );
}

#[test]
fn a_body_with_no_length_is_read_until_the_close() {
    ask_twice(raw(format!("{HEAD}\r\n")).wire(events("first")).close());
}

#[test]
fn chunk_extensions_and_trailers_are_ignored() {
    let body = events("first");
    let chunks = format!(
        "{:X};name=value\r\n{body}\r\n0\r\nx-sum: 1\r\n\r\n",
        body.len()
    );
    let requests = ask_twice(raw(format!(
        "{HEAD}transfer-encoding: chunked\r\n\r\n{chunks}"
    )));
    assert_eq!(requests[0].connection, requests[1].connection);
}

#[test]
fn a_reply_may_arrive_a_byte_at_a_time() {
    let trickle = |script: Script, byte| script.wire([byte]).sleep(Duration::ZERO);
    ask_twice(sized("first").bytes().fold(Script::stream(), trickle));
}

#[test]
fn bytes_after_a_reply_never_reach_the_next_client() {
    ask_twice(raw(sized("first") + &sized("not yours")));

    let late = Gate::default();
    let first = raw(sized("first")).wait(&late).wire(sized("not yours"));
    let engine = Engine::playing([first, Script::answer("second")]);
    let gateway = Gateway::before([&engine]);
    assert_eq!(gateway.chat(&ask("1")).content(), "first");
    late.open();
    eventually("the stray reply", || {
        engine.request(0).finished() || engine.request(0).hung_up()
    });
    assert_eq!(gateway.chat(&ask("2")).content(), "second");
}

#[test]
fn a_connection_that_was_to_be_closed_is_not_used_again() {
    for reply in [
        sized("first").replacen("\r\n", "\r\nConnection: close\r\n", 1),
        sized("first").replace("HTTP/1.1", "HTTP/1.0"),
    ] {
        let requests = ask_twice(raw(reply));
        assert_ne!(requests[0].connection, requests[1].connection);
    }
}

#[test]
fn a_pooled_connection_that_the_upstream_closes_is_not_the_clients_problem() {
    ask_twice(raw(sized("first")).close());

    for close_as_the_request_arrives in [Script::close, Script::reset] {
        let closing = close_as_the_request_arrives(Script::stream());
        let engine = Engine::playing([raw(sized("first")), closing, Script::answer("second")]);
        let gateway = Gateway::before([&engine]);
        assert_eq!(gateway.chat(&ask("1")).content(), "first");
        assert_eq!(gateway.chat(&ask("2")).content(), "second");
        let charges = gateway.charges();
        assert_eq!(charges.len(), 2);
        let recorded = charges.iter().flat_map(|it| it["attempts"].as_array());
        assert_eq!(recorded.flatten().count(), engine.requests().len());
    }
}

#[test]
fn a_malformed_reply_is_a_failed_attempt() {
    let wrong = events("wrong");
    let framed = |headers: &str| {
        format!(
            "{HEAD}{headers}\r\n{:x}\r\n{wrong}\r\n0\r\n\r\n",
            wrong.len()
        )
    };
    let chunked = "transfer-encoding: chunked\r\n";

    for reply in [
        "SSH-2.0-OpenSSH\r\n\r\n".to_owned(),
        sized("wrong").replace("\r\n", "\n"),
        framed(&format!("{chunked}content-length: 5\r\n")),
        framed("content-length: 5\r\ncontent-length: 6\r\n"),
        framed(&format!("{chunked}{}: y\r\n", "x".repeat(65_536))),
        framed(&format!("{chunked}{}", "x: y\r\n".repeat(97))),
        format!("{HEAD}{chunked}\r\n\r\n\r\n"),
        "HTTP/1.1 100 Continue\r\n\r\n".repeat(1000),
        "HTTP/1.1 204 No Content\r\ncontent-length: 5\r\n\r\n".to_owned(),
        "HTTP/1.1 304 Not Modified\r\n\r\n".to_owned(),
    ] {
        let engine = Engine::playing([raw(reply.clone()), Script::answer("right")]);
        let gateway = Gateway::before([&engine]);
        assert_eq!(gateway.chat(&ask("Hi")).content(), "right", "{reply:.200}");
    }
}

#[test]
fn a_redirect_is_not_followed() {
    let elsewhere = Engine::telling("wrong");
    let location = format!("{}/chat/completions", elsewhere.url());
    let engine = Engine::playing([Script::status(307).header("location", &location)]);

    Gateway::before([&engine])
        .chat(&ask("Hi"))
        .assert_error(503, "no_capacity");

    assert!(elsewhere.requests().is_empty());
}

#[test]
fn a_host_name_is_resolved_and_sent() {
    let engine = Engine::telling("Hello");
    let url = engine.url().replace("127.0.0.1", "localhost");
    let gateway = Gateway::start(Config::routes([Route::new("a", url)]));

    assert_eq!(gateway.chat(&ask("Hi")).content(), "Hello");
    assert_eq!(
        engine.request(0).headers["host"],
        format!("localhost:{}", engine.address().port())
    );
}

fn behind_tls(engine: &Engine, authority: &str) -> Gateway {
    let home = Home::new(Config::routes([
        Route::new("a", engine.url()).with("ca_file = 'ca.pem'")
    ]));
    home.write("ca.pem", authority);
    home.start()
}

#[test]
fn https_works_with_a_routes_own_authority() {
    let certificate = Certificate::for_loopback();
    let answer = "word ".repeat(2000);
    let engine = Engine::with_tls(&certificate, Script::answer(&answer));
    let gateway = behind_tls(&engine, &certificate.authority);
    let mut request = ask("Hi");
    request["messages"][0]["content"] = "long ".repeat(2000).into();

    for _ in 0..3 {
        assert_eq!(gateway.stream(&request).finish().complete_content(), answer);
    }
}

#[test]
fn a_conversation_arrives_whole_in_however_many_pieces_and_writes() {
    let message = |(number, size): (usize, usize)| {
        let role = ["user", "assistant"][number % 2];
        json!({"role": role, "content": format!("{number:06}\n").repeat(size / 8)})
    };
    let sizes = [[8, 504, 512, 520].repeat(1000), vec![12_000_000]].concat();
    let messages: Value = sizes.into_iter().enumerate().map(message).collect();
    let request = json!({"model": MODEL, "messages": messages});

    let certificate = Certificate::for_loopback();
    let plain = Engine::telling("Yes");
    let secure = Engine::with_tls(&certificate, Script::answer("Yes"));
    for engine in [plain, secure] {
        let route = Route::new("a", engine.url()).with("ca_file = 'ca.pem'");
        let model = Model::new(MODEL, [route]).with("context_length = 10_000_000");
        let home = Home::new(Config::new([model]));
        home.write("ca.pem", &certificate.authority);
        assert_eq!(home.start().chat(&request).content(), "Yes");
        assert!(engine.request(0).json["messages"] == request["messages"]);
    }
}

#[test]
fn https_works_with_the_systems_authorities() {
    let certificate = Certificate::for_loopback();
    let engine = Engine::with_tls(&certificate, Script::answer("Hello"));
    let home = Home::new(Config::routes([Route::new("a", engine.url())]));
    let roots = home.write("roots.pem", &certificate.authority);

    let gateway = home
        .with_env("SSL_CERT_FILE", roots.to_str().unwrap())
        .start();

    assert_eq!(gateway.chat(&ask("Hi")).content(), "Hello");
}

#[test]
fn nothing_is_sent_to_an_upstream_whose_certificate_is_wrong() {
    let (ours, misnamed) = (
        Certificate::for_loopback(),
        Certificate::for_hosts(&["other.test"]),
    );
    for (shown, trusted) in [
        (&Certificate::for_loopback(), &ours),
        (&misnamed, &misnamed),
    ] {
        let engine = Engine::with_tls(shown, Script::answer("Hello"));
        let mut gateway = behind_tls(&engine, &trusted.authority);

        gateway.chat(&ask("Hi")).assert_error(503, "no_capacity");

        assert!(engine.requests().is_empty() && engine.page_requests().is_empty());
        gateway.process.wait_for_log("certificate");
    }
}

#[test]
fn a_client_that_leaves_cancels_an_https_upstream() {
    let certificate = Certificate::for_loopback();
    let engine = Engine::with_tls(&certificate, Script::answer("a b").after(1, Script::hang));
    let gateway = behind_tls(&engine, &certificate.authority);

    for number in 0..2 {
        assert_eq!(gateway.stream(&ask("Hi")).take_content(1), "a");
        eventually("the upstream to be cancelled", || {
            engine.request(number).hung_up()
        });
    }
}

#[test]
fn probes_and_served_requests_arrive_with_the_same_headers() {
    let engine = Engine::playing([Script::answer("Hello")]);
    let route = Route::new("a", engine.url()).with("probe = true\napi_key_env = 'ENGINE_KEY'");
    let home = Home::new(Config::routes([route])).with_env("ENGINE_KEY", "secret");
    let gateway = home.start();
    let probe = engine.request(0);
    gateway.chat(&ask("From a client")).ok();
    let mut requests = engine.requests().into_iter();
    let served = requests.find(|it| it.contains("From a client")).unwrap();

    // The order is compared too, since a different client would write another.
    let headers = |request: &Recorded| {
        let all = request.headers.iter();
        let fixed = all.filter(|(name, _)| *name != "content-length" && *name != "x-request-id");
        let lines = fixed.map(|(name, value)| format!("{name}: {}", value.to_str().unwrap()));
        lines.collect::<Vec<_>>()
    };
    assert_eq!(headers(&probe), headers(&served));
    assert_eq!(probe.target, served.target);
    assert_eq!(probe.headers["authorization"], "Bearer secret");
    assert_eq!(probe.headers["accept"], "text/event-stream");
    assert_eq!(probe.headers["content-type"], "application/json");
}

#[test]
fn polls_use_a_connection_again() {
    let engine = Engine::telling("Hello");
    let _gateway = Gateway::before([&engine]);
    eventually("two polls on one connection", || {
        let mut polls = engine.page_requests();
        polls.retain(|poll| poll.target == "/metrics");
        polls
            .windows(2)
            .any(|pair| pair[0].connection == pair[1].connection)
    });
}

#[test]
fn a_live_check_names_why_a_page_could_not_be_read() {
    let with_pages = |script: Script| {
        let engine = Engine::telling("Hello");
        engine.set_page("/health", script.clone());
        engine.set_page("/v1/models", script);
        engine
    };
    let untrusted = Engine::with_tls(&Certificate::for_loopback(), Script::answer("Hello"));
    let mut stopped = Engine::telling("Hello");
    stopped.stop();
    let cut = raw("HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\n{").close();
    let huge = Script::text(&" ".repeat(17 << 20));

    for (engine, cause) in [
        (stopped, "cannot connect (connection refused)"),
        (untrusted, "TLS failed (invalid peer certificate"),
        (with_pages(Script::stream().close()), "the connection broke"),
        (with_pages(cut), "the connection broke"),
        (
            with_pages(huge),
            "the connection broke (the page is larger than 16 MiB)",
        ),
        (with_pages(Script::status(503)), "HTTP 503"),
    ] {
        let route = Route::new("a", engine.url()).with("ca_file = 'ca.pem'");
        let home = Home::new(Config::routes([route]));
        home.write("ca.pem", Certificate::for_loopback().authority);
        let checked = home.keln(&["check", "--live"]);
        let said = [checked.failure(), &checked.stdout].concat();
        assert!(said.contains(cause), "{said}");
    }
}
