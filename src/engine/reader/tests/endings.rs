//! Endings, errors and usage.

use super::*;
use crate::canonical::{Abilities, Refusal};

const BUSY: Fault = Fault::Busy { retry_after: None };

const REJECTED: Fault = Fault::Rejected(Refusal::Unknown);

fn refusal(status: u16, body: Value) -> Fault {
    let case = Case {
        status,
        ..Case::plain()
    };
    case.read(body.to_string()).reason().unwrap_err()
}

fn usage(figures: Value) -> String {
    event(json!({"choices": [], "usage": figures}))
}

fn figures(read: &Read) -> [Option<u32>; 4] {
    let usage = read.completion().usage;
    [
        usage.prompt,
        usage.cached,
        usage.completion,
        usage.reasoning,
    ]
}

#[test]
fn a_cut_stream_never_passes_as_complete() {
    let body = content("The sum is") + &finish("stop");
    for cut in 0..body.trim_end().len() {
        assert_eq!(read(&[&body[..cut]]).reason(), Err(Fault::Broken), "{cut}");
    }
}

#[test]
fn done_stands_in_for_a_finish_reason_but_not_for_an_answer() {
    assert_eq!(
        read(&[&content("done"), &finish(""), DONE]).reason(),
        Ok(FinishReason::Stop)
    );
    assert_eq!(read(&[&content(""), DONE]).reason(), Err(Fault::Broken));
    assert_eq!(
        read(&[&finish("stop"), DONE]).reason(),
        Ok(FinishReason::Stop)
    );
}

#[test]
fn a_bare_end_finishes_only_by_a_route_setting() {
    let mut case = Case::plain();
    case.target.dialect.eof_finishes = true;
    assert_eq!(case.read(content("a")).reason(), Ok(FinishReason::Stop));
    assert_eq!(
        case.read(content("a") + "data: {\"cho").reason(),
        Err(Fault::Broken)
    );

    let (mut reader, mut broken) = (case.reader(), Read::default());
    reader.feed(content("a").as_bytes(), &mut |delta| broken.take(delta));
    reader.end(false, &mut |delta| broken.take(delta));
    assert_eq!(broken.reason(), Err(Fault::Broken));
}

#[test]
fn after_the_finish_reason_only_usage_can_be_lost() {
    for tail in [
        ": hi\n\n: hi\n\n",
        "data: {\"usa",
        &event(json!({"error": "late"})),
    ] {
        let read = read(&[&content("a"), &finish("stop"), tail]);
        assert!(read.awaited_usage);
        assert_eq!(
            (read.reason(), figures(&read)),
            (Ok(FinishReason::Stop), [None; 4])
        );
    }
}

#[test]
fn finish_reasons_are_made_standard() {
    let reason = |name| read(&[&content("a"), &finish(name), DONE]).reason();
    assert_eq!(
        ["eos", "stop_sequence", "STOP"].map(reason),
        [Ok(FinishReason::Stop); 3]
    );
    assert_eq!(
        ["length", "model_length"].map(reason),
        [Ok(FinishReason::Length); 2]
    );
    assert_eq!(reason("content_filter"), Ok(FinishReason::ContentFilter));
    let failures = [
        "abort",
        "aborted",
        "error",
        "server_interrupted",
        "insufficient_system_resource",
    ];
    assert_eq!(failures.map(reason), [Err(Fault::Broken); 5]);
}

#[test]
fn an_error_at_200_is_classed_by_its_inner_code() {
    let errors = [
        (
            json!({"choices": [], "error": {"code": 502, "message": "x"}}),
            Fault::Broken,
        ),
        (json!({"error": {"code": 400}}), REJECTED),
        (json!({"error": {"code": "429"}}), BUSY),
        (
            json!({"error": {"code": "rate_limit_exceeded", "type": "invalid_request_error"}}),
            BUSY,
        ),
        (json!({"object": "error", "code": 503}), BUSY),
        (
            json!([{"error": {"code": 400, "status": "INVALID_ARGUMENT"}}]),
            REJECTED,
        ),
        (
            json!({"choices": [{"error": {"code": 402}}]}),
            Fault::Misconfigured { status: 402 },
        ),
        (
            json!({"error": {"message": "x", "http_status_code": 422}}),
            Fault::Broken,
        ),
        (json!({"error": "x"}), Fault::Broken),
        (json!({"x_groq": {"error": "over_capacity"}}), Fault::Broken),
    ];
    for (error, fault) in errors {
        assert_eq!(
            read(&[&event(error.clone()), DONE]).reason(),
            Err(fault),
            "{error}"
        );
        assert_eq!(read(&[&error.to_string()]).reason(), Err(fault), "{error}");
    }
}

#[test]
fn an_error_in_mid_answer_is_never_the_clients_fault() {
    let errors = [
        "data: {\"error\":{\"code\":400}}\n\n",
        "error: {\"code\":400}\n\n",
        "event: error\ndata: oops\n\n",
        "{\"error\":{\"code\":400}}\n",
        "data: {\"choices\":[{\"finish_reason\":\"stop\",\"native_finish_reason\":\"error\"}]}\n\n",
    ];
    for error in errors {
        assert_eq!(
            read(&[&content("a"), error, DONE]).reason(),
            Err(Fault::Broken),
            "{error}"
        );
    }
}

