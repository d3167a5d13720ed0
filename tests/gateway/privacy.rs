//! A canary goes down every error path at the most verbose log level, and must turn up nowhere.

use std::fs;

use crate::support::*;

const CANARY: &str = "canary7f3a";

#[test]
fn no_prompt_or_completion_reaches_a_log_a_file_a_metric_or_an_error() {
    let engine = Engine::playing([Script::answer(CANARY)]);
    let search = Engine::telling("");
    search.set_page("/search", Script::error(500, CANARY));
    let collector = Engine::telling("");
    collector.set_page("/v1/traces", Script::text(""));
    let failures = upstream_failures();

    // A model for each failure, so that no ejection keeps the canary from a later one.
    let failing: Vec<_> = failures
        .into_iter()
        .map(|script| Engine::playing([script]))
        .collect();
    let ids: Vec<_> = (0..failing.len())
        .map(|index| format!("failing-{index}"))
        .collect();
    let model = |id: &str, engine: &Engine| {
        Model::new(
            id,
            [Route::new(id.trim_start_matches("test/"), engine.url())],
        )
    };
    let counted = model(MODEL, &engine).with(&format!("tokenizer = {:?}", tools::tokenizer()));
    let models = ids
        .iter()
        .zip(&failing)
        .map(|(id, engine)| model(id, engine))
        .chain([counted]);
    let settings = format!(
        "log_level = 'trace'\nlimits = {{ body_bytes = 500_000 }}\nsearch = {{ backend = 'searxng', url = 'http://{}', price = '1' }}",
        search.address()
    );
    let telemetry = format!("telemetry.otlp_endpoint = '{}'", collector.address());
    let mut gateway = Home::new(Config::new(models).with(&settings).with(&telemetry))
        .with_env("RUST_BACKTRACE", "1")
        .start();

    for reply in refusals(&gateway) {
        assert!(
            reply.status >= 400 && !reply.text().contains(CANARY),
            "{reply:?}"
        );
    }
    std::thread::scope(|scope| {
        for id in &ids {
            scope.spawn(|| ask_in_every_way(&gateway.client, id));
        }
    });
    assert!(
        failing
            .iter()
            .all(|engine| engine.request(0).contains(CANARY))
    );
    assert_eq!(
        gateway
            .chat(&json!({"model": CANARY, "messages": ask(CANARY)["messages"]}))
            .status,
        404
    );
    assert!(!search.page_requests().is_empty());
    let reply = gateway
        .with_header("traceparent", CANARY)
        .chat(&ask(CANARY));
    assert_eq!(reply.content(), CANARY);
    gateway.home.record(reply.header("x-request-id").unwrap());
    engine.set_behaviour(|_| Script::answer(CANARY).after(1, Script::hang));
    gateway.stream(&ask(CANARY)).take_content(1);

    for page in ["/metrics", "/routes"] {
        assert!(
            !gateway.admin.get(page).text().contains(CANARY),
            "in {page}"
        );
    }
    assert_no_file_holds_it(&gateway.home);
    gateway.process.signal(Signal::TERM);
    assert!(gateway.process.wait().success());
    assert_no_file_holds_it(&gateway.home);
    let exports = collector.page_requests();
    let is_exported = |text: &str| {
        (exports.iter()).any(|it| memchr::memmem::find(&it.body, text.as_bytes()).is_some())
    };
    assert!(
        is_exported("failing-0") && !is_exported(CANARY),
        "in the spans"
    );
    let log = gateway.process.log();
    assert!(
        log.contains("failing-0"),
        "the failures were not logged at all"
    );
    assert!(
        !log.contains(CANARY) && !log.contains(&gateway.key),
        "in the log"
    );
}

