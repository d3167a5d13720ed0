//! The fixtures that other tests trust, checked with no gateway between them.

use crate::support::*;

#[test]
fn the_fake_engine_continues_from_a_prefill_and_obeys_the_cap() {
    let engine = Engine::telling("one two three four");
    let mut request = ask("Count.");
    request["messages"][0] = json!({"role": "assistant", "content": "one"});
    request["max_tokens"] = 2.into();

    let stream = Client::new(engine.address()).stream(&request).finish();

    assert_eq!(stream.complete_content(), " two three");
    assert_eq!(stream.finish_reason(), "length");
    assert_eq!(stream.usage()["prompt_tokens"], PROMPT_TOKENS + 1);
}

#[test]
fn the_fake_engine_notices_a_hang_up_through_tls() {
    let certificate = Certificate::for_loopback();
    let engine = Engine::with_tls(&certificate, Script::answer("a b c").after(2, Script::hang));
    let mut events = Client::new(engine.address())
        .trusting(&certificate)
        .stream(&ask("Hi"));
    assert_eq!(events.take_content(2), "a b");
    assert!(!engine.request(0).hung_up());

    drop(events);

    eventually("the hang-up", || engine.request(0).hung_up());
}

#[test]
fn the_converted_model_answers_sensibly() {
    let llama = Llama::start("F16", &[]);
    let mut request = ask("What is the capital of France?");
    request["temperature"] = 0.into();
    request["max_tokens"] = 12.into();

    let answer = llama.client.chat(&request).content();

    assert!(answer.contains("Paris"), "{answer}");
}
