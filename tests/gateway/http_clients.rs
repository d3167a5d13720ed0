//! HTTP/1.1 as clients speak it, well or badly.

use std::net::Shutdown;
use std::thread::sleep;
use std::time::Duration;

use crate::support::*;

const MODELS: &str = "GET /v1/models HTTP/1.1\r\nhost: keln\r\n\r\n";
const CHUNKED: &str = "transfer-encoding: chunked\r\n";

fn start() -> (Engine, Gateway) {
    let engine = Engine::telling("Hello there");
    let config = Config::routes([Route::new("a", engine.url())]);
    (
        engine,
        Gateway::start(config.with("limits = { body_bytes = 100_000 }")),
    )
}

#[track_caller]
fn assert_refused_and_closed(gateway: &Gateway, request: &str, status: u16, code: &str) {
    let mut connection = gateway.connect();
    connection.send(request).reply().assert_error(status, code);
    assert!(connection.is_closed(), "{request:.300}");
}

#[test]
fn pipelined_requests_are_answered_in_order() {
    let (_engine, gateway) = start();
    let (streamed, whole) = (
        gateway.encode_chat(&ask_streamed("1")),
        gateway.encode_chat(&ask("2")),
    );
    let mut connection = gateway.connect();

    connection.send([&streamed, MODELS.as_bytes(), &whole].concat());

    assert_eq!(
        connection.reply().streamed().complete_content(),
        "Hello there"
    );
    assert_eq!(connection.reply().ok()["object"], "list");
    assert_eq!(connection.reply().content(), "Hello there");
}

#[test]
fn a_request_sent_during_a_stream_is_kept_for_after_it() {
    let gate = Gate::default();
    let engine = Engine::playing([Script::answer("a b").after(1, |script| script.wait(&gate))]);
    let gateway = Gateway::before([&engine]);
    let mut events = gateway.stream(&ask("Hi"));
    events.take_content(1);

    events.connection.send(MODELS);
    sleep(Duration::from_millis(100));
    gate.open();

    while events.next_event().is_some() {}
    assert_eq!(events.head().streamed().complete_content(), "a b");
    assert_eq!(events.connection.reply().ok()["object"], "list");
}

#[test]
fn a_request_may_arrive_a_byte_at_a_time_after_blank_lines() {
    let (_engine, gateway) = start();
    let mut connection = gateway.connect();

    for byte in [b"\r\n\r\n", &gateway.encode_chat(&ask("Hi"))[..]].concat() {
        connection.send([byte]);
        sleep(Duration::from_micros(500));
    }

    assert_eq!(connection.reply().content(), "Hello there");
}

#[test]
fn chunk_extensions_and_trailers_are_ignored() {
    let (_engine, gateway) = start();
    let body = ask("Hi").to_string();
    let (first, rest) = body.split_at(10);
    let head = gateway.head("POST", CHAT, CHUNKED);
    let chunks = format!(
        "A;name=value\r\n{first}\r\n{:x}\r\n{rest}\r\n0;last\r\nx-sum: 1\r\n\r\n",
        rest.len()
    );
    let mut connection = gateway.connect();

    assert_eq!(
        connection.send(head + &chunks).reply().content(),
        "Hello there"
    );
    assert_eq!(connection.send(MODELS).reply().status, 200);
}

#[test]
fn framing_that_could_smuggle_a_request_ends_the_connection() {
    let (engine, gateway) = start();
    let endless_extension = format!("2;{}\r\n{{}}\r\n0\r\n\r\n", "x".repeat(40_000));
    let endless_trailers = format!("2\r\n{{}}\r\n0\r\n{}\r\n", "x: y\r\n".repeat(10_000));

    for (framing, body) in [
        (
            "content-length: 5\r\ntransfer-encoding: chunked\r\n",
            "0\r\n\r\n",
        ),
        ("content-length: 0\r\ncontent-length: 2\r\n", "{}"),
        (&CHUNKED.repeat(2), "0\r\n\r\n"),
        ("transfer-encoding: gzip\r\n", ""),
        ("content-length: -2\r\n", "{}"),
        ("content-length : 2\r\n", "{}"),
        (CHUNKED, "\r\n\r\n"),
        (CHUNKED, "1\r\n{}\r\n0\r\n\r\n"),
        (CHUNKED, "10000000000000002\r\n{}\r\n0\r\n\r\n"),
        (CHUNKED, &endless_extension),
        (CHUNKED, &endless_trailers),
    ] {
        let request = gateway.head("POST", CHAT, framing) + body + MODELS;
        assert_refused_and_closed(&gateway, &request, 400, "invalid_request");
    }
    assert!(engine.requests().is_empty());
}

