//! Measures what decoding a request, and starting an attempt for it, really allocate.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use bytes::Bytes;
use keln::api::{self, Api};
use keln::canonical::{Error, ErrorCode, Event, Request, RequestId};
use keln::engine::{self, Delta, Engine, Reader, Resume, Target, UpstreamRequest};
use keln::json::Text;

const MANY: usize = 20_000;

thread_local! {
    static HELD: Cell<isize> = const { Cell::new(0) };
    static PEAK: Cell<isize> = const { Cell::new(0) };
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// It has no `realloc`, so a block that grows counts as the old and the new one together.
struct Counting;

#[allow(unsafe_code)]
// SAFETY: every call is passed to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HELD.set(HELD.get() + layout.size() as isize);
        PEAK.set(PEAK.get().max(HELD.get()));
        // SAFETY: the caller keeps the contract of `alloc`.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HELD.set(HELD.get() - layout.size() as isize);
        // SAFETY: the caller keeps the contract of `dealloc`.
        unsafe { System.dealloc(pointer, layout) }
    }
}

fn start_counting() {
    HELD.set(0);
    PEAK.set(0);
}

fn peak() -> usize {
    PEAK.get() as usize
}

/// A JSON array of `count` items, in which each `#` becomes the item's number.
fn list(count: usize, item: &str) -> String {
    let items: Vec<_> = (0..count)
        .map(|n| item.replace('#', &n.to_string()))
        .collect();
    format!("[{}]", items.join(","))
}

fn members(count: usize, member: &str) -> String {
    let list = list(count, member);
    list[1..list.len() - 1].to_owned()
}

