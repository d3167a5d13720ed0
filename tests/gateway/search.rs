//! Web search, run by the gateway between a model's rounds.

use std::net::SocketAddr;
use std::process::Command;

use crate::support::*;

const RESPONSES: &str = "/v1/responses";
const SEARXNG: &str = "/search";
const BRAVE: &str = "/res/v1/web/search";
const URL: &str = "https://kilns.example/firing";
const LINK: &str = "[a guide](https://kilns.example/firing)";
const ANSWER: &str =
    "🔥 See [a guide](https://kilns.example/firing) or https://invented.example now.";

/// A gateway whose engine is also its search back end.
struct Setup {
    engine: Engine,
    gateway: Gateway,
}

impl Setup {
    fn searxng(scripts: impl Into<Vec<Script>>) -> Self {
        Self::new(Engine::playing(scripts), "backend = 'searxng'")
    }

    fn new(engine: Engine, backend: &str) -> Self {
        engine.set_page(SEARXNG, found("Heat it slowly."));
        let hit = json!({"url": URL, "title": "Firing a kiln", "description": "Heat it slowly."});
        engine.set_page(
            BRAVE,
            Script::json(200, json!({"query": {}, "web": {"results": [hit]}})),
        );
        let gateway = home(&engine, engine.address(), backend).start();
        Self { engine, gateway }
    }

    fn searches(&self) -> Vec<Recorded> {
        let pages = self.engine.page_requests().into_iter();
        pages
            .filter(|page| page.target.contains("/search"))
            .collect()
    }
}

fn home(engine: &Engine, address: SocketAddr, backend: &str) -> Home {
    let search = format!("[search]\nurl = 'http://{address}'\n{backend}");
    let config = Config::routes([Route::new("a", engine.url())]).with(&search);
    Home::new(config.with("log_level = 'trace'")).with_env("BRAVE_KEY", "brave-secret")
}

fn found(snippet: &str) -> Script {
    let hit = json!({"url": URL, "title": "Firing a kiln", "content": snippet});
    Script::json(200, json!({"results": [hit]}))
}

fn searching() -> Script {
    searching_with("web_search")
}