#[test]
fn what_is_not_http_is_refused_at_once() {
    let (_engine, gateway) = start();
    for request in [
        "GET /v1/models HTTP/1.1\nhost: keln\n\n",
        "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
        "GET /v1/mo dels HTTP/1.1\r\n\r\n",
        "GET /\0 HTTP/1.1\r\n\r\n",
        "hello\r\n\r\n",
    ] {
        assert_refused_and_closed(&gateway, request, 400, "invalid_request");
    }
}

#[test]
fn a_head_is_limited_in_bytes_and_in_headers() {
    let (_engine, gateway) = start();
    let head = |headers: &str| format!("GET /v1/models HTTP/1.1\r\n{headers}\r\n");
    let of_size = |bytes: usize| {
        head(&format!(
            "x: {}\r\n",
            "y".repeat(bytes - head("x: \r\n").len())
        ))
    };
    let huge_name = head(&format!("{}: y\r\n", "x".repeat(65_536)));

    for request in [
        of_size(32 * 1024 + 1),
        head(&"x: y\r\n".repeat(97)),
        huge_name,
    ] {
        assert_refused_and_closed(&gateway, &request, 431, "request_too_large");
    }
    for request in [of_size(32 * 1024), head(&"x: y\r\n".repeat(96))] {
        assert_eq!(gateway.connect().send(request).reply().status, 200);
    }
}

#[test]
fn a_body_is_limited_by_its_declared_and_by_its_running_size() {
    let (_engine, gateway) = start();
    let declared = gateway.head("POST", CHAT, "content-length: 100001\r\n");
    let running =
        gateway.head("POST", CHAT, CHUNKED) + &format!("2710\r\n{:10000}\r\n", "").repeat(11);

    assert_refused_and_closed(&gateway, &declared, 413, "request_too_large");
    assert_refused_and_closed(&gateway, &running, 413, "request_too_large");
    let body = ask("Hi").to_string();
    let at_the_limit = " ".repeat(100_000 - body.len()) + &body;
    assert_eq!(
        gateway.send("POST", CHAT, at_the_limit).content(),
        "Hello there"
    );
}

#[test]
fn a_client_that_sends_all_before_reading_still_gets_its_refusal() {
    let (_engine, gateway) = start();
    let request = gateway.encode("POST", CHAT, &vec![b' '; 8_000_000]);

    gateway
        .connect()
        .send(request)
        .reply()
        .assert_error(413, "request_too_large");
}

#[test]
fn continue_is_sent_only_after_the_key_and_the_size_have_passed() {
    let (_engine, gateway) = start();
    let body = ask("Hi").to_string();
    let expecting = |client: &Client, bytes: usize| {
        client.head(
            "POST",
            CHAT,
            &format!("expect: 100-continue\r\ncontent-length: {bytes}\r\n"),
        )
    };

    let mut connection = gateway.connect();
    assert_eq!(
        connection
            .send(expecting(&gateway, body.len()))
            .reply()
            .status,
        100
    );
    assert_eq!(connection.send(&body).reply().content(), "Hello there");

    assert_refused_and_closed(
        &gateway,
        &expecting(&gateway.without_key(), 10),
        401,
        "invalid_api_key",
    );
    assert_refused_and_closed(
        &gateway,
        &expecting(&gateway, 200_000),
        413,
        "request_too_large",
    );
}

#[test]
fn replies_with_no_body_leave_the_connection_usable() {
    let (_engine, gateway) = start();
    let mut connection = gateway.connect();

    let head = connection.send(MODELS.replace("GET", "HEAD")).reply_head();
    let missing = connection
        .send("HEAD /nothing HTTP/1.1\r\n\r\n")
        .reply_head();
    let preflight = connection.send(MODELS.replace("GET", "OPTIONS")).reply();
    let models = connection.send(MODELS).reply();

    assert_eq!(
        [head.status, missing.status, preflight.status, models.status],
        [200, 404, 204, 200]
    );
    assert_eq!(
        head.header("content-length"),
        models.header("content-length")
    );
}