/// Each costly request, with its name and its API.
fn costly_bodies() -> Vec<(&'static str, Api, String)> {
    let code = r#"if (a < \"b\") {\n\treturn \\\"\u00e9;\n}"#.repeat(8_000);
    let quotes = r#"\""#.repeat(200_000);
    let long = "x".repeat(300_000);
    let hi = r#"[{"role":"user","content":"Hi"}]"#;
    let said = |role: &str, content: &str| format!(r#"[{{"role":"{role}","content":{content}}}]"#);
    let called = |calls: &str| format!(r#"[{{"role":"assistant","tool_calls":{calls}}}]"#);
    let call = |arguments: &str| called(&format!(r#"[{{"name":"f","arguments":{arguments}}}]"#));
    let escaped_name = format!(r"\u0061{}#", "b".repeat(240));

    let histories = [
        (
            "a million parts",
            said("user", &format!(r#"[{}"a"]"#, r#""a","#.repeat(1_000_000))),
        ),
        (
            "messages",
            list(MANY, r#"{"role":"user","content":["a","b"]}"#),
        ),
        (
            "late system messages",
            list(MANY, r#"{"role":"user"},{"role":"system","content":"a"}"#),
        ),
        (
            "pieces of one turn",
            list(MANY, r#"{"role":"assistant","content":["a","b"]}"#),
        ),
        (
            "images",
            said(
                "user",
                &list(
                    MANY,
                    r#"{"type":"image_url","image_url":"data:;base64,","detail":"low"}"#,
                ),
            ),
        ),
        (
            "thinking parts",
            said(
                "assistant",
                &list(MANY, r#"{"type":"thinking","thinking":["a","b"]},"c""#),
            ),
        ),
        (
            "a prefill of code",
            said("assistant", &format!(r#""{code}""#)),
        ),
        (
            "a prefill of spaces",
            said("assistant", &format!(r#""a{}""#, " ".repeat(300_000))),
        ),
        (
            "mended escapes",
            said("user", &format!(r#""{}""#, r"\ud83e".repeat(100_000))),
        ),
        (
            "a result that is not a string",
            said("tool", &format!(r#"{{"a":"{quotes}"}}"#)),
        ),
        (
            "small results",
            list(MANY, r#"{"role":"tool","content":1}"#),
        ),
        (
            "a field in each message",
            list(MANY, r#"{"role":"user","content":"a","x#":1}"#),
        ),
    ];
    let stops = list(32, &format!(r#""{}#""#, r"\u0061".repeat(1000)));
    let fields = [
        ("unknown fields", members(MANY, r##""#":0"##)),
        ("escaped keys", members(MANY, r#""\u0061#":0"#)),
        ("a long key", format!(r#""{code}":0"#)),
        ("stops", format!(r#""stop":{stops}"#)),
        (
            "metadata",
            format!(r#""metadata":{{"a":"{long}"}},"user":"{long}","prompt_cache_key":"{long}""#),
        ),
        (
            "biases",
            format!(r#""logit_bias":{{{}}}"#, members(MANY, r##""#":1"##)),
        ),
        (
            "tools",
            format!(
                r#""tools":{}"#,
                list(1024, &format!(r#"{{"name":"{escaped_name}"}}"#))
            ),
        ),
        (
            "tiny tools",
            format!(r#""tools":{}"#, list(1024, r##"{"name":"#"}"##)),
        ),
        (
            "a large tool",
            format!(r#""tools":[{{"name":"f","parameters":{{"a":"{long}"}}}}]"#),
        ),
        (
            "allowed tools",
            format!(
                r#""tool_choice":{{"type":"allowed_tools","tools":{}}}"#,
                list(MANY, r##"{"name":"#"}"##)
            ),
        ),
    ];
    let domains = list(100, &format!(r#""{}#.example""#, "é".repeat(400)));
    let custom_tools = list(
        1024,
        &format!(r#"{{"type":"custom","custom":{{"name":"{escaped_name}"}}}}"#),
    );
    let chat = [
        (
            "custom tools",
            hi.into(),
            format!(r#","tools":{custom_tools}"#),
        ),
        (
            "calls",
            called(&list(MANY, r#"{"name":"f"}"#)),
            String::new(),
        ),
        (
            "a call in each turn",
            list(
                MANY,
                r#"{"role":"assistant","function_call":{"name":"f","arguments":"x"}},{"role":"tool"}"#,
            ),
            String::new(),
        ),
        (
            "a long call id",
            called(&format!(r#"[{{"id":"{code}","name":"f"}}]"#)),
            String::new(),
        ),
        (
            "broken arguments",
            call(&format!(r#""{quotes}""#)),
            String::new(),
        ),
        (
            "deep arguments",
            call(&format!(r#""{{\"a\":{}""#, "[".repeat(300_000))),
            String::new(),
        ),
        (
            "arguments as an array",
            call(&format!(r#"["{quotes}"]"#)),
            String::new(),
        ),
        ("choices", hi.into(), r#","n":128"#.into()),
        (
            "choices after spaces",
            said("assistant", &format!(r#""a{}""#, " ".repeat(100_000))),
            r#","n":128"#.into(),
        ),
        (
            "a schema",
            hi.into(),
            format!(r#","response_format":{{"type":"json_schema","schema":{{"a":"{long}"}}}}"#),
        ),
        (
            "domains",
            hi.into(),
            format!(r#","plugins":[{{"id":"web","include_domains":{domains}}}]"#),
        ),
    ];
    let custom = list(
        1024,
        &format!(r#"{{"type":"custom","name":"{escaped_name}"}}"#),
    );
    let namespace = |tools: &str| {
        format!(
            r#","tools":[{{"type":"namespace","name":"{escaped_name}","description":"{code}","tools":{tools}}}]"#
        )
    };
    let grammar = format!(
        r#"[{{"type":"custom","name":"f","description":"{code}","format":{{"syntax":"{code}","definition":"{code}"}}}}]"#
    );
    let responses = [
        (
            "calls",
            list(
                MANY,
                r#"{"type":"function_call","namespace":"n","name":"f"}"#,
            ),
            String::new(),
        ),
        (
            "custom input",
            format!(r#"[{{"type":"custom_tool_call","name":"f","input":"{quotes}"}}]"#),
            String::new(),
        ),
        (
            "traces",
            list(
                MANY,
                r#"{"type":"reasoning","summary":[{"text":"a"},{"text":"b"}]},{"role":"assistant","content":"a"}"#,
            ),
            String::new(),
        ),
        (
            "instructions",
            hi.into(),
            format!(r#","instructions":"{code}""#),
        ),
        (
            "a schema",
            hi.into(),
            format!(r#","text":{{"format":{{"type":"json_schema","schema":{{"a":"{long}"}}}}}}"#),
        ),
        ("a namespace", hi.into(), namespace(&custom)),
        (
            "a namespace of tiny tools",
            hi.into(),
            format!(
                r#","tools":[{{"type":"namespace","name":"n","tools":{}}}]"#,
                list(897, r##"{"name":"#"}"##)
            ),
        ),
        ("a grammar", hi.into(), namespace(&grammar)),
    ];

    let mut bodies = Vec::new();
    for (api, field, own) in [
        (Api::Chat, "messages", &chat[..]),
        (Api::Responses, "input", &responses),
    ] {
        let histories = histories
            .iter()
            .map(|(name, it)| (*name, &**it, String::new()));
        let fields = fields
            .iter()
            .map(|(name, it)| (*name, hi, format!(",{it}")));
        let own = own
            .iter()
            .map(|(name, history, more)| (*name, &**history, more.clone()));
        for (name, history, more) in histories.chain(fields).chain(own) {
            let stream = api == Api::Responses;
            let body = format!(r#"{{"model":"m","stream":{stream},"{field}":{history}{more}}}"#);
            bodies.push((name, api, body));
        }
    }
    for (name, history, more) in costly_messages_bodies(&code, &quotes) {
        let body = format!(r#"{{"model":"m","max_tokens":1,"messages":{history}{more}}}"#);
        bodies.push((name, Api::Messages, body));
    }
    bodies
}

/// The name, the history and the other fields of each costly request of the Messages API.
fn costly_messages_bodies(code: &str, quotes: &str) -> Vec<(&'static str, String, String)> {
    let said = |role: &str, blocks: &str| format!(r#"[{{"role":"{role}","content":{blocks}}}]"#);
    let image = |data: &str| {
        format!(
            r#"{{"type":"image","source":{{"type":"base64","media_type":"a","data":"{data}"}}}}"#
        )
    };
    let reference =
        r#"{"type":"tool_result","content":[{"type":"tool_reference","tool_name":"f"}]}"#;
    let hits = list(MANY, r#"{"title":"a","url":"b"}"#);
    let histories = [
        ("images", said("user", &list(MANY, &image("")))),
        ("a large image", said("user", &image(code))),
        ("references", said("user", &list(MANY, reference))),
        (
            "calls",
            said(
                "assistant",
                &list(MANY, r#"{"type":"tool_use","name":"f"},"a""#),
            ),
        ),
        (
            "a large call",
            said(
                "assistant",
                &format!(r#"{{"type":"tool_use","name":"f","input":{{"a":"{quotes}"}}}}"#),
            ),
        ),
        (
            "search results",
            said(
                "assistant",
                &format!(r#"{{"type":"web_search_tool_result","content":{hits}}}"#),
            ),
        ),
    ];
    let tools = [
        ("tools", list(1024, r##"{"name":"#"}"##)),
        (
            "examples",
            format!(r#"[{{"name":"f","description":"{code}","input_examples":["{quotes}"]}}]"#),
        ),
    ];
    let histories = histories.map(|(name, history)| (name, history, String::new()));
    let tools =
        tools.map(|(name, it)| (name, said("user", r#""Hi""#), format!(r#","tools":{it}"#)));
    histories.into_iter().chain(tools).collect()
}

/// Decodes a body and starts its reply, and checks that no memory was taken before it was asked
/// for. Also returns the last total that was asked for.
fn decode_and_check(name: &str, api: Api, body: String) -> (Result<Request, Error>, usize) {
    // The caller keeps the body, as its own share of memory.
    let body = Bytes::from(body);
    let _kept = body.clone();
    let mut reserved = 0;
    let check = |reserved: usize| {
        assert!(
            peak() <= reserved,
            "{name} on {api:?}: took {}, reserved {reserved}",
            peak()
        );
    };
    start_counting();
    let decoded = api::decode_within(api, body, &mut |total| {
        check(reserved);
        assert!(total > reserved);
        reserved = total;
        Ok(())
    });
    let request = decoded.map(|(request, mut encoder)| {
        let (id, model) = (RequestId(1), "m");
        encoder.encode(Event::Admitted { id, model }, &mut Vec::new());
        request
    });
    check(reserved);
    (request, reserved)
}

fn check_attempt(name: &str, request: &Request, resume: Option<&Text>) {
    let bound = engine::body_bytes_max(request)
        + resume.map_or(0, |text| engine::resume_bytes_max(text.len()));
    // Between them, these have every form that makes a body longer.
    for engine in [Engine::Mistral, Engine::Sglang] {
        let target = Target::new("qwq", engine.dialect());
        let mut upstream = UpstreamRequest::new(request);
        upstream.resume = resume.map(|text| Resume {
            reasoning: text.escaped(),
            content: Default::default(),
        });
        start_counting();
        let _attempt = (
            engine::write_request(&target, &upstream),
            Reader::new(&target, &upstream, 1),
        );
        assert!(
            peak() <= bound,
            "{name} on {engine}: took {}, bound {bound}",
            peak()
        );
    }
}

#[test]
fn no_costly_request_takes_memory_that_was_not_reserved() {
    for (name, api, body) in costly_bodies() {
        let request = decode_and_check(name, api, body).0;
        let request = request.unwrap_or_else(|error| panic!("{name} on {api:?}: {error}"));
        check_attempt(name, &request, None);
    }
}

#[test]
fn a_request_that_is_refused_takes_only_what_was_reserved() {
    let long = r"İ\n".repeat(100_000);
    for fields in [
        format!(r#""model":"{long}""#),
        format!(r#""model":"m","stop":"{long}""#),
        format!(r#""model":"m","logit_bias":{{"{long}":"a"}}"#),
        format!(r#""model":"m","messages":[{{"role":"{long}"}}]"#),
        format!(
            r#""model":"m","messages":[{{"role":"user"}}],"plugins":[{{"id":"web","include_domains":["{long}"]}}]"#
        ),
        format!(r#""a":{},"#, list(MANY, "0")),
    ] {
        assert!(
            decode_and_check(&fields[..20], Api::Chat, format!("{{{fields}}}"))
                .0
                .is_err()
        );
    }
}

#[test]
fn a_resumed_attempt_stays_within_its_bound() {
    let body = r#"{"model":"m","n":128,"messages":[{"role":"user","content":"Hi"}]}"#;
    let request = api::decode(Api::Chat, body.into()).unwrap().0;
    for text in [
        "a\n".into(),
        "a\n".repeat(2_000),
        "a".repeat(262_144) + "\n",
    ] {
        check_attempt("a resume", &request, Some(&Text::encode(&text)));
    }
}

#[test]
fn an_agent_prompt_reserves_little_more_than_it_takes() {
    let code = r#"let answer = lookup(\"a key\").unwrap_or_default();\n"#.repeat(30);
    let schema = r#""description":"Runs a command.","parameters":{"type":"object","properties":{"command":{"type":"string"}}}"#;
    let tools = list(
        20,
        &format!(r#"{{"type":"function","name":"tool_#",{schema}}}"#),
    );
    let call = r#""name":"tool_1","arguments":"{\"command\":\"cat src/main.rs\"}""#;
    let chat = format!(
        r#"{{"role":"assistant","tool_calls":[{{"id":"call_#",{call}}}]}},{{"role":"tool","tool_call_id":"call_#","content":"{code}"}}"#
    );
    let responses = format!(
        r#"{{"type":"function_call","call_id":"call_#",{call}}},{{"type":"function_call_output","call_id":"call_#","output":"{code}"}}"#
    );
    for (api, field, turn) in [
        (Api::Chat, "messages", chat),
        (Api::Responses, "input", responses),
    ] {
        let body = format!(
            r#"{{"model":"m","stream":true,"tools":{tools},"{field}":{}}}"#,
            list(56, &turn)
        );
        let size = body.len();
        let (request, reserved) = decode_and_check("an agent", api, body);
        let took = peak();
        request.unwrap();
        assert!(
            size > 100_000 && reserved < 2 * took,
            "took {took}, reserved {reserved}"
        );
    }
}

#[test]
fn a_refusal_ends_the_decoding_with_its_own_error() {
    const LIMIT: usize = 64 << 10;
    let refusal = Error::new(ErrorCode::RequestTooLarge, "No room.");
    let parts = list(MANY, r#""a""#);
    let body = Bytes::from(format!(
        r#"{{"model":"m","input":[{{"role":"user","content":{parts}}}]}}"#
    ));
    start_counting();
    let decoded = api::decode_within(Api::Responses, body, &mut |total| match total {
        ..=LIMIT => Ok(()),
        _ => Err(refusal.clone()),
    });
    assert!(peak() <= LIMIT);
    assert_eq!(decoded.err(), Some(refusal));
}

/// What a reader of 128 choices holds after each has been sent this delta, and whether it failed.
fn held_after(model: &str, delta: &str) -> (usize, bool) {
    let body = r#"{"model":"m","n":128,"messages":[{"role":"user","content":"Hi"}]}"#;
    let request = api::decode(Api::Chat, body.into()).unwrap().0;
    let target = Target::new(model, Engine::Vllm.dialect());
    let mut reader = Reader::new(&target, &UpstreamRequest::new(&request), 1);
    let mut failed = false;
    start_counting();
    for index in 0..128 {
        let event = format!("data: {{\"choices\":[{{\"index\":{index},\"delta\":{delta}}}]}}\n\n");
        reader.feed(event.as_bytes(), &mut |delta| {
            failed |= matches!(delta, Delta::Failed(_))
        });
    }
    (HELD.get() as usize, failed)
}

#[test]
fn the_choices_of_a_reply_share_one_bound() {
    let text = "x".repeat(100_000);
    let call = format!(r#"{{"tool_calls":[{{"function":{{"name":"f","arguments":"{text}"}}}}]}}"#);
    let (held, failed) = held_after("plain", &call);
    assert!(failed && held < 9 << 20, "{held}");

    for trace in [&text[..60_000], &text[..30_000]] {
        let (held, failed) = held_after("qwq", &format!(r#"{{"content":"{trace}"}}"#));
        assert!(!failed && held < 5 << 20, "{held}");
    }
}
