//! What engines take beyond OpenAI's API has its effect through keln, in any engine's spelling.

use crate::session::*;
use crate::support::*;

run_on! {
    a_constraint_holds_in_every_spelling: vllm sglang llamacpp ollama;
    a_benchmark_gets_the_length_that_it_asks_for: vllm sglang llamacpp;
    a_minimum_and_stop_tokens_decide_where_the_answer_ends: vllm sglang;
    a_refusal_names_the_field: vllm sglang;
}

/// Left to itself, the model answers this in a few tokens.
const QUESTION: &str = "Repeat exactly: one two three four five six";

fn a_constraint_holds_in_every_spelling(session: &Session) {
    const ANSWER: &str = "\"Oslo\"";
    let grammar = r#"root ::= "\"Oslo\"""#;
    let schema = json!({"enum": ["Oslo"]});
    for (ability, field, value) in [
        ("grammar", "grammar", json!(grammar)),
        ("grammar", "guided_choice", json!([ANSWER, ANSWER])),
        ("regex", "guided_regex", json!("\"Os[l]o\"")),
        ("json_schema", "structured_outputs", json!({"json": schema})),
        ("json_schema", "guided_json", schema.clone()),
    ] {
        let request = with(greedy(QUESTION, 16), json!({field: value}));
        let reply = session.keln.chat(&request);
        if session.engine.lacks.contains(&ability) {
            let error = reply.assert_error(400, "unsupported_parameter");
            assert_eq!(error["param"], field);
        } else {
            assert_eq!(reply.content().trim(), ANSWER, "{field}");
        }
    }
}

/// The request has the fields that guidellm sends.
fn a_benchmark_gets_the_length_that_it_asks_for(session: &Session) {
    const TOKENS: u64 = 24;
    let natural = session.keln.chat(&greedy(QUESTION, TOKENS)).ok();
    assert!(Tokens::of(&natural["usage"]).output < TOKENS);

    let request = json!({
        "model": MODEL, "temperature": 0, "max_completion_tokens": TOKENS,
        "messages": [{"role": "user", "content": [{"type": "text", "text": QUESTION}]}],
        "stream_options": {"include_usage": true, "continuous_usage_stats": true},
        "stop": null, "ignore_eos": true,
    });
    let stream = session.keln.stream(&request).finish();
    assert_eq!(stream.finish_reason(), "length");
    assert_eq!(Tokens::of(stream.usage()).output, TOKENS);
}

fn a_minimum_and_stop_tokens_decide_where_the_answer_ends(session: &Session) {
    const FULL_STOP: u32 = 30;
    let length = |prompt: &str, members: Value| {
        let reply = session.keln.chat(&with(greedy(prompt, 32), members)).ok();
        Tokens::of(&reply["usage"]).output
    };
    let natural = length(QUESTION, json!({}));
    assert!(length(QUESTION, json!({"min_tokens": natural + 2})) >= natural + 2);
    let sentences = say("One. Two. Three.");
    let stopped = length(&sentences, json!({"stop_token_ids": [FULL_STOP]}));
    assert!(stopped < length(&sentences, json!({})));
}

fn a_refusal_names_the_field(session: &Session) {
    for (field, value, cause) in [
        ("logit_bias", json!({"999999": 1}), "vocabulary"),
        ("guided_grammar", json!("root ::= ("), "grammar"),
    ] {
        let reply = session
            .keln
            .chat(&with(greedy(QUESTION, 4), json!({field: value})));
        let error = reply.assert_error(400, "invalid_request");
        assert_eq!(error["param"], field);
        assert!(error["message"].to_string().contains(cause), "{error}");
    }
}
