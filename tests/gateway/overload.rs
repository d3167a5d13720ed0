//! Too many, too large and too slow clients harm nobody else.

use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use crate::support::*;

/// Says "a b", and to the prompt "hold" says only "a" until the gate opens.
fn holding_engine(gate: &Gate) -> Engine {
    let gate = gate.clone();
    Engine::new(move |request| match Script::telling(request, "a b") {
        script if request.contains("hold") => script
            .after(usize::from(request.prefill().is_empty()), |script| {
                script.wait(&gate)
            }),
        script => script,
    })
}

fn home(engine: &Engine, limits: &str) -> Home {
    let model =
        Model::new(MODEL, [Route::new("a", engine.url())]).with("context_length = 10_000_000");
    Home::new(Config::new([model]).with(&format!("limits = {{ {limits} }}")))
}

fn held_stream(client: &Client, prompt: &str) -> Events {
    let mut events = client.stream(&ask(&format!("hold {prompt}")));
    assert_eq!(events.take_content(1), "a");
    events
}

#[track_caller]
fn assert_overloaded(reply: &Reply) {
    reply.assert_error(503, "overloaded");
    assert!(reply.header("retry-after").is_some(), "{reply:?}");
}

#[track_caller]
fn wait_until_served(client: &Client) {
    eventually("a request to be served", || {
        let mut connection = client.connect();
        let reply = connection
            .try_send(client.encode_chat(&ask("Hi")))
            .and_then(|()| connection.try_reply());
        reply.is_ok_and(|reply| reply.status == 200)
    });
}

#[test]
fn past_the_connection_limit_clients_are_told_to_retry_and_streams_go_on() {
    let gate = Gate::default();
    let engine = holding_engine(&gate);
    let gateway = home(&engine, "connections = 4").start();
    let other = gateway
        .client
        .with_key(&gateway.home.workspace("other", "1"));
    wait_until_served(&other);
    let mut streams = Vec::new();
    for client in [&gateway.client, &other] {
        streams.push(held_stream(client, ""));
    }
    let unfinished_bodies: Vec<_> = (0..2).map(|_| begin_body(&gateway, 100)).collect();

    assert_overloaded(&gateway.get("/v1/models"));
    assert_eq!(gateway.admin.get("/healthz").status, 200);

    gate.open();
    for stream in streams {
        assert_eq!(stream.finish().complete_content(), "a b");
    }
    drop(unfinished_bodies);
    wait_until_served(&gateway);
}

/// A connection from which the gateway now expects a body.
fn begin_body(client: &Client, bytes: usize) -> Connection {
    let head = client.head(
        "POST",
        CHAT,
        &format!("expect: 100-continue\r\ncontent-length: {bytes}\r\n"),
    );
    let mut connection = client.connect();
    assert_eq!(connection.send(head).reply().status, 100);
    connection
}

#[test]
fn idle_connections_give_way_to_clients_with_work() {
    let engine = Engine::telling("Hello");
    let gateway = home(&engine, "connections = 8").start();
    // Each of these keeps its own time-out away, so only making room can close it.
    let dashboard = gateway.head("POST", "/dashboard/api", "content-length: 16000\r\n");
    let models = gateway.encode("GET", "/v1/models", b"");
    for (opening, trickle) in [(dashboard.as_bytes(), &b" "[..]), (&models, &models)] {
        let crowd: Vec<_> = (0..8).map(|_| gateway.connect()).collect();
        thread::scope(|scope| {
            let stop = Gate::default();
            for mut connection in crowd {
                connection.send(opening);
                let stop = stop.clone();
                scope.spawn(move || {
                    let deadline = Instant::now() + 2 * PATIENCE;
                    while !stop.is_open()
                        && Instant::now() < deadline
                        && connection.try_send(trickle).is_ok()
                    {
                        sleep(Duration::from_millis(200));
                    }
                });
            }

            wait_until_served(&gateway);
            stop.open();
        });
    }
}

#[test]
fn a_request_that_cannot_be_served_is_refused_without_waiting_for_its_body() {
    let engine = Engine::telling("Hello");
    let gateway = Gateway::before([&engine]);
    let keln = |arguments: &[&str]| gateway.home.keln(arguments).ok().trim().to_owned();
    keln(&["workspace", "create", "penniless"]);
    let penniless = gateway
        .client
        .with_key(&keln(&["key", "create", "penniless"]));
    let limited = gateway
        .client
        .with_key(&gateway.home.workspace("limited", "1"));
    keln(&["workspace", "set", "limited", "--concurrent", "1"]);
    let head_only = |client: &Client| {
        let head = client.head("POST", CHAT, "content-length: 100\r\n");
        client.connect().send(head).reply()
    };

    head_only(&penniless).assert_error(402, "insufficient_quota");
    let _first = begin_body(&limited, 100);
    head_only(&limited).assert_error(429, "rate_limit_exceeded");
}

#[test]
fn no_workspace_can_take_all_the_connections() {
    let engine = Engine::telling("Hello");
    let gateway = home(&engine, "connections = 16").start();
    let other = gateway
        .client
        .with_key(&gateway.home.workspace("other", "1"));
    wait_until_served(&other);

    let _slow_bodies: Vec<_> = (0..12).map(|_| begin_body(&gateway, 100)).collect();

    assert_overloaded(&gateway.chat(&ask("Hi")));
    assert_eq!(other.chat(&ask("Hi")).content(), "Hello");
}