#[test]
fn a_plain_answer_that_ends_in_error_gives_no_text() {
    let answer = json!({
        "choices": [{"message": {"content": "{\"a\":"}, "finish_reason": "error"}],
        "usage": {"prompt_tokens": null, "completion_tokens": null},
    });
    let read = read(&[&answer.to_string()]);
    assert_eq!(
        (read.reason(), read.content.as_str()),
        (Err(Fault::Broken), "")
    );
}

#[test]
fn statuses_are_classed_by_blame() {
    let fault = |status| refusal(status, json!("<html>"));
    assert_eq!([400, 413, 422].map(fault), [REJECTED; 3]);
    assert_eq!([429, 498, 503].map(fault), [BUSY; 3]);
    assert_eq!([408, 500, 502].map(fault), [Fault::Broken; 3]);
    for status in [301, 401, 402, 403, 404] {
        assert_eq!(fault(status), Fault::Misconfigured { status });
    }
    let image = json!({"error": {"code": 500, "message": "image input is not supported - hint"}});
    assert_eq!(
        refusal(500, image),
        Fault::Rejected(Refusal::Parameter(Abilities::IMAGES))
    );
}

#[test]
fn retry_after_is_read_as_seconds_or_a_date() {
    let wait = |value: &str| {
        let mut case = Case {
            status: 429,
            ..Case::plain()
        };
        case.headers.insert("retry-after", value.parse().unwrap());
        case.headers
            .insert("date", "Thu, 01 Jan 2026 00:00:00 GMT".parse().unwrap());
        match case.read("").reason() {
            Err(Fault::Busy { retry_after }) => retry_after.map(|wait| wait.as_millis()),
            other => panic!("{other:?}"),
        }
    };
    assert_eq!(
        ["2", "0.5", "999999"].map(wait),
        [2000, 500, 3_600_000].map(Some)
    );
    assert_eq!(wait("Thu, 01 Jan 2026 00:00:07 GMT"), Some(7000));
    assert_eq!(["soon", "-1", "NaN"].map(wait), [None; 3]);
}

#[test]
fn overflow_is_known_in_each_engines_words() {
    let overflow = Fault::ContextOverflow {
        prompt_tokens: Some(5000),
        context_length: Some(4096),
    };
    let messages = [
        "This model's maximum context length is 4096 tokens. You requested 5009 (5000 in the messages, 9 more).",
        "This model's maximum context length is 4096 tokens. However, your request has 5000 input tokens.",
        "The input (5000 tokens) is longer than the model's context length (4096 tokens).",
        "Exceeds the maximum context length of 4096 tokens: 5000 tokens from the input and 9 more.",
        "Prompt is too long: 5000 tokens > 4096 maximum",
        "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 4096. Given: 5000 `inputs` tokens and 9 `max_new_tokens`",
        "Requested input length 5000 exceeds maximum input length 4096",
        "Input length (5000 tokens) exceeds the maximum allowed length (4096 tokens).",
        "The input token count (5000) exceeds the maximum number of tokens allowed (4096).",
    ];
    for message in messages {
        assert_eq!(
            refusal(400, json!({"object": "error", "message": message})),
            overflow
        );
        assert_eq!(
            refusal(400, json!([{"error": {"message": message}}])),
            overflow
        );
    }
    let llama =
        json!({"type": "exceed_context_size_error", "n_prompt_tokens": 5000, "n_ctx": 4096});
    assert_eq!(refusal(400, json!({"error": llama})), overflow);
    // The shared cache is full: another route may have room.
    assert_eq!(refusal(500, json!({"error": llama})), Fault::Broken);
}

#[test]
fn a_count_that_stopped_at_the_limit_is_not_the_prompts_size() {
    let prompt_tokens = |rest: &str| {
        let message = format!("This model's maximum context length is 2048 tokens. {rest}");
        match refusal(400, json!({"message": message})) {
            Fault::ContextOverflow { prompt_tokens, .. } => prompt_tokens,
            other => panic!("{other:?}"),
        }
    };
    let stopped = [
        "However, your prompt contains at least 2049 input tokens, which exceeds this limit.",
        "However, your prompt contains 600000 characters (the upper bound for 2048 input tokens).",
    ];
    assert_eq!(stopped.map(prompt_tokens), [None; 2]);
    let beside_cap =
        "You requested 49 output tokens. Your prompt contains at least 2000 input tokens.";
    assert_eq!(prompt_tokens(beside_cap), Some(2000));
}

