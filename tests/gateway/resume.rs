//! What a route that takes over a reply is sent, and what the client gets of its text.

use crate::support::*;

const PLACE: &str = r#"{"city": "New York", "country": "USA"}"#;

fn place_request() -> Value {
    let text = json!({"type": "string"});
    let schema = json!({
        "type": "object", "properties": {"city": text, "country": text},
        "required": ["city", "country"], "additionalProperties": false,
    });
    let mut request = ask("Name one city.");
    let format = json!({"name": "place", "strict": true, "schema": schema});
    request["response_format"] = json!({"type": "json_schema", "json_schema": format});
    request
}

/// The first attempt breaks after `{"city": "New`, and `next` answers the others.
fn breaking_in_json(next: impl Fn(&Recorded) -> Script + Send + Sync + 'static) -> Engine {
    Engine::new(move |request| match request.prefill() {
        "" => Script::answer(PLACE).after(2, Script::close),
        _ => next(request),
    })
}

#[test]
fn the_next_route_is_told_the_schema_and_the_client_does_not_pay_for_that() {
    let engine = breaking_in_json(|request| Script::telling(request, PLACE));
    let stream = Gateway::before([&engine]).stream(&place_request()).finish();
    assert_eq!(stream.complete_content(), PLACE);
    assert_eq!(stream.usage()["prompt_tokens"], PROMPT_TOKENS);
    let resumed = engine.requests().pop().unwrap();
    let question = resumed.json["messages"][0]["content"].as_str().unwrap();
    assert!(question.starts_with("Name one city.") && question.contains(r#"["city","country"]"#));
}

#[test]
fn a_continuation_that_strays_is_set_right_and_goes_on() {
    let engine = breaking_in_json(|request| match request.prefill().contains("country") {
        false => Script::answer(" York\"} I hope that this helps."),
        true => Script::answer("USA\", \"note\": \"Ask me more.\"}"),
    });
    let gateway = Gateway::before([&engine]);
    let stream = gateway.stream(&place_request()).finish();
    assert_eq!(stream.complete_content(), PLACE);
    assert_eq!(
        (stream.finish_reason(), gateway.charges().len()),
        ("stop", 1)
    );
}

#[test]
fn prose_never_follows_json_even_if_the_cap_ends_it() {
    let engine = breaking_in_json(|_| Script::stream().content("\n\nCities are").end("length"));
    let stream = Gateway::before([&engine]).stream(&place_request()).finish();
    assert_eq!(stream.content(), r#"{"city": "New"#);
    assert_eq!(stream.finish_reason(), "error");
}

#[test]
fn an_answer_after_a_trace_goes_only_to_a_route_that_keeps_the_trace() {
    let behaviour = |request: &Recorded| match request.prefill() {
        "" => Script::stream().reasoning("Hm.").content("One").close(),
        _ => Script::answer(" two"),
    };
    let [dropping, keeping] = [(); 2].map(|()| Engine::new(behaviour));
    let route = Route::new("a", dropping.url()).with("dialect = { prefill_trace = 'dropped' }");

    let alone = Gateway::start(Config::routes([route.clone()]));
    assert_eq!(
        alone.stream(&ask("Count.")).finish().finish_reason(),
        "error"
    );

    let both = Gateway::start(Config::routes([route, Route::new("b", keeping.url())]));
    assert_eq!(
        both.stream(&ask("Count.")).finish().complete_content(),
        "One two"
    );
    assert!(dropping.requests().iter().all(|it| it.prefill().is_empty()));
}
