//! Invariants of the upstream reader and of output repair.
//!
//! The first two bytes choose the route and the request. The rest is read twice: as a reply's body,
//! and as a model's text that is cut into deltas in different ways.

use std::sync::Arc;

use keln::canonical::{
    Fault, FinishReason, Message, OutputFormat, Request, Role, Tool, ToolChoice,
};
use keln::engine::{
    Completion, Delta, Engine, PromptUsage, Reader, Resume, Target, UpstreamRequest,
};
use keln::json::{Escaped, RawJson, Text, is_object};
use keln::repair::{CallMarkup, END_MARKERS, Markers, Stop, THINK_MARKERS, TracePlace, validate};
use serde_json::{Value, json};

const STOPS: [&str; 3] = ["END", "\n\n", "é\\"];
/// Below what the reader holds back at most, past which the cut may matter.
const TEXT_BYTES_MAX: usize = 512;
const SCHEMA: &str =
    r##"{"properties":{"k":{"type":"integer"},"a":{"type":"array","items":{"$ref":"#"}}}}"##;
/// In a model's text, each byte from 0x80 on stands for one of these, or for a think or end marker.
/// The fuzzer would not find such long tags by itself.
const MARKUP: &str = r#"<tool_call> </tool_call> {"name":"f" ,"arguments": {"k":"1"} <function=f>
    </function> <parameter=k> <parameter=a> </parameter> <seed:tool_call> <arg_key> </arg_key> <arg_value>
    </arg_value> <|tool_calls_section_begin|> <|tool_call_begin|> functions.f:0 <|tool_call_end|>
    <|tool_call_argument_begin|> <|open|>tools<|sep|> <|open|>call·tool="f" <|sep|> <|open|>argument·key="k"
    <|close|>argument<|sep|> <|close|>call<|sep|> <|open|>response<|sep|> <｜tool▁call▁begin｜>
    <｜tool▁sep｜> <｜tool▁call▁end｜> ```json ``` <｜DSML｜invoke·name="f"> </｜DSML｜invoke>
    <｜DSML｜parameter·name="k"·string="false"> </｜DSML｜parameter> <minimax:tool_call> <invoke·name="f">
    </invoke> <parameter·name="k"> ]<]minimax[>[ <item> </item> <|start|>assistant <|channel|>commentary
    <|channel|>final to=functions.f <|message|> <|tool_call>call:f <|"|> <tool_call|> [TOOL_CALLS] [ARGS]
    [CALL_ID] <TOOLCALL> <|python_tag|> <|python_start|> <function_calls> f(k= True \u00e9 é 🦀"#;

pub fn check(data: &[u8]) {
    let [options, stride, body @ ..] = data else {
        return;
    };
    let (form, stride) = (stride / 16, usize::from(stride % 16) + 1);
    let case = Case::new(*options, form);
    bytes_may_be_cut_anywhere(&case, body, stride);
    let text = model_text(body);
    if case.status == 200 {
        text_may_be_cut_anywhere(&case, &text, stride, form);
        quoted_text_is_unchanged(&case, &text, stride);
    }
    stop_agrees_with_a_plain_search(&text, stride);
}

fn model_text(bytes: &[u8]) -> String {
    let markers = THINK_MARKERS.into_iter().flatten().chain(END_MARKERS);
    let tags = Vec::from_iter(MARKUP.split_whitespace().chain(markers));
    let part = |&byte: &u8| match byte.checked_sub(0x80) {
        Some(number) => tags[usize::from(number) % tags.len()].replace('·', " "),
        None => char::from(byte).into(),
    };
    bytes.iter().take(TEXT_BYTES_MAX).map(part).collect()
}

fn bytes_may_be_cut_anywhere(case: &Case, body: &[u8], stride: usize) {
    let read = case.read([body]);
    assert_eq!(case.read(body.chunks(stride)), read);
    let is_same_event = |&before: &u8, &byte: &u8| before != b'\n' || byte == b'\n';
    assert_eq!(case.read(body.chunk_by(is_same_event)), read);

    if let Some(Ok(completion)) = read.end {
        endings_are_sound(case, completion);
    }
}

fn endings_are_sound(case: &Case, completion: Completion) {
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
            for call in &ending.calls {
                let arguments = plain(call.arguments.escaped());
                assert!(call.name.decode() == "f" && is_object(&arguments));
            }
        }
    }
}

fn text_may_be_cut_anywhere(case: &Case, text: &str, stride: usize, form: u8) {
    let field = ["content", "reasoning"][usize::from(form & 1)];
    let reason = ["stop", "length"][usize::from(form >> 1 & 1)];
    let read = case.read_text(text, stride, field, reason);
    let whole = case.read_text(text, usize::MAX, field, reason);
    assert_eq!((&read.texts, &read.end), (&whole.texts, &whole.end));
    // A repair only ever leaves text out.
    for given in &read.texts[0] {
        let mut written = text.chars();
        assert!(given.chars().all(|it| written.any(|other| other == it)));
    }
    if let Some(Ok(completion)) = read.end {
        endings_are_sound(case, completion);
    }
}

fn quoted_text_is_unchanged(case: &Case, text: &str, stride: usize) {
    if case.resume.is_some() || case.target.reasoning.is_some() {
        return;
    }
    let quoted = format!("See:\n```\n{}\n```\nOK?", text.replace(['`', '~'], ""));
    let read = case.read_text(&quoted, stride, "content", "stop");
    assert_eq!(read.texts[0], ["", &quoted]);
    assert!(read.end.unwrap().unwrap().choices[0].calls.is_empty());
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
    fn new(options: u8, form: u8) -> Self {
        let [
            pre_opened,
            echoes,
            resumes,
            two,
            logprobs,
            json,
            forced,
            refused,
        ] = [0, 1, 2, 3, 4, 5, 6, 7].map(|bit| options >> bit & 1 == 1);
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
        if forced {
            request.tool_choice = ToolChoice::Required;
        }
        request.tools.push(Tool {
            name: "f".into(),
            description: None,
            parameters: Some(RawJson(SCHEMA.into())),
            strict: false,
        });
        let mut target = Target::new(if pre_opened { "qwq" } else { "m" }, engine.dialect());
        let own = Markers {
            think: Some(["A".into(), "Z".into()]),
            calls: Some(CallMarkup::Llama),
            ends: vec!["</s>".into(), "$".into()],
        };
        match form >> 2 {
            1 => target.markers = own.into(),
            2 => Arc::make_mut(&mut target.markers).calls = Some(CallMarkup::Harmony),
            3 => request.stream = true,
            _ => {}
        }
        Self {
            target,
            request,
            resume: resumes.then(|| "It é \n".into()),
            status: if refused { 400 } else { 200 },
        }
    }

    /// Reads a reply in which the model writes `text`, so many characters to a chunk.
    fn read_text(&self, text: &str, stride: usize, field: &str, reason: &str) -> Read {
        let pieces = cut(text, stride);
        let chunks = (pieces.iter()).map(|piece| json!({"choices": [{"delta": {field: piece}}]}));
        let ends = [0, 1].map(|index| json!({"index": index, "finish_reason": reason}));
        let chunks = chunks.chain([json!({"choices": ends})]);
        let body = String::from_iter(chunks.map(|it| format!("data: {it}\n\n")));
        let read = self.read([body.as_bytes()]);
        assert!(read.tokens <= pieces.len());
        read
    }

    fn read<'a>(&self, pieces: impl IntoIterator<Item = &'a [u8]>) -> Read {
        let mut upstream = UpstreamRequest::new(&self.request);
        upstream.resume = self.resume.as_ref().map(|content| Resume {
            reasoning: Escaped::default(),
            content: content.escaped(),
        });
        // One reading must not teach the next.
        let mut target = self.target.clone();
        target.trace_evidence = Default::default();
        if self.request.stream {
            target.trace_evidence.note(TracePlace::Content);
        }
        let (mut reader, mut read) = (Reader::new(&target, &upstream, 1), Read::default());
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
            Delta::Calls { .. } => {}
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
