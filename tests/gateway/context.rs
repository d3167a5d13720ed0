//! Prompts are counted as the engine counts them, and one that is too long goes nowhere.

use crate::support::*;

const CONTEXT_LENGTH: u64 = 200;

/// ChatML that renders tools and calls, which the small model's own template ignores.
const TEMPLATE_WITH_TOOLS: &str = "\
{% if tools %}<|im_start|>system
{% for tool in tools %}{{ tool | tojson }}
{% endfor %}Call one like this: <tool_call>{\"name\": \"f\", \"arguments\": {}}</tool_call><|im_end|>
{% endif %}{% for message in messages %}<|im_start|>{{ message.role }}
{{ message.content or '' }}{% for call in message.tool_calls or [] %}\
<tool_call>{\"name\": \"{{ call.function.name }}\", \"arguments\": {{ call.function.arguments | tojson }}}</tool_call>\
{% endfor %}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}";

fn counted(id: &str, route: Route, context_length: u64, tokenizer: &std::path::Path) -> Model {
    Model::new(id, [route]).with(&format!(
        "context_length = {context_length}\ntokenizer = {tokenizer:?}"
    ))
}

fn small_context(engine: &Engine) -> Gateway {
    let route = Route::new("a", engine.url());
    Gateway::start(Config::new([counted(
        MODEL,
        route,
        CONTEXT_LENGTH,
        &tools::tokenizer(),
    )]))
}

/// The context length and the prompt's size, from a refusal.
fn numbers(reply: &Reply) -> Vec<u64> {
    let error = reply.assert_error(400, "context_length_exceeded");
    let words = error["message"].as_str().unwrap().split(' ');
    words.filter_map(|word| word.parse().ok()).collect()
}

/// Sends each request to a model that refuses it with our count, and to one that runs it.
fn assert_counts_match(llama: &Llama, tokenizer: &std::path::Path, requests: Vec<Value>) {
    let gateway = Gateway::start(Config::new([
        counted("refusing", llama.route("a"), 4, tokenizer),
        Model::new(MODEL, [llama.route("b")]),
    ]));
    for mut request in requests {
        request["max_tokens"] = 1.into();
        request["model"] = MODEL.into();
        let engines = gateway.chat(&request).ok()["usage"]["prompt_tokens"].as_u64();
        request["model"] = "refusing".into();
        assert_eq!(
            numbers(&gateway.chat(&request)),
            [4, engines.unwrap()],
            "{request}"
        );
    }
    assert!(
        gateway
            .charges()
            .iter()
            .all(|charge| charge["estimated"] == false)
    );
}

fn conversation(messages: &[(&str, Value)]) -> Value {
    let messages = messages
        .iter()
        .map(|(role, content)| json!({"role": role, "content": content}));
    json!({"messages": messages.collect::<Value>()})
}

#[test]
fn our_count_equals_llama_cpps() {
    let parts =
        json!([{"type": "text", "text": "One part."}, {"type": "text", "text": "Another."}]);
    let requests = vec![
        ask("Hello"),
        ask("  Grüße, 世界 🦀\r\n\tfn main() { \"<b>\" } 1234567 <|im_end|>  "),
        conversation(&[
            ("system", json!("Be brief.")),
            ("developer", json!("Be kind.")),
            ("user", parts),
        ]),
        conversation(&[
            ("user", json!("Hi")),
            ("assistant", json!("Hello!")),
            ("user", json!("Bye")),
        ]),
        conversation(&[
            ("user", json!("Name a colour.")),
            ("assistant", json!("My choice is")),
        ]),
    ];
    assert_counts_match(&Llama::start("Q8_0", &[]), &tools::tokenizer(), requests);
}

#[test]
fn our_count_equals_llama_cpps_with_tools() {
    let folder = Home::empty();
    let template = folder.write("chat_template.jinja", TEMPLATE_WITH_TOOLS);
    folder.write(
        "tokenizer.json",
        std::fs::read(tools::tokenizer().join("tokenizer.json")).unwrap(),
    );
    let llama = Llama::start(
        "Q8_0",
        &["--chat-template-file", template.to_str().unwrap()],
    );

    let mut first = ask("Weather in Zürich?");
    first["tools"] = json!([{"type": "function", "function": {
        "name": "weather", "description": "Today's <weather> & more",
        "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
    }}]);
    let mut second = first.clone();
    let function = json!({"name": "weather", "arguments": "{\"city\":\"Zürich\"}"});
    second["messages"].as_array_mut().unwrap().extend([
        json!({"role": "assistant", "tool_calls": [{"id": "1", "type": "function", "function": function}]}),
        json!({"role": "tool", "tool_call_id": "1", "content": "Sunny"}),
    ]);
    let mut bare = ask("What time is it?");
    bare["tools"] = json!([{"type": "function", "function": {"name": "now"}}]);
    assert_counts_match(&llama, folder.path(), vec![first, second, bare]);
}

#[test]
fn an_oversized_prompt_is_refused_with_both_numbers_undispatched_and_unbilled() {
    let engine = Engine::telling("Yes");
    let gateway = small_context(&engine);
    let of_words = |words: u64| " word".repeat(words as usize);

    let overhead = numbers(&gateway.chat(&ask(&of_words(1000))))[1] - 1000;
    // Large enough to be counted off the shard.
    let large = gateway.stream(&ask(&of_words(20_000))).reply();
    assert_eq!(numbers(&large), [CONTEXT_LENGTH, 20_000 + overhead]);
    let responses = json!({"model": MODEL, "input": of_words(1000)});
    let refusal = gateway.stream_from("/v1/responses", &responses).reply();
    assert_eq!(numbers(&refusal), [CONTEXT_LENGTH, 1000 + overhead]);
    let full = gateway.chat(&ask(&of_words(CONTEXT_LENGTH - overhead)));
    assert_eq!(numbers(&full), [CONTEXT_LENGTH, CONTEXT_LENGTH]);
    assert!(engine.requests().is_empty() && gateway.charges().is_empty());

    let one_less = ask(&of_words(CONTEXT_LENGTH - overhead - 1));
    assert_eq!(gateway.chat(&one_less).content(), "Yes");
}

#[test]
fn a_cap_that_does_not_fit_is_lowered() {
    let engine = Engine::telling("Yes");
    let gateway = small_context(&engine);
    let overhead = numbers(&gateway.chat(&ask(&" word".repeat(1000))))[1] - 1000;

    let mut request = ask(&" word".repeat(100));
    for cap in [100_000, 7] {
        request["max_tokens"] = cap.into();
        gateway.chat(&request).ok();
    }
    let room = (CONTEXT_LENGTH - overhead - 100) as usize;
    assert_eq!(engine.request(0).max_tokens(), Some(room));
    assert_eq!(engine.request(1).max_tokens(), Some(7));
}

#[test]
fn a_refusal_names_the_field_of_the_api_in_use() {
    let engine = Engine::telling("Hello");
    let gateway = small_context(&engine);
    let input = "word ".repeat(2 * CONTEXT_LENGTH as usize);
    let reply = gateway.post("/v1/responses", &json!({"model": MODEL, "input": input}));
    let error = reply.assert_error(400, "context_length_exceeded");
    assert_eq!(error["param"], "input");

    let overflow = "This model's maximum context length is 4 tokens.";
    engine.set_behaviour(|_| Script::error(400, overflow));
    let reply = gateway.post("/v1/responses", &json!({"model": MODEL, "input": "Hi"}));
    let error = reply.assert_error(400, "context_length_exceeded");
    assert_eq!(error["param"], "input");
    assert!(!error["message"].as_str().unwrap().contains("messages"));
}

#[test]
fn a_prompt_that_only_a_truncating_engine_might_hold_is_refused_on_the_estimate() {
    let engine = Engine::telling("Yes");
    let settings = "engine = 'generic'\ndialect = { truncates_silently = true }";
    let truncating = || Route::new("a", engine.url()).with(settings);
    let shorter = Route::new("b", engine.url()).with("context_length = 100");
    for routes in [vec![truncating()], vec![truncating(), shorter]] {
        let model = Model::new(MODEL, routes).with(&format!("context_length = {CONTEXT_LENGTH}"));
        let gateway = Gateway::start(Config::new([model]));
        assert_eq!(
            numbers(&gateway.chat(&ask(&"abc".repeat(300)))),
            [CONTEXT_LENGTH, 300]
        );
        assert_eq!(gateway.chat(&ask(&"abc".repeat(150))).content(), "Yes");
    }
    assert_eq!(engine.requests().len(), 2);
}
