//! A model's family comes from the table, its template, the probes and the operator, in that order.

use crate::support::*;

fn listed_reasoning(gateway: &Gateway) -> Value {
    gateway.get("/v1/models").ok()["data"][0]["reasoning"].take()
}

/// Serves a model with default settings, and waits until its route has been probed.
fn probed(route: Route) -> Gateway {
    let gateway = Gateway::start(Config::routes([route.without("probe")]));
    eventually("the probes to end", || {
        gateway.admin.get("/routes").ok()[0]["probed"] == true
    });
    gateway
}

fn with_effort(effort: &str) -> Value {
    let mut request = ask("Effort?");
    request["reasoning_effort"] = effort.into();
    request
}

#[test]
fn the_operator_adds_a_family() {
    let engine = Engine::new(|_| Script::answer("<plan>Hm.</plan>Yes."));
    let route = Route::new("a", engine.url()).with("model = 'acme/Brain-9B'");
    let family = "families = [{ name = 'brain', models = ['brain-'], efforts = ['low', 'high'], \
                  variables.low.depth = 1, think = ['<plan>', '</plan>'] }]";
    let gateway = Gateway::start(Config::routes([route]).with(family));

    let stream = gateway.stream(&with_effort("minimal")).finish();

    assert_eq!([stream.reasoning(), stream.content()], ["Hm.", "Yes."]);
    let variables = json!({"reasoning_effort": "low", "depth": 1});
    assert_eq!(engine.request(0).json["chat_template_kwargs"], variables);
    assert_eq!(listed_reasoning(&gateway)["mandatory"], true);
}

#[test]
fn a_family_that_is_written_wrongly_is_refused_with_its_cause() {
    let refusal = |top: &str, model: &str| {
        let model = Model::new(MODEL, [Route::new("a", "http://127.0.0.1:1/v1")]).with(model);
        Home::new(Config::new([model]).with(top))
            .keln(&["check"])
            .stderr
    };
    assert!(refusal("", "family = 'brain'").contains("unknown `family`"));
    assert!(refusal("families = [{ name = 'a', like = 'b' }]", "").contains("`like`"));
}

#[test]
fn the_tokenizers_template_tells_the_family_of_any_name() {
    let engine = Engine::telling("Hello");
    let model = Model::new(MODEL, [Route::new("a", engine.url())]).with("tokenizer = '.'");
    let home = Home::new(Config::new([model]));
    let copy =
        |from: std::path::PathBuf, to| home.write(to, std::fs::read_to_string(from).unwrap());
    copy(tools::tokenizer().join("tokenizer.json"), "tokenizer.json");
    copy(
        tools::setup("templates").join("qwen3_8.jinja"),
        "chat_template.jinja",
    );
    let gateway = home.start();

    assert_eq!(listed_reasoning(&gateway)["default_effort"], "xhigh");
    gateway.chat(&with_effort("high")).ok();
    assert_eq!(engine.request(0).json["reasoning_effort"], "xhigh");
}

#[test]
fn a_model_that_cannot_stop_reasoning_is_not_listed_as_one_that_can() {
    let engine = Engine::new(|_| Script::stream().reasoning("Hm.").content("a").end("stop"));
    let gateway = probed(Route::new("a", engine.url()).with("model = 'glm-5.1'"));
    assert_eq!(listed_reasoning(&gateway)["mandatory"], true);
}

#[test]
fn an_answer_is_no_trace_on_a_host_that_does_not_think_by_default() {
    let engine = Engine::new(|_| Script::answer("Hello there"));
    let gateway =
        probed(Route::new("a", engine.url()).with("model = 'deepseek-v4'\nengine = 'generic'"));
    let stream = gateway.stream(&ask("Hi")).finish();
    assert_eq!([stream.reasoning(), stream.content()], ["", "Hello there"]);
}

#[test]
fn a_tokenizer_that_refuses_template_variables_is_sent_none() {
    let engine = Engine::new(|request| match request.json.get("chat_template_kwargs") {
        Some(_) => Script::error(
            400,
            "chat_template is not supported for Mistral tokenizers.",
        ),
        None => Script::answer("ok"),
    });
    let gateway = probed(Route::new("a", engine.url()));
    assert_eq!(gateway.chat(&with_effort("none")).content(), "ok");
}

#[test]
fn a_request_beyond_a_providers_limit_goes_to_another_route() {
    let tool = |n| json!({"type": "function", "function": {"name": format!("tool_{n}")}});
    let many_tools = ("tools", Value::from_iter((0..129).map(tool)));
    for (provider, (field, value)) in [("groq", many_tools), ("fireworks", ("top_k", json!(101)))] {
        let [limited, other] = [(); 2].map(|()| Engine::telling("ok"));
        let route = Route::new("a", limited.url()).with(&format!("engine = '{provider}'"));
        let mut request = ask("Hi");
        request[field] = value;

        let alone = Gateway::start(Config::routes([route.clone()]));
        let error = alone
            .chat(&request)
            .assert_error(400, "unsupported_parameter");
        assert_eq!(error["param"], field);

        let both = Gateway::start(Config::routes([route, Route::new("b", other.url())]));
        for _ in 0..4 {
            assert_eq!(both.chat(&request).content(), "ok");
        }
        assert!(limited.requests().is_empty());
    }
}

#[test]
fn a_strict_template_on_llama_cpp_takes_two_messages_of_the_user() {
    let template = tools::setup("templates").join("gemma3.jinja");
    let llama = Llama::start(
        "Q4_0",
        &["--chat-template-file", template.to_str().unwrap()],
    );
    let route = llama.route("a").without("engine").without("probe");
    let gateway = Gateway::start(Config::routes([route]));
    let mut request = ask("One.");
    request["max_tokens"] = 1.into();
    let messages = request["messages"].as_array_mut().unwrap();
    messages.push(json!({"role": "user", "content": "Two."}));
    gateway.chat(&request).ok();
}