#[test]
fn clients_that_do_not_read_keep_no_slot_from_those_who_wait() {
    let flood = Script::stream()
        .content(&"x".repeat(8000))
        .repeated(2000)
        .end("stop");
    let engine = Engine::playing([flood, Script::answer("Hello")]);
    let route = Route::new("a", engine.url()).with("max_concurrent = 1");
    let gateway = Gateway::start(Config::routes([route]));
    let other = gateway
        .client
        .with_key(&gateway.home.workspace("other", "1"));
    let slow = gateway.stream(&ask("Hi"));
    assert!(engine.request(0).bytes_sent_once_blocked() < 16_000_000);

    assert_eq!(other.chat(&ask("Hi")).content(), "Hello");

    assert_eq!(slow.finish().complete_content().len(), 16_000_000);
}

#[test]
fn a_reply_counts_against_the_memory_limit() {
    let flood = Script::stream()
        .content(&"x".repeat(8000))
        .repeated(2000)
        .end("stop");
    let engine = Engine::playing([flood, Script::answer("Hello")]);
    let gateway = home(
        &engine,
        "body_bytes = 2_000_000, body_memory_bytes = 10_000_000",
    )
    .start();

    assert_overloaded(&gateway.chat(&ask("Hi")));

    assert_eq!(gateway.chat(&ask("Hi")).content(), "Hello");
    assert_eq!(gateway.charges().len(), 1);
}

#[test]
fn memory_for_bodies_is_limited_and_no_workspace_can_take_it_all() {
    let gate = Gate::default();
    let engine = holding_engine(&gate);
    let gateway = home(
        &engine,
        "body_bytes = 2_000_000, body_memory_bytes = 10_000_000",
    )
    .start();
    let other = gateway
        .client
        .with_key(&gateway.home.workspace("other", "1"));
    let large = ask(&format!("hold {}", "x".repeat(1_000_000)));

    let mut streams = Vec::new();
    let refusal = loop {
        let mut events = gateway.stream(&large);
        if events.head().status != 200 {
            break events.reply();
        }
        streams.push(events);
        assert!(streams.len() <= 10, "more is held than the limit allows");
    };

    assert_overloaded(&refusal);
    wait_until_served(&other);
    assert_eq!(other.chat(&ask(&"x".repeat(100_000))).content(), "a b");
    gate.open();
    for stream in streams {
        assert_eq!(stream.finish().complete_content(), "a b");
    }
    eventually("the memory to be returned", || {
        gateway.chat(&large).status == 200
    });
}

#[test]
fn bodies_that_are_declared_and_never_sent_hold_no_memory() {
    let engine = Engine::telling("Hello");
    let gateway = home(
        &engine,
        "body_bytes = 2_000_000, body_memory_bytes = 10_000_000",
    )
    .start();

    let _slow: Vec<_> = (0..50).map(|_| begin_body(&gateway, 2_000_000)).collect();

    assert_eq!(
        gateway.chat(&ask(&"x".repeat(1_000_000))).content(),
        "Hello"
    );
}

#[test]
fn running_out_of_descriptors_harms_no_stream_and_passes() {
    let gate = Gate::default();
    let engine = holding_engine(&gate);
    let mut gateway = home(&engine, "connections = 1000").start_under(&["prlimit", "--nofile=96"]);
    let stream = held_stream(&gateway, "");

    let _crowd: Vec<_> = (0..150).map(|_| gateway.connect()).collect();
    gateway.process.wait_for_log("could not accept");
    gate.open();

    assert_eq!(stream.finish().complete_content(), "a b");
    wait_until_served(&gateway);
    assert_eq!(gateway.charges().len(), 2);
}

#[test]
fn a_bad_key_is_refused_without_waiting_for_the_body() {
    let engine = Engine::telling("Hello");
    let gateway = Gateway::before([&engine]);
    let head =
        gateway
            .client
            .with_key("sk-keln-wrong")
            .head("POST", CHAT, "content-length: 1000000\r\n");
    let mut connection = gateway.connect();

    connection
        .send(head)
        .reply()
        .assert_error(401, "invalid_api_key");

    assert!(connection.is_closed());
}

#[test]
fn a_head_that_trickles_runs_out_of_time() {
    let engine = Engine::telling("Hello");
    let gateway = Gateway::before([&engine]);
    let mut connection = gateway.connect();
    connection.send("GET /v1/models HTTP/1.1\r\nx: ");
    let mut socket = connection.socket.try_clone().unwrap();
    std::thread::spawn(move || {
        while std::io::Write::write_all(&mut socket, b"y").is_ok() {
            sleep(Duration::from_millis(200));
        }
    });

    assert_eq!(gateway.chat(&ask("Hi")).content(), "Hello");
    connection.reply().assert_error(408, "request_timeout");
    assert!(connection.is_closed());
}

/// One test, because each of these takes a minute.
#[test]
fn clients_that_neither_send_nor_read_are_let_go() {
    let flood = Script::stream()
        .content(&"x".repeat(8000))
        .repeated(3500)
        .end("stop");
    let engine = Engine::playing([flood, Script::answer("Hello")]);
    let gateway = Gateway::before([&engine]);
    let mut silent = gateway.connect();
    let mut slow_body = begin_body(&gateway, 100);
    let never_reads = gateway.stream(&ask("Hi"));
    let upstream = engine.request(0);
    upstream.bytes_sent_once_blocked();

    assert_eq!(gateway.chat(&ask("Hi")).content(), "Hello");

    slow_body
        .send("{")
        .reply()
        .assert_error(408, "request_timeout");
    assert!(silent.is_closed());
    eventually("the upstream to be cancelled", || upstream.hung_up());
    assert!(
        !never_reads.reply().text().contains("[DONE]"),
        "a cut reply passed as complete"
    );
    eventually("both charges", || gateway.charges().len() == 2);
}
