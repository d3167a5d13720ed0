//! Replies that are not streamed, from an engine that takes its time, are read in batches.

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

/// A gateway that has learned how slow its engine is.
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
