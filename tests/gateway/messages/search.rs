//! The web search server tool.

use super::*;

fn search_tool(more: Value) -> Value {
    let mut tool = json!({"type": "web_search_20250305", "name": "web_search"});
    tool.as_object_mut()
        .unwrap()
        .extend(more.as_object().unwrap().clone());
    json!({"tools": [tool]})
}

fn searcher() -> Engine {
    Engine::new(|request| match request.contains("Notes are good.") {
        true => Script::answer("[A](https://a.example/) likes them."),
        false => Script::stream()
            .call(0, "web_search", r#"{"query":"notes"}"#)
            .end("tool_calls"),
    })
}

#[test]
fn a_search_is_shown_in_anthropics_blocks_and_can_be_replayed() {
    let engine = searcher();
    let gateway = Gateway::start(with_search(
        Config::routes([Route::new("a", engine.url())]),
        &engine,
    ));
    let mut more = search_tool(json!({}));
    let reply = message(&gateway, more.clone());
    let [call, result, text] = &reply["content"].as_array().unwrap()[..] else {
        panic!("{reply}");
    };
    assert_eq!(
        (&call["type"], &call["input"]),
        (&json!("server_tool_use"), &json!({"query": "notes"}))
    );
    assert_eq!(result["tool_use_id"], call["id"]);
    assert_eq!(result["content"][1]["url"], "https://b.example/");
    assert_eq!(text["citations"][0]["cited_text"], "Notes are good.");
    assert_eq!(reply["usage"]["server_tool_use"]["web_search_requests"], 1);

    let first_read = last_sent(&engine)["messages"][2]["content"].clone();
    let [hi, thanks] = ["Hi", "Thanks."].map(|text| json!({"role": "user", "content": text}));
    more["messages"] = json!([hi, {"role": "assistant", "content": reply["content"]}, thanks]);
    message(&gateway, more);
    assert_eq!(last_sent(&engine)["messages"][2]["content"], first_read);

    let filtered = message(
        &gateway,
        search_tool(json!({"blocked_domains": ["b.example"]})),
    );
    assert_eq!(
        filtered["content"][1]["content"].as_array().unwrap().len(),
        1
    );
}

#[test]
fn with_no_back_end_a_search_is_inert_and_a_forced_one_is_unavailable() {
    let engine = Engine::telling("No idea.");
    let gateway = Gateway::before([&engine]);
    let mut more = search_tool(json!({}));
    let reply = gateway.post(MESSAGES, &request(more.clone()));
    assert_eq!(outline(&reply.ok()), ["text No idea."]);
    assert_eq!(reply.header("x-keln-inert-params"), Some("web_search"));

    more["tool_choice"] = json!({"type": "tool", "name": "web_search"});
    let forced = message(&gateway, more);
    let expected = [
        "server_tool_use web_search",
        "web_search_tool_result",
        "text No idea.",
    ];
    assert_eq!(outline(&forced), expected);
    assert_eq!(forced["content"][1]["content"]["error_code"], "unavailable");
    assert!(
        last_sent(&engine)
            .to_string()
            .contains("Web search is unavailable")
    );
}