#[test]
fn a_refusal_has_its_cause_in_each_engines_words() {
    let refusals = [
        ("n must be 1 when using greedy sampling, got 2.", "n"),
        (
            "token_id(s) [99999] in logit_bias contain out-of-vocab ids.",
            "unknown_token",
        ),
        (
            "logit_bias must has keys in [0, 49151], got 99999.",
            "unknown_token",
        ),
        (
            "The provided JSON schema contains features not supported.",
            "schema",
        ),
        (
            "JSON schema conversion failed:\nPattern must start with '^'",
            "schema",
        ),
        (
            "Conversation roles must alternate user/assistant",
            "history",
        ),
        (
            "Failed to parse tool call arguments as JSON",
            "call_arguments",
        ),
        (
            "`max_tokens` must be less than or equal to `16384`",
            "max_tokens",
        ),
        (
            "Unsupported value: 'temperature' does not support 0.2",
            "temperature",
        ),
        ("\"smol\" does not support thinking", "reasoning_effort"),
        ("Failed to load image or audio file", "unreadable_image"),
        ("No.\n No.", "unknown"),
    ];
    let class = |status, error| match refusal(status, json!({"error": error})) {
        Fault::Rejected(cause) => cause.class(),
        other => panic!("{other:?}"),
    };
    for (message, expected) in refusals {
        assert_eq!(
            class(400, json!({"message": message})),
            expected,
            "{message}"
        );
    }
    assert_eq!(
        class(400, json!({"message": "No.", "param": "top_k"})),
        "top_k"
    );
    let flagged = json!({"code": 403, "message": "Your input was flagged for \"violence\""});
    assert_eq!(class(403, flagged), "moderation");
}

#[test]
fn a_providers_own_trouble_is_not_the_requests() {
    let fault = |status, error| refusal(status, json!({"error": error}));
    let errors = [
        (412, json!({"message": "Precondition failed"})),
        (403, json!({"message": "Key limit exceeded"})),
        (400, json!({"message": "Your credit balance is too low"})),
        (
            400,
            json!({"message": "Gone.", "code": "model_decommissioned"}),
        ),
    ];
    for (status, error) in errors {
        assert_eq!(fault(status, error), Fault::Misconfigured { status });
    }
    assert_eq!(fault(413, json!({"code": "rate_limit_exceeded"})), BUSY);
}

#[test]
fn running_totals_are_not_added_up() {
    let totals = [1, 2, 2].map(|n| usage(json!({"prompt_tokens": 7, "completion_tokens": n})));
    let nulls = usage(json!({"prompt_tokens": null, "completion_tokens": null}));
    let read = read(&[&finish("stop"), &totals.concat(), &nulls, DONE]);
    assert_eq!(figures(&read), [Some(7), None, Some(2), None]);
}

#[test]
fn thinking_that_only_the_total_shows_is_output() {
    let usage = usage(json!({"prompt_tokens": 5, "completion_tokens": 2, "total_tokens": 30}));
    assert_eq!(
        figures(&read(&[&finish("stop"), &usage])),
        [Some(5), None, Some(25), Some(23)]
    );
}

#[test]
fn details_are_found_wherever_an_engine_puts_them() {
    let standard = json!({
        "prompt_tokens": 9, "completion_tokens": 4.0,
        "prompt_tokens_details": {"cached_tokens": 6}, "completion_tokens_details": {"reasoning_tokens": 3},
    });
    let flat = json!({"prompt_tokens": 9, "completion_tokens": 4, "prompt_cache_hit_tokens": 6, "reasoning_tokens": 3});
    for chunk in [
        json!({"usage": standard}),
        json!({"x_groq": {"usage": standard}}),
        json!({"usage": flat}),
    ] {
        assert_eq!(
            figures(&read(&[&finish("stop"), &event(chunk)])),
            [9, 6, 4, 3].map(Some)
        );
    }
    let absurd = usage(json!({"prompt_tokens": 0, "completion_tokens": -1, "cached_tokens": 1e99}));
    assert_eq!(figures(&read(&[&finish("stop"), &absurd])), [None; 4]);
}

#[test]
fn an_injected_prompt_is_not_reported() {
    let mut case = Case::plain();
    case.target.prompt_surplus = 20;
    let usage = usage(json!({"prompt_tokens": 29, "completion_tokens": 1, "cached_tokens": 16}));
    assert_eq!(
        figures(&case.read(finish("stop") + &usage)),
        [Some(9), Some(0), Some(1), None]
    );
}

#[test]
fn every_choice_must_end_and_llama_cpp_counts_only_one() {
    let mut case = Case::on(Engine::LlamaCpp, "plain");
    case.request.choices = 2;
    let second = |chunk: String| chunk.replace("\"index\":0", "\"index\":1");
    let first = content("a") + &finish("stop");
    assert_eq!(case.read(first.clone() + DONE).reason(), Err(Fault::Broken));

    let usage = usage(json!({"prompt_tokens": 7, "completion_tokens": 1}));
    let read = case.read(second(content("b")) + &first + &second(finish("length")) + &usage);
    assert_eq!((read.content.as_str(), read.tokens), ("a", 2));
    assert_eq!(read.completion().choices[1].reason, FinishReason::Length);
    assert_eq!(figures(&read), [Some(7), None, None, None]);
}
