//! A model of an upstream: what it puts on the wire, and when.

use serde_json::{Value, json};

use crate::engine::UpstreamRequest;

pub const PROMPT_TOKENS: usize = 10;

/// What the model says, token by token, however often it is asked.
#[derive(Clone, Default)]
pub struct Story {
    pub trace: Vec<String>,
    pub content: Vec<String>,
    /// The pieces of the arguments of one call of `f`.
    pub call: Vec<String>,
    /// The content that follows the call.
    pub after_call: Vec<String>,
    /// Every engine holds the call back for this long.
    pub silence_before_call_ms: u64,
}

impl Story {
    pub fn new(trace: &str, content: &str) -> Self {
        Self {
            trace: pieces(trace),
            content: pieces(content),
            ..Self::default()
        }
    }

    pub fn calling(self, arguments: &str) -> Self {
        let call = pieces(arguments);
        Self { call, ..self }
    }
}

/// Tokens are set apart by `|`.
fn pieces(text: &str) -> Vec<String> {
    text.split_terminator('|').map(Into::into).collect()
}

/// How one attempt goes.
#[derive(Clone)]
pub struct Conduct {
    pub first_token_ms: u64,
    pub gap_ms: u64,
    /// After how many chunks, and what.
    pub mishap: Option<(usize, Mishap)>,
    /// Replaces the story.
    pub story: Option<Story>,
    /// Replaces the usage.
    pub usage: Option<Value>,
    pub obeys_cap: bool,
    /// Each chunk has the usage so far.
    pub counts: bool,
    pub tokens_per_chunk: usize,
    /// Text is written in ASCII, with escapes.
    pub escapes: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Mishap {
    Reset,
    Eof,
    ErrorEvent,
    StallMs(u64),
    Status(u16),
    /// A 400 with this message.
    Refusal(&'static str),
    /// The model seems to have ended its turn.
    Stop,
    /// The engine says that the cap has been reached.
    Length,
    /// The engine says that a content filter has ended the reply.
    Filter,
    /// The turn ends after its trace.
    NoAnswer,
    /// The stream ends in good order, but with no finish reason.
    Done,
    /// Its pooled connection closes, when the first token is due, with no answer at all.
    Stale,
}

impl Conduct {
    pub fn healthy() -> Self {
        Self {
            first_token_ms: 50,
            gap_ms: 10,
            mishap: None,
            story: None,
            usage: None,
            obeys_cap: true,
            counts: false,
            tokens_per_chunk: 1,
            escapes: false,
        }
    }

    pub fn after(tokens: usize, mishap: Mishap) -> Self {
        Self {
            mishap: Some((tokens, mishap)),
            ..Self::healthy()
        }
    }

    pub fn first_token_at(first_token_ms: u64) -> Self {
        Self {
            first_token_ms,
            ..Self::healthy()
        }
    }

    pub fn telling(story: Story) -> Self {
        Self {
            story: Some(story),
            ..Self::healthy()
        }
    }

    /// The reply, each part with its delay from the start of the attempt.
    pub fn perform(&self, story: &Story, request: &UpstreamRequest) -> Vec<(u64, Wire)> {
        let error = match self.mishap {
            Some((_, Mishap::Status(status))) => Some((status, "no")),
            Some((_, Mishap::Refusal(message))) => Some((400, message)),
            _ => None,
        };
        if let Some((status, message)) = error {
            let body = json!({"error": {"message": message}}).to_string();
            let parts = [
                Wire::Head(status),
                Wire::Bytes(body),
                Wire::End { clean: true },
            ];
            return parts.map(|part| (1, part)).into();
        }
        if let Some((_, Mishap::Stale)) = self.mishap {
            return vec![(self.first_token_ms, Wire::Stale)];
        }
        let (resent, mut deltas) = remainder(self.story.as_ref().unwrap_or(story), request);
        match self.mishap {
            Some((tokens, Mishap::Stop | Mishap::Length | Mishap::Filter)) => {
                deltas.truncate(tokens)
            }
            Some((_, Mishap::NoAnswer)) => deltas.retain(|delta| delta["reasoning"].is_string()),
            _ => {}
        }
        let first_call = deltas.iter().position(|it| it["tool_calls"].is_array());
        let choices = request.request.choices as usize;
        let cap = request
            .max_tokens
            .filter(|_| self.obeys_cap)
            .map_or(usize::MAX, |cap| cap as usize);
        let reason = match first_call {
            _ if deltas.len() > cap || matches!(self.mishap, Some((_, Mishap::Length))) => "length",
            _ if matches!(self.mishap, Some((_, Mishap::Filter))) => "content_filter",
            Some(_) => "tool_calls",
            None => "stop",
        };
        deltas.truncate(cap);
        let usage = self.usage.clone().unwrap_or_else(
            || json!({"prompt_tokens": PROMPT_TOKENS + resent, "completion_tokens": choices * deltas.len()}),
        );

        let chunk = |(delta, count): (Value, usize)| {
            let delta = if self.escapes {
                in_ascii(&delta.to_string())
            } else {
                delta.to_string()
            };
            let prompt = PROMPT_TOKENS + resent;
            let usage = match self.counts {
                true => {
                    format!(r#","usage":{{"prompt_tokens":{prompt},"completion_tokens":{count}}}"#)
                }
                false => String::new(),
            };
            for_each_choice(choices, &format!("\"delta\":{delta}"), &usage)
        };
        let finish = format!(r#""delta":{{}},"finish_reason":"{reason}""#);
        let ending = for_each_choice(choices, &finish, "")
            + &format!("data: {{\"choices\":[],\"usage\":{usage}}}\n\ndata: [DONE]\n\n");
        let role = chunk((json!({"role": "assistant", "content": ""}), 0));
        let mut wire = vec![(1, Wire::Head(200)), (1, Wire::Bytes(role + ": hello\n\n"))];
        let mut at = self.first_token_ms;
        for (sent, bytes) in batch(deltas, self.tokens_per_chunk)
            .into_iter()
            .map(chunk)
            .chain([ending])
            .enumerate()
        {
            if Some(sent) == first_call {
                at += story.silence_before_call_ms;
            }
            let last = match self.mishap.filter(|&(after, _)| after == sent) {
                None
                | Some((
                    _,
                    Mishap::Status(_)
                    | Mishap::Refusal(_)
                    | Mishap::Filter
                    | Mishap::Stale
                    | Mishap::Stop
                    | Mishap::Length
                    | Mishap::NoAnswer,
                )) => None,
                Some((_, Mishap::Done)) => Some(Wire::Bytes("data: [DONE]\n\n".into())),
                Some((_, Mishap::StallMs(ms))) => {
                    at += ms;
                    None
                }
                Some((_, Mishap::Reset)) => Some(Wire::End { clean: false }),
                Some((_, Mishap::Eof)) => Some(Wire::End { clean: true }),
                Some((_, Mishap::ErrorEvent)) => Some(Wire::Bytes(
                    "data: {\"error\":{\"code\":502}}\n\ndata: [DONE]\n\n".into(),
                )),
            };
            if let Some(last) = last {
                // The chunk that was being written is cut short.
                if matches!(last, Wire::End { .. }) {
                    wire.push((at, Wire::Bytes(bytes.chars().take(30).collect())));
                }
                wire.push((at, last));
                break;
            }
            wire.push((at, Wire::Bytes(bytes)));
            at += self.gap_ms;
        }
        wire
    }
}

/// Every choice says the same, each in an event of its own.
fn for_each_choice(choices: usize, members: &str, usage: &str) -> String {
    let event =
        |index| format!("data: {{\"choices\":[{{\"index\":{index},{members}}}]{usage}}}\n\n");
    (0..choices).map(event).collect()
}

/// Joins runs of content into chunks. Each comes with the number of tokens up to its end.
fn batch(deltas: Vec<Value>, tokens_per_chunk: usize) -> Vec<(Value, usize)> {
    let mut chunks: Vec<(Value, usize)> = Vec::new();
    for (position, delta) in deltas.into_iter().enumerate() {
        let open = chunks
            .last_mut()
            .filter(|_| position % tokens_per_chunk > 0);
        match (open, delta["content"].as_str()) {
            (Some((last, count)), Some(more)) if last["content"].is_string() => {
                last["content"] = [last["content"].as_str().unwrap(), more].concat().into();
                *count += 1;
            }
            _ => chunks.push((delta, position + 1)),
        }
    }
    chunks
}

pub fn in_ascii(json: &str) -> String {
    let unit = |unit: u16| match u8::try_from(unit) {
        Ok(ascii @ ..0x80) => char::from(ascii).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    json.encode_utf16().map(unit).collect()
}

pub enum Wire {
    Head(u16),
    Bytes(String),
    End { clean: bool },
    Stale,
}

/// How many tokens the request sent back, and the deltas that follow them.
fn remainder(story: &Story, request: &UpstreamRequest) -> (usize, Vec<Value>) {
    let (traced, said) = request.resume.map_or((0, 0), |resume| {
        let traced = whole_tokens(&story.trace, &resume.reasoning.decode());
        (
            traced,
            whole_tokens(&story.content, &resume.content.decode()),
        )
    });
    let trace = if said > 0 {
        &[]
    } else {
        &story.trace[traced..]
    };
    let trace = trace.iter().map(|token| json!({"reasoning": token}));
    let text = |token| json!({"content": token});
    let content = story.content[said..].iter().map(text);
    let call = story.call.iter().map(|piece| {
        let function = json!({"name": "f", "arguments": piece});
        json!({"tool_calls": [{"index": 0, "id": "a", "function": function}]})
    });
    let deltas = trace.chain(content).chain(call);
    (
        traced + said,
        deltas.chain(story.after_call.iter().map(text)).collect(),
    )
}

fn whole_tokens(tokens: &[String], prefill: &str) -> usize {
    let found = (0..=tokens.len()).find(|&count| tokens[..count].concat() == prefill);
    found.unwrap_or_else(|| panic!("{prefill:?} is not made of whole tokens of {tokens:?}"))
}
