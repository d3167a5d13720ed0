//! Invariants of the upstream reader and of output repair.
//!
//! The first two bytes choose the route and the request. The rest is read twice: as a reply's body,
//! and as a model's text that is cut into deltas in different ways.

use keln::canonical::{Fault, FinishReason, Message, OutputFormat, Request, Role, Tool};
use keln::engine::{
    Completion, Delta, Engine, PromptUsage, Reader, Resume, Target, UpstreamRequest,
};
use keln::json::{Escaped, Text};
use keln::repair::{Stop, validate};
use serde_json::{Value, json};

const STOPS: [&str; 3] = ["END", "\n\n", "é\\"];
/// Below what the reader holds back at most, past which the cut may matter.
const TEXT_BYTES_MAX: usize = 512;

pub fn check(data: &[u8]) {
    let [options, stride, body @ ..] = data else {
        return;
    };
    let (case, stride) = (Case::new(*options), usize::from(stride % 16) + 1);
    bytes_may_be_cut_anywhere(&case, body, stride);
    let text = String::from_utf8_lossy(&body[..body.len().min(TEXT_BYTES_MAX / 3)]);
    text_may_be_cut_anywhere(&case, &text, stride);
    stop_agrees_with_a_plain_search(&text, stride);
}

fn bytes_may_be_cut_anywhere(case: &Case, body: &[u8], stride: usize) {
    let read = case.read([body]);
    assert_eq!(case.read(body.chunks(stride)), read);
    let is_same_event = |&before: &u8, &byte: &u8| before != b'\n' || byte == b'\n';
    assert_eq!(case.read(body.chunk_by(is_same_event)), read);

    let Some(Ok(completion)) = read.end else {
        return;
    };
    assert_eq!(completion.choices.len(), case.request.choices as usize);
    for mut ending in completion.choices {
        let has_calls = !ending.calls.is_empty();
        assert!(ending.reason != FinishReason::Stop || !has_calls);
        for call in &ending.calls {
            assert!(call.id.as_bytes().starts_with(b"call_"));
            plain(call.name.escaped());
            plain(call.arguments.escaped());
        }
        let is_valid = validate(&case.request, Escaped::default(), &mut ending).is_ok();
        if is_valid && ending.reason == FinishReason::ToolCalls {
            assert!(has_calls);
            assert!(ending.calls.iter().all(|call| call.name.decode() == "f"));
        }
    }
}

fn text_may_be_cut_anywhere(case: &Case, text: &str, stride: usize) {
    let read = |stride| {
        let pieces = cut(text, stride);
        let chunks = pieces
            .iter()
            .map(|piece| json!({"choices": [{"delta": {"content": piece}}]}));
        let finish = json!({"choices": [{"finish_reason": "length"}]});
        let body = String::from_iter(chunks.chain([finish]).map(|it| format!("data: {it}\n\n")));
        let read = case.read([body.as_bytes()]);
        assert!(read.tokens <= pieces.len());
        read.texts[0].clone()
    };
    let [trace, answer] = read(stride);
    assert_eq!(read(usize::MAX), [trace.as_str(), answer.as_str()]);
    assert!(text.contains(&trace) && text.contains(&answer));
    if !text.contains(['<', '[', '`', '◁']) && case.resume.is_none() && case.status == 200 {
        assert_eq!(trace + &answer, text);
    }
}

fn stop_agrees_with_a_plain_search(text: &str, stride: usize) {
    let found = STOPS
        .iter()
        .filter_map(|stop| Some((text.find(stop)?, stop.len())));
    let first = found.min_by_key(|(at, len)| at + len).map(|(at, _)| at);

    let (mut stop, mut out) = (Stop::new(&STOPS.map(Text::encode)), String::new());
    let mut emit = |text: Escaped<'_>| out += &plain(text);
    let matched = cut(text, stride)
        .iter()
        .any(|it| stop.push(Text::encode(it).escaped(), &mut emit));
    stop.flush(&mut emit);
    assert_eq!(matched, first.is_some());
    assert_eq!(out, text[..first.unwrap_or(text.len())]);
}

