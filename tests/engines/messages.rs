//! The Messages API: its counts, and the cache under a conversation like Claude Code's.

use crate::session::*;
use crate::support::*;

run_on! {
    ten_turns_of_an_agent_are_cached: vllm;
    a_count_is_the_engines_and_a_stop_sequence_is_named: vllm sglang llamacpp;
}

const MESSAGES: &str = "/v1/messages";

fn ten_turns_of_an_agent_are_cached(session: &Session) {
    let mut history = vec![json!({"role": "user", "content": "Read all of the files."})];
    let (mut cached, mut possible) = (0, 0);
    for turn in 1..=10 {
        if turn % 2 == 1 {
            history.push(json!({"role": "system", "content": format!("It is {turn} o'clock.")}));
        }
        let attribution = format!("x-anthropic-billing-header: cc_version=2.1; cch={turn};");
        let system = [attribution.as_str(), "You are a careful agent."];
        let request = json!({
            "model": MODEL, "max_tokens": 1, "messages": history,
            "system": system.map(|text| json!({"type": "text", "text": text})),
            "tools": [{"name": "read", "input_schema": {"type": "object"}}],
            "thinking": {"type": "adaptive", "display": "omitted"},
        });
        let cached_tokens = || {
            let usage = &session.keln.post(MESSAGES, &request).ok()["usage"];
            usage["cache_read_input_tokens"].as_u64().unwrap()
        };
        cached += cached_tokens();
        // The engine caches whole blocks, so a repeat shows what the next turn could find.
        if turn < 10 {
            possible += cached_tokens();
        }

        let id = format!("call_{turn}");
        let trace = json!({"type": "thinking", "thinking": "Next.", "signature": "s"});
        let call = json!({"type": "tool_use", "id": id, "name": "read", "input": {"file": turn}});
        let result = json!({"type": "tool_result", "tool_use_id": id, "content": "It is empty."});
        history.push(json!({"role": "assistant", "content": [trace, call]}));
        history.push(json!({"role": "user", "content": [result]}));
    }
    println!("{cached} of {possible} possible tokens were cached");
    assert!(possible > 1000 && cached * 100 >= possible * 95);
}

fn a_count_is_the_engines_and_a_stop_sequence_is_named(session: &Session) {
    let request = greedy("Repeat exactly: one two three four five six", 64);
    let own = session.ask_engine(&request);
    let count = session
        .keln
        .post("/v1/messages/count_tokens", &request)
        .ok();
    assert_eq!(count["input_tokens"], own["usage"]["prompt_tokens"]);

    let request = with(request, json!({"stop_sequences": ["five", "four"]}));
    let reply = session.keln.post(MESSAGES, &request).ok();
    assert_eq!(reply["stop_sequence"], "four");
    assert_eq!(
        reply["content"][0]["text"],
        content(&own).split("four").next().unwrap()
    );
}