#[test]
fn an_http_1_0_client_gets_a_stream_without_chunks() {
    let (_engine, gateway) = start();
    let request = String::from_utf8(gateway.encode_chat(&ask_streamed("Hi"))).unwrap();

    let reply = gateway
        .connect()
        .send(request.replace("HTTP/1.1", "HTTP/1.0"))
        .reply();

    assert_eq!(reply.header("transfer-encoding"), None);
    assert_eq!(reply.streamed().complete_content(), "Hello there");
}

#[test]
fn connection_close_is_obeyed() {
    let (_engine, gateway) = start();
    let mut connection = gateway.connect();

    connection.send(
        gateway
            .with_header("connection", "close")
            .encode_chat(&ask("Hi")),
    );

    assert_eq!(connection.reply().content(), "Hello there");
    assert!(connection.is_closed());
}

#[test]
fn a_client_that_leaves_cancels_its_upstream() {
    let close: fn(Connection) -> Option<Connection> = |_| None;
    let reset: fn(Connection) -> Option<Connection> = |connection| {
        socket2::SockRef::from(&connection.socket)
            .set_linger(Some(Duration::ZERO))
            .unwrap();
        None
    };
    let half_close: fn(Connection) -> Option<Connection> = |connection| {
        connection.socket.shutdown(Shutdown::Write).unwrap();
        Some(connection)
    };

    for tokens in [0, 2] {
        let engine = Engine::playing([Script::answer("a b c").after(tokens, Script::hang)]);
        let gateway = Gateway::before([&engine]);
        for (leave, request) in [close, reset, half_close]
            .map(|leave| [(leave, ask("Hi")), (leave, ask_streamed("Hi"))])
            .concat()
        {
            let number = engine.requests().len();
            let mut connection = gateway.connect();
            connection.send(gateway.encode_chat(&request));
            let upstream = engine.request(number);

            let _still_open = leave(connection);

            eventually("the upstream to be cancelled", || upstream.hung_up());
        }
        eventually("a charge for each", || gateway.charges().len() == 6);
        assert_eq!(engine.requests().len(), 6);
    }
}

#[test]
fn a_slow_client_slows_its_upstream_and_loses_nothing() {
    const TOKENS: usize = 3500;
    let token = "x".repeat(8000);
    let one = Script::stream().content(&token);
    let engine = Engine::playing([one.repeated(TOKENS).end("stop")]);
    let gateway = Gateway::before([&engine]);
    let mut events = gateway.stream(&ask("Hi"));
    events.take_content(1);

    let upstream = engine.request(0);
    let sent = upstream.bytes_sent_once_blocked();
    assert!(
        sent < TOKENS * token.len() * 3 / 4,
        "{sent} bytes were taken from the engine"
    );

    assert_eq!(
        events.finish().complete_content().len(),
        TOKENS * token.len()
    );
    assert_eq!(engine.requests().len(), 1, "a slow client is no stall");
}

#[test]
fn a_client_that_ends_its_stream_with_a_damaged_tls_record_is_charged() {
    let token = Script::stream().content(&"x".repeat(8000));
    let engine = Engine::playing([token.repeated(3500).end("stop")]);
    let config = Config::routes([Route::new("a", engine.url())]);
    let home = Home::new(config.with("tls = { cert = 'cert.pem', key = 'key.pem' }"));
    let certificate = Certificate::for_loopback();
    home.write("cert.pem", &certificate.certificate);
    home.write("key.pem", &certificate.key);
    let gateway = home.start();
    let mut request = ask("Hi");
    request["stream"] = true.into();
    let client = gateway.trusting(&certificate);
    let mut connection = client.connect();
    connection.send(client.encode_chat(&request));

    engine.request(0).bytes_sent_once_blocked();
    let record = [&[0x17, 3, 3, 0, 32][..], &[0; 32]].concat();
    std::io::Write::write_all(&mut connection.socket, &record).unwrap();
    eventually("the charge", || gateway.charges().len() == 1);
}