struct Case {
    target: Target,
    request: Request,
    resume: Option<Text>,
    status: u16,
}

#[derive(Debug, Default, PartialEq)]
struct Read {
    /// Each choice's trace and answer.
    texts: [[String; 2]; 2],
    logprobs: Vec<Value>,
    tokens: usize,
    awaits_usage: bool,
    prompt: Option<PromptUsage>,
    end: Option<Result<Completion, Fault>>,
}

impl Case {
    fn new(options: u8) -> Self {
        let [pre_opened, echoes, resumes, two, logprobs, json, refused] =
            [0, 1, 2, 3, 4, 5, 7].map(|bit| options >> bit & 1 == 1);
        let engine = if echoes {
            Engine::Mistral
        } else {
            Engine::Vllm
        };
        let mut request = Request::new("m", vec![Message::text(Role::User, "Hi")]);
        request.choices = 1 + u32::from(two);
        request.logprobs = logprobs.then_some(1);
        if json {
            request.format = OutputFormat::JsonObject;
        }
        request.tools.push(Tool {
            name: "f".into(),
            description: None,
            parameters: None,
            strict: false,
        });
        Self {
            target: Target::new(if pre_opened { "qwq" } else { "m" }, engine.dialect()),
            request,
            resume: resumes.then(|| "It é \n".into()),
            status: if refused { 400 } else { 200 },
        }
    }

    fn read<'a>(&self, pieces: impl IntoIterator<Item = &'a [u8]>) -> Read {
        let mut upstream = UpstreamRequest::new(&self.request);
        upstream.resume = self.resume.as_ref().map(|content| Resume {
            reasoning: Escaped::default(),
            content: content.escaped(),
        });
        let (mut reader, mut read) = (Reader::new(&self.target, &upstream, 1), Read::default());
        reader.head(self.status, &Default::default());
        for piece in pieces {
            reader.feed(piece, &mut |delta| read.take(delta));
        }
        reader.end(true, &mut |delta| read.take(delta));
        assert!(reader.is_over() && read.end.is_some());
        read
    }
}

impl Read {
    fn take(&mut self, delta: Delta<'_>) {
        assert_eq!(self.end, None, "a delta came after the end");
        match delta {
            Delta::Reasoning {
                choice,
                text,
                tokens,
            } => {
                assert!(!text.is_empty());
                self.texts[choice as usize][0] += &plain(text);
                self.tokens += tokens.get() as usize;
            }
            Delta::Content {
                choice,
                text,
                logprobs,
                tokens,
            } => {
                assert!(!text.is_empty() || !logprobs.is_empty());
                self.texts[choice as usize][1] += &plain(text);
                self.tokens += tokens.get() as usize;
                let entries = [b"[", logprobs, b"]"].concat();
                self.logprobs
                    .extend(serde_json::from_slice::<Vec<Value>>(&entries).unwrap());
            }
            Delta::Held { tokens, .. } => self.tokens += tokens.get() as usize,
            Delta::Prompt(prompt) => self.prompt = Some(prompt),
            Delta::AwaitingUsage => assert!(!std::mem::replace(&mut self.awaits_usage, true)),
            Delta::Finished(completion) => self.end = Some(Ok(completion)),
            Delta::Failed(fault) => {
                assert!(!self.awaits_usage, "a finished answer failed");
                self.end = Some(Err(fault));
            }
        }
    }
}

/// Text goes to clients between two quotes as it is, so another parser must accept it there.
fn plain(text: Escaped<'_>) -> String {
    serde_json::from_slice(&[b"\"", text.as_bytes(), b"\""].concat()).expect("a valid JSON string")
}

fn cut(text: &str, characters: usize) -> Vec<String> {
    let all = Vec::from_iter(text.chars());
    all.chunks(characters).map(String::from_iter).collect()
}