fn searching_with(function: &str) -> Script {
    Script::stream()
        .role()
        .call(0, function, r#"{"query":"!!g kilns"}"#)
        .end("tool_calls")
}

fn chat() -> Value {
    chat_with(json!({}))
}

fn chat_with(fields: Value) -> Value {
    let mut request = ask("How do I fire a kiln?");
    request["web_search_options"] = json!({});
    request
        .as_object_mut()
        .unwrap()
        .extend(fields.as_object().unwrap().clone());
    request
}

fn responses() -> Value {
    json!({"model": MODEL, "input": "How do I fire a kiln?", "tools": [{"type": "web_search"}]})
}

fn function(name: &str) -> Value {
    json!([{"type": "function", "function": {"name": name, "parameters": {"type": "object"}}}])
}

fn offered(request: &Recorded) -> Vec<&str> {
    let tools = request.json["tools"].as_array().into_iter().flatten();
    tools
        .map(|tool| tool["function"]["name"].as_str().unwrap())
        .collect()
}

/// The last message that a round was sent, which must be a tool's output.
fn tool_output(request: &Recorded) -> &str {
    let last = request.json["messages"].as_array().unwrap().last().unwrap();
    assert_eq!(last["role"], "tool");
    last["content"].as_str().unwrap()
}

fn cited(text: &str, citation: &Value) -> String {
    assert_eq!(
        (&citation["url"], &citation["title"]),
        (&json!(URL), &json!("Firing a kiln"))
    );
    let offset = |name: &str| citation[name].as_u64().unwrap() as usize;
    text.chars()
        .take(offset("end_index"))
        .skip(offset("start_index"))
        .collect()
}

#[track_caller]
fn only(list: &Value) -> &Value {
    assert_eq!(list.as_array().map(Vec::len), Some(1), "{list}");
    &list[0]
}

#[test]
fn both_back_ends_give_a_cited_answer_and_one_charge_for_all_rounds() {
    for backend in [
        "backend = 'searxng'",
        "backend = 'brave'\napi_key_env = 'BRAVE_KEY'",
    ] {
        let setup = Setup::new(
            Engine::playing([searching(), Script::answer(ANSWER)]),
            backend,
        );
        let reply = setup.gateway.chat(&chat()).ok();

        let message = &reply["choices"][0]["message"];
        assert_eq!(message["content"], ANSWER);
        assert_eq!(message["tool_calls"], Value::Null);
        assert_eq!(
            cited(ANSWER, &only(&message["annotations"])["url_citation"]),
            LINK
        );
        let usage = &reply["usage"];
        assert_eq!(
            [
                &usage["prompt_tokens"],
                &usage["completion_tokens"],
                &usage["web_search_requests"]
            ],
            [20, 8, 1]
        );
        assert_eq!(usage["cost"], 0.010036);
        assert_eq!(only(&setup.gateway.charges().into())["cost"], "0.010036");

        let second = setup.engine.request(1);
        assert!(tool_output(&second).contains(URL));
        assert_eq!(
            second.json.to_string().matches("Heat it slowly.").count(),
            1
        );
        let key = setup.searches()[0]
            .headers
            .get("x-subscription-token")
            .cloned();
        assert_eq!(
            key.is_some_and(|key| key == "brave-secret"),
            backend.contains("brave")
        );
    }
}

#[test]
fn a_streamed_chat_cites_across_rounds_at_the_operators_price() {
    let preamble =
        Script::stream()
            .role()
            .content("Voilà… ")
            .call(0, "web_search", r#"{"query":"kilns"}"#);
    let engine = Engine::playing([preamble.end("tool_calls"), Script::answer(ANSWER)]);
    let setup = Setup::new(engine, "backend = 'searxng'\nprice = '2'");
    let mut request = ask("How do I fire a kiln?");
    request["plugins"] = json!([{"id": "web"}]);
    let stream = setup.gateway.stream(&request).finish();

    let text = stream.complete_content();
    assert_eq!(text, format!("Voilà… {ANSWER}"));
    assert_eq!((stream.finish_reason(), stream.calls().len()), ("stop", 0));
    let annotations: Value = stream.deltas("annotations").map(only).cloned().collect();
    assert_eq!(cited(&text, &only(&annotations)["url_citation"]), LINK);
    assert_eq!(stream.usage()["cost"], 0.002038);
}

#[test]
fn a_discount_covers_searches_too() {
    let engine = Engine::playing([searching(), Script::answer(ANSWER)]);
    let setup = Setup::new(engine, "backend = 'searxng'\nprice = '2'");
    let (gateway, home) = (&setup.gateway, &setup.gateway.home);
    home.keln(&["workspace", "set", WORKSPACE, "--discount", "100"])
        .ok();
    eventually("the discount", || {
        gateway.get("/v1/models").ok()["data"][0]["pricing"]["prompt"] == "0"
    });
    gateway.chat(&chat()).ok();
    let charge = &gateway.charges()[0];
    assert_eq!(json!([charge["searches"], charge["cost"]]), json!([1, "0"]));
}

#[test]
fn responses_gets_an_item_and_its_events_for_each_search() {
    let setup = Setup::searxng([
        searching(),
        Script::answer(ANSWER),
        searching(),
        Script::answer(ANSWER),
    ]);
    let mut request = responses();
    let plain = setup.gateway.post(RESPONSES, &request).ok();
    let action = &plain["output"][0]["action"];
    assert_eq!(
        (&action["query"], &action["sources"]),
        (&json!("!!g kilns"), &Value::Null)
    );

    request["include"] = json!(["web_search_call.action.sources"]);
    let events = setup
        .gateway
        .stream_from(RESPONSES, &request)
        .finish()
        .chunks;
    let kinds = events.iter().map(|event| event["type"].as_str().unwrap());
    let lifecycle: Vec<_> = kinds
        .filter_map(|kind| kind.strip_prefix("response.web_search_call."))
        .collect();
    assert_eq!(lifecycle, ["in_progress", "searching", "completed"]);
    assert!(
        events
            .iter()
            .zip(0..)
            .all(|(event, number)| event["sequence_number"] == number)
    );

    let response = &events.last().unwrap()["response"];
    let (search, part) = (&response["output"][0], &response["output"][1]["content"][0]);
    assert_eq!(
        [&search["type"], &search["status"]],
        ["web_search_call", "completed"]
    );
    assert_eq!(only(&search["action"]["sources"])["url"], URL);
    assert_eq!(
        cited(part["text"].as_str().unwrap(), only(&part["annotations"])),
        LINK
    );
    assert_eq!(response["usage"]["web_search_requests"], 1);
}

#[test]
fn a_failed_search_is_told_to_the_model_and_the_log_and_is_not_charged() {
    let brave_error =
        |status, code| Script::json(status, json!({"error": {"code": code, "detail": "kilns"}}));
    let searxng = [
        (Script::status(403), "search.formats"),
        (Script::json(400, json!({"error": "kilns"})), "HTTP 400"),
        (Script::json(500, json!({"error": "kilns"})), "HTTP 500"),
        (Script::status(429), "rate limit"),
        (
            Script::status(302).header("location", "/elsewhere"),
            "HTTP 302",
        ),
        (
            Script::json(
                200,
                json!({"results": [], "unresponsive_engines": [["a", "timeout"]]}),
            ),
            "1 of the engines",
        ),
        (Script::text("<html>kilns"), "not a list of results"),
        (Script::text("{").close(), "could not be reached"),
    ];
    let brave = [
        (
            brave_error(422, "SUBSCRIPTION_TOKEN_INVALID"),
            "refused the API key",
        ),
        (brave_error(422, "VALIDATION"), "HTTP 422"),
        (
            brave_error(429, "RATE_LIMITED").header("x-ratelimit-reset", "0, 86400"),
            "rate limit",
        ),
    ];
    for (backend, path, failures) in [
        ("backend = 'searxng'", SEARXNG, &searxng[..]),
        (
            "backend = 'brave'\napi_key_env = 'BRAVE_KEY'",
            BRAVE,
            &brave[..],
        ),
    ] {
        let alternating = Engine::new(|request| {
            [searching(), Script::answer(ANSWER)][request.number % 2].clone()
        });
        let mut setup = Setup::new(alternating, backend);
        for (page, cause) in failures {
            setup.engine.set_page(path, page.clone());
            let reply = setup.gateway.chat(&chat()).ok();
            assert_eq!(reply["usage"]["web_search_requests"], 0, "{cause}");
            assert_eq!(reply["usage"]["cost"], 0.000036, "{cause}");
            assert!(!reply.to_string().contains("url_citation"));
            assert!(tool_output(setup.engine.requests().last().unwrap()).contains("failed"));
            setup.gateway.process.wait_for_log(cause);
        }
        let response = setup.gateway.post(RESPONSES, &responses()).ok();
        assert_eq!(
            [&response["output"][0]["status"], &response["status"]],
            ["failed", "completed"]
        );
        assert!(!setup.gateway.process.log().contains("kilns"));
        assert!(
            setup
                .engine
                .page_requests()
                .iter()
                .all(|page| page.target != "/elsewhere")
        );
    }
}

#[test]
fn rounds_are_bounded_and_the_last_offers_no_search() {
    let insatiable = Engine::new(|request| match offered(request).contains(&"web_search") {
        true => searching(),
        false => Script::answer("Enough."),
    });
    let setup = Setup::new(insatiable, "backend = 'searxng'");
    let reply = setup
        .gateway
        .chat(&chat_with(json!({"tools": function("own")})));
    assert_eq!(reply.content(), "Enough.");
    assert_eq!(reply.ok()["usage"]["web_search_requests"], 4);
    assert_eq!(offered(&setup.engine.request(3)), ["own", "web_search"]);
    assert_eq!(offered(&setup.engine.request(4)), ["own"]);
    let told = |round| tool_output(&setup.engine.request(round)).contains("No more searches");
    assert_eq!([3, 4].map(told), [false, true]);
}

#[test]
fn a_call_of_the_withdrawn_function_is_refused_once_and_never_reaches_the_client() {
    let cut_short = Script::stream().call(0, "web_search", "{").end("length");
    for (last_rounds, content, reason) in [
        (vec![searching(), Script::answer("Fine.")], "Fine.", "stop"),
        (vec![searching(), searching()], "", "length"),
        (vec![cut_short], "", "length"),
    ] {
        let scripts = [vec![searching(); 4], last_rounds].concat();
        let setup = Setup::searxng(scripts.clone());
        let stream = setup.gateway.stream(&chat()).finish();
        assert_eq!(
            (&stream.content()[..], stream.finish_reason()),
            (content, reason)
        );
        assert!(stream.calls().is_empty());
        assert_eq!(stream.usage()["web_search_requests"], 4);
        let requests = setup.engine.requests();
        assert_eq!((requests.len(), setup.searches().len()), (scripts.len(), 4));
        assert!(tool_output(requests.last().unwrap()).contains("No more searches"));
    }
}

#[test]
fn the_cap_spans_all_rounds() {
    let setup = Setup::searxng([searching(), Script::answer("a b c d e f")]);
    let reply = setup.gateway.chat(&chat_with(json!({"max_tokens": 4})));
    assert_eq!(setup.engine.request(1).max_tokens(), Some(3));
    assert_eq!(reply.content(), "a b c");
    assert_eq!(reply.ok()["choices"][0]["finish_reason"], "length");
    assert_eq!(reply.ok()["usage"]["completion_tokens"], 4);
}

#[test]
fn a_round_with_no_usage_is_charged_for_the_results_that_it_was_sent() {
    let setup = Setup::searxng([searching(), Script::answer("Hot. END")]);
    let reply = setup.gateway.chat(&chat_with(json!({"stop": "END"}))).ok();
    let sent_bytes = setup.engine.request(1).json.to_string().len() as u64;
    assert!(reply["usage"]["prompt_tokens"].as_u64().unwrap() < sent_bytes / 3);
}

#[test]
fn the_hold_spans_all_rounds() {
    let setup = Setup::searxng([searching()]);
    let key = setup.gateway.home.workspace("thrifty", "0.025");
    let thrifty = setup.gateway.client.with_key(&key);
    let reply = wait_for("the new key", || {
        Some(thrifty.chat(&chat())).filter(|reply| reply.status != 401)
    })
    .ok();
    assert_eq!(reply["choices"][0]["finish_reason"], "length");
    assert_eq!(setup.searches().len(), 2);
    assert!(!setup.gateway.home.balance("thrifty").starts_with('-'));
}

#[test]
fn results_are_trimmed_to_fit_the_routes_own_context() {
    let engine = Engine::playing([searching(), Script::answer("Done.")]);
    engine.set_page(SEARXNG, found(&"Heat it slowly. ".repeat(90)));
    let model = Model::new(
        MODEL,
        [Route::new("a", engine.url()).with("context_length = 600")],
    );
    let search = format!(
        "[search]\nbackend = 'searxng'\nurl = 'http://{}'",
        engine.address()
    );
    let gateway = Gateway::start(Config::new([model]).with(&search));
    assert_eq!(gateway.chat(&chat()).content(), "Done.");
    let second = engine.request(1);
    assert!(tool_output(&second).contains(URL) && tool_output(&second).len() < 600);
}

#[test]
fn only_the_final_answer_is_validated() {
    let chatty = Script::stream().role().content("Let me look.").call(
        0,
        "web_search",
        r#"{"query":"kilns"}"#,
    );
    let scripts = [
        chatty.end("tool_calls"),
        Script::answer("Not JSON"),
        Script::answer(r#"{"hot": true}"#),
    ];
    let setup = Setup::searxng(scripts);
    let reply = setup.gateway.chat(&chat_with(
        json!({"response_format": {"type": "json_object"}}),
    ));
    assert_eq!(reply.content(), r#"{"hot": true}"#);
    assert_eq!(
        (setup.engine.requests().len(), setup.searches().len()),
        (3, 1)
    );
}

#[test]
fn a_turn_that_also_calls_a_clients_tool_runs_no_search() {
    let both = Script::stream()
        .role()
        .call(0, "web_search", r#"{"query":"kilns"}"#)
        .call(1, "own", "{}");
    let setup = Setup::searxng([both.end("tool_calls")]);
    let stream = setup
        .gateway
        .stream(&chat_with(json!({"tools": function("own")})))
        .finish();
    let calls = stream.calls().into();
    assert_eq!(
        (&only(&calls)["function"]["name"], &only(&calls)["index"]),
        (&json!("own"), &json!(0))
    );
    assert_eq!(stream.finish_reason(), "tool_calls");
    assert_eq!(stream.usage()["web_search_requests"], 0);
    assert!(setup.searches().is_empty());
}

#[test]
fn a_clients_own_web_search_function_stays_its_own() {
    let setup = Setup::searxng([searching_with("web_search_2"), searching_with("web_search")]);
    let reply = setup
        .gateway
        .chat(&chat_with(json!({"tools": function("web_search")})))
        .ok();
    assert_eq!(
        offered(&setup.engine.request(0)),
        ["web_search", "web_search_2"]
    );
    assert_eq!(
        only(&reply["choices"][0]["message"]["tool_calls"])["function"]["name"],
        "web_search"
    );
    assert_eq!(setup.searches().len(), 1);
}

#[test]
fn search_with_several_choices_is_refused() {
    let setup = Setup::searxng([searching()]);
    let reply = setup.gateway.chat(&chat_with(json!({"n": 2})));
    assert_eq!(
        (reply.status, &reply.json()["error"]["param"]),
        (400, &json!("n"))
    );
    assert!(setup.engine.requests().is_empty());
}

#[test]
fn with_no_back_end_search_is_inert() {
    let engine = Engine::telling("From memory.");
    let gateway = Gateway::before([&engine]);
    for reply in [gateway.chat(&chat()), gateway.post(RESPONSES, &responses())] {
        assert_eq!(reply.ok()["usage"]["web_search_requests"], Value::Null);
        assert!(
            reply
                .header("x-keln-inert-params")
                .unwrap()
                .contains("web_search")
        );
    }
    assert!(
        engine
            .requests()
            .iter()
            .all(|request| offered(request).is_empty())
    );
}

#[test]
fn a_real_searx_answers_even_a_query_with_a_bang() {
    let address = SocketAddr::from(([127, 0, 0, 1], free_port()));
    let engine = Engine::playing([searching(), Script::answer(ANSWER)]);
    let home = home(&engine, address, "backend = 'searxng'");
    let settings = include_str!("searx.yml").replace("PORT", &address.port().to_string());
    let mut searx = Command::new("searx-run");
    let mut searx =
        Process::spawn(searx.env("SEARX_SETTINGS_PATH", home.write("searx.yml", settings)));
    searx.wait_for_log("Running on");

    let reply = home.start().chat(&chat()).ok();
    assert!(tool_output(&engine.request(1)).contains("You asked: g kilns"));
    let annotation = only(&reply["choices"][0]["message"]["annotations"]);
    assert_eq!(cited(ANSWER, &annotation["url_citation"]), LINK);
}
