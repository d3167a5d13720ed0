//! Replies that are not streamed, from an engine that takes its time, have their tokens joined by the
//! engine, or else are read in batches.

use std::time::Duration;

use crate::support::*;

const TEXT: &str = "One two three four five six seven eight.";
const GAP: Duration = Duration::from_millis(60);

fn slowly(request: &Recorded) -> Script {
    Script::telling(request, TEXT).paced(GAP)
}

fn was_asked_to_close(engine: &Engine) -> bool {
    let last = engine.requests().pop().unwrap();
    last.headers
        .get("connection")
        .is_some_and(|it| it == "close")
}

fn asked_tokens_per_chunk(request: &Recorded) -> Option<u64> {
    request.json["stream_interval"].as_u64()
}

/// Joins its words as vLLM does, with a pause before each chunk but the first.
fn joining(request: &Recorded, pause: Duration) -> Script {
    let Some(tokens) = asked_tokens_per_chunk(request) else {
        return slowly(request);
    };
    let words = Vec::from_iter(TEXT.split_inclusive(' '));
    let first = Script::stream().role().content(words[0]);
    let add = |script: Script, words: &[&str]| script.sleep(pause).content(&words.concat());
    let script = words[1..].chunks(tokens as usize).fold(first, add);
    (script.finish("stop").usage(5, 8).without_running_usage()).done()
}

/// A gateway that asks its engine to join tokens.
fn asking_to_join() -> (Engine, Gateway) {
    let engine = Engine::new(|request| joining(request, 7 * GAP));
    let gateway = Gateway::before([&engine]);
    eventually("a request for joined tokens", || {
        assert_eq!(gateway.chat(&ask("Hi")).content(), TEXT);
        asked_tokens_per_chunk(&engine.requests().pop().unwrap()).is_some()
    });
    (engine, gateway)
}

#[test]
fn only_a_plain_reply_that_nobody_watches_has_its_tokens_joined() {
    let (engine, gateway) = asking_to_join();
    assert!(!was_asked_to_close(&engine));
    let tool = json!({"type": "function", "function": {"name": "look"}});
    for (field, value) in [
        ("stream", json!(true)),
        ("stop", json!(["never"])),
        ("tools", json!([tool])),
        ("logprobs", json!(true)),
    ] {
        let mut request = ask("Hi");
        request[field] = value;
        assert_eq!(gateway.chat(&request).status, 200);
        let sent = engine.requests().pop().unwrap();
        assert_eq!(asked_tokens_per_chunk(&sent), None, "{field}");
    }
}

#[test]
fn a_slow_chunk_of_joined_tokens_is_no_stall_but_a_hang_is() {
    let (engine, gateway) = asking_to_join();
    let before = engine.requests().len();
    engine.set_behaviour(move |request| match request.number - before {
        0 => joining(request, Duration::from_secs(3)),
        1 => slowly(request).after(1, Script::hang),
        _ => slowly(request),
    });
    for attempts in [1, 3] {
        assert_eq!(gateway.chat(&ask("Hi")).content(), TEXT);
        assert_eq!(engine.requests().len(), before + attempts);
    }
}

/// A gateway that has learned how slow its engine is, and that it does not join tokens.
fn batching() -> (Engine, Gateway) {
    let engine = Engine::new(slowly);
    let gateway = Gateway::before([&engine]);
    eventually("a reply to be read in batches", || {
        assert_eq!(gateway.chat(&ask("Hi")).content(), TEXT);
        was_asked_to_close(&engine)
    });
    (engine, gateway)
}

#[test]
fn a_reply_that_is_watched_is_read_token_by_token() {
    let (engine, gateway) = batching();
    let mut with_stop = ask("Hi");
    with_stop["stop"] = json!(["never"]);
    for request in [ask_streamed("Hi"), with_stop] {
        assert_eq!(gateway.chat(&request).status, 200);
        assert!(!was_asked_to_close(&engine), "{request}");
    }
}

#[test]
fn a_stall_between_batches_is_noticed() {
    let (engine, gateway) = batching();
    let stalled = engine.requests().len();
    engine.set_behaviour(move |request| match request.number == stalled {
        true => slowly(request).after(3, Script::hang),
        false => slowly(request),
    });
    assert_eq!(gateway.chat(&ask("Hi")).content(), TEXT);
    eventually("the hang-up", || engine.request(stalled).hung_up());
}

#[test]
fn a_long_reply_is_no_stall_and_arrives_whole() {
    let (engine, gateway) = batching();
    let (text, before) = ("word ".repeat(900) + "end.", engine.requests().len());
    let told = text.clone();
    engine.set_behaviour(move |it| Script::telling(it, &told).paced(Duration::from_millis(4)));
    assert_eq!(gateway.chat(&ask("Hi")).content(), text);
    assert_eq!(engine.requests().len(), before + 1);
}

#[test]
fn a_client_that_leaves_pays_for_the_tokens_that_had_not_been_read() {
    let (engine, gateway) = batching();
    let before = engine.requests().len();
    let script = |request: &Recorded| {
        let pause = |script: Script| script.sleep(GAP);
        Script::telling(request, TEXT)
            .after(5, Script::hang)
            .after(1, pause)
    };
    engine.set_behaviour(script);
    let mut connection = gateway.connect();
    connection.send(gateway.encode_chat(&ask("Hi")));
    engine.request(before).bytes_sent_once_blocked();
    drop(connection);

    let charge = wait_for("the charge", || {
        let mut charges = gateway.charges().into_iter();
        charges.find(|charge| charge["outcome"] == "client_left")
    });
    assert_eq!(charge["completion_tokens"], 5, "{charge}");
}
