//! What the tests of every API share.

use std::time::Duration;

use serde_json::Value;

use super::{Api, decode};
use crate::canonical::{
    Citation, Event, FinishReason, Message, Money, Request, RequestId, Tokens, ToolCall, Usage,
};
use crate::json::Escaped;
pub use crate::testing::seeded;

pub const USAGE: Usage = Usage {
    tokens: Tokens {
        prompt: 10,
        cached: 4,
        completion: 6,
        reasoning: 2,
    },
    searches: None,
    cost: Money(120),
};

pub const DONE: Event = Event::Done {
    usage: &USAGE,
    duration: Duration::from_millis(1900),
};

/// `base` with the fields of `more` added or replaced.
pub fn merged(mut base: Value, more: Value) -> Value {
    for (name, value) in more.as_object().unwrap() {
        base[name] = value.clone();
    }
    base
}

pub fn accepted(api: Api, body: impl ToString) -> Request {
    decode(api, body.to_string().into()).unwrap().0
}

/// The code and the field named.
pub fn refused(api: Api, body: impl ToString) -> (&'static str, String) {
    let body = body.to_string();
    let Err(error) = decode(api, body.clone().into()) else {
        panic!("accepted: {body}");
    };
    let param = error.param.unwrap_or_default();
    assert!(error.message.contains(&*param), "{}", error.message);
    (error.code.as_str(), param.into())
}

pub fn inert(request: &Request) -> Vec<&str> {
    request.inert.names().collect()
}

/// One line for each message: `role (trace) text|text id=name(arguments) for id`.
pub fn transcript(request: &Request) -> Vec<String> {
    let line = |message: &Message| {
        let texts: Vec<_> = message.texts().map(|text| text.decode()).collect();
        let mut words = vec![message.role.as_str().to_owned()];
        words.extend(
            message
                .reasoning
                .iter()
                .map(|trace| format!("({})", trace.decode())),
        );
        words.extend((!texts.is_empty()).then(|| texts.join("|")));
        words.extend(message.calls.iter().map(|call| {
            let [id, name, arguments] = [&call.id, &call.name, &call.arguments].map(|t| t.decode());
            format!("{id}={name}({arguments})")
        }));
        words.extend(
            message
                .call_id
                .iter()
                .map(|id| format!("for {}", id.decode())),
        );
        words.join(" ")
    };
    request.messages.iter().map(line).collect()
}

/// The reply to a request, which is admitted and then has these events. The request is
/// pretty-printed, so that anything echoed with its line breaks would show.
pub fn reply(api: Api, body: &Value, events: &[Event]) -> String {
    let (_, mut encoder) = decode(api, format!("{body:#}").into()).unwrap();
    let id = RequestId::new(1_700_000_000_123, 7);
    let mut out = Vec::new();
    encoder.encode(
        Event::Admitted {
            id,
            model: "acme/m",
        },
        &mut out,
    );
    for &event in events {
        encoder.encode(event, &mut out);
    }
    String::from_utf8(out).unwrap()
}

pub fn escaped(text: &str) -> Escaped<'_> {
    Escaped::check(text.as_bytes()).unwrap()
}

pub fn reasoning(text: &str) -> Event<'_> {
    let text = escaped(text);
    Event::Reasoning { choice: 0, text }
}

pub fn content(text: &str) -> Event<'_> {
    Event::Content {
        choice: 0,
        text: escaped(text),
        logprobs: b"",
    }
}

pub fn finish(reason: FinishReason) -> Event<'static> {
    Event::Finish {
        choice: 0,
        reason,
        stop: None,
    }
}

pub fn call(id: &str, name: &str, arguments: &str) -> ToolCall {
    ToolCall {
        id: id.into(),
        name: name.into(),
        arguments: arguments.into(),
    }
}

pub fn citation(start: usize, end: usize) -> Citation {
    Citation {
        start,
        end,
        url: "https://a.example/".to_owned(),
        title: "A \"title\"".to_owned(),
    }
}