/// Requests that never reach an engine.
fn refusals(client: &Client) -> Vec<Reply> {
    let with = |field: &str, value: Value| {
        let mut request = ask(CANARY);
        request[field] = value;
        client.chat(&request)
    };
    let image = |url: String| {
        with(
            "messages",
            json!([{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}]),
        )
    };
    let schema = |schema: Value| {
        with(
            "response_format",
            json!({"type": "json_schema", "json_schema": {"name": "s", "schema": schema}}),
        )
    };
    let raw = |framing: &str, body: &str| {
        client
            .connect()
            .send(client.head("POST", CHAT, framing) + body)
            .reply()
    };
    let body = ask(CANARY).to_string();
    vec![
        client.with_key(CANARY).chat(&ask(CANARY)),
        client.post(&format!("/v1/{CANARY}?q={CANARY}"), &ask(CANARY)),
        client.send("POST", CHAT, CANARY),
        client.send("POST", CHAT, &body[..body.len() - 4]),
        client.send("POST", CHAT, body.clone() + CANARY),
        client.send("POST", CHAT, body.replace(CANARY, &format!("{CANARY}\\x"))),
        client.send(
            "POST",
            CHAT,
            body.bytes()
                .map(|byte| if byte == b'u' { 0xff } else { byte })
                .collect::<Vec<_>>(),
        ),
        client.send(
            "POST",
            CHAT,
            format!("{{\"messages\":{}\"{CANARY}\"", "[".repeat(200)),
        ),
        client.chat(&ask(&CANARY.repeat(20_000))),
        client.chat(&ask(&CANARY.repeat(60_000))),
        with("model", "absent".into()),
        with("temperature", CANARY.into()),
        with("messages", CANARY.into()),
        with("messages", json!([{"role": CANARY, "content": CANARY}])),
        with(
            "messages",
            json!([{"role": "user", "content": [{"type": CANARY, "text": CANARY}]}]),
        ),
        with("tools", json!([{"type": "function", "function": CANARY}])),
        image(format!("data:{CANARY}")),
        image(format!("{CANARY}://")),
        schema(json!({"type": CANARY})),
        schema(json!({"type": "string", "pattern": format!("({CANARY}")})),
        client.post(
            "/v1/responses",
            &json!({"model": MODEL, "input": [{"type": CANARY}]}),
        ),
        client.post(
            "/v1/responses",
            &json!({"model": MODEL, "input": CANARY, "previous_response_id": CANARY}),
        ),
        raw("transfer-encoding: chunked\r\n", &format!("{CANARY}\r\n")),
        raw(&format!("{CANARY}\r\n"), ""),
    ]
}

/// Engines quote their input when they fail, and their output is as private as a prompt.
fn upstream_failures() -> Vec<Script> {
    let statuses =
        [400, 401, 404, 413, 422, 429, 500, 503].map(|status| Script::error(status, CANARY));
    let begun = || Script::stream().role().reasoning(CANARY).content(CANARY);
    let search = json!({"query": CANARY}).to_string();
    let others = [
        Script::error(
            400,
            &format!("maximum context length is exceeded by {CANARY}"),
        ),
        Script::status(502).header("x-echo", CANARY).bytes(CANARY),
        Script::text(CANARY),
        Script::stream().wire(format!("{CANARY}\r\n\r\n")),
        Script::stream()
            .event(json!({"error": {"message": CANARY, "type": CANARY, "code": CANARY}})),
        Script::stream().event(json!({"choices": CANARY})),
        Script::stream().bytes(format!("data: {{\"{CANARY}\n\n")),
        begun().close(),
        begun().wire(format!("{CANARY}\r\n")),
        begun().end("abort"),
        begun().end(CANARY),
        begun()
            .finish("stop")
            .usage_as(json!({"prompt_tokens": CANARY}))
            .done(),
        begun().call(0, CANARY, "{}").end("tool_calls"),
        begun().call(0, "count", CANARY).end("tool_calls"),
        begun()
            .call(0, "count", &json!({"n": CANARY}).to_string())
            .end("tool_calls"),
        begun().call(0, "web_search", &search).end("tool_calls"),
        Script::answer(&json!({"n": CANARY}).to_string()),
    ];
    [&statuses[..], &others].concat()
}

fn ask_in_every_way(client: &Client, model: &str) {
    let schema = json!({"type": "object", "properties": {"n": {"type": "integer", "description": CANARY}}, "required": ["n"]});
    let mut request = ask(CANARY);
    request["model"] = model.into();
    request["user"] = CANARY.into();
    request["web_search_options"] = json!({});
    request["tools"] = json!([{"type": "function", "function": {"name": "count", "strict": true, "parameters": schema}}]);
    request["response_format"] =
        json!({"type": "json_schema", "json_schema": {"name": "s", "schema": schema}});
    let whole = client.chat(&request);
    assert!(
        whole.status == 200 || !whole.text().contains(CANARY),
        "{whole:?}"
    );

    let responses = json!({"model": model, "input": CANARY});
    for mut events in [
        client.stream(&request),
        client.stream_from("/v1/responses", &responses),
    ] {
        while let Some(chunk) = events.next_chunk() {
            let errors = json!([chunk["error"], chunk["response"]["error"]]);
            assert!(!errors.to_string().contains(CANARY), "{chunk}");
        }
    }
}

#[track_caller]
fn assert_no_file_holds_it(home: &Home) {
    for entry in fs::read_dir(home.path()).unwrap() {
        let path = entry.unwrap().path();
        let bytes = fs::read(&path).unwrap();
        assert_eq!(
            memchr::memmem::find(&bytes, CANARY.as_bytes()),
            None,
            "in {path:?}"
        );
    }
}
