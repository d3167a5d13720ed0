//! The items of a response's `output`.

use super::declared_tools::ClientTools;
use crate::api::shared::custom_tool;
use crate::canonical::{Citation, ToolCall};
use crate::json::{Escaped, List, Put, Quoted, Raw, Text, put};

pub struct OutputItem {
    pub id: ItemId,
    pub status: ItemStatus,
    pub body: ItemBody,
}

/// The request's id and the item's place in the output.
#[derive(Clone, Copy)]
pub struct ItemId {
    pub prefix: &'static str,
    pub request: [u8; 32],
    pub index: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ItemStatus {
    InProgress,
    Completed,
    Incomplete,
    Failed,
}

pub enum ItemBody {
    /// The escaped trace.
    Reasoning(Vec<u8>),
    Message(OutputText),
    Search(SearchItem),
    Call(CallItem),
}

#[derive(Default)]
pub struct OutputText {
    /// The escaped text.
    pub text: Vec<u8>,
    pub logprobs: Vec<u8>,
    /// Their offsets are into this text.
    pub citations: Vec<Citation>,
}

pub struct SearchItem {
    pub query: Text,
    /// These are present only if the client asked to have them included.
    pub urls: Option<Vec<String>>,
}

pub struct CallItem {
    pub id: Text,
    pub namespace: Option<Text>,
    pub name: Text,
    pub is_custom: bool,
    /// A function's arguments, or a custom tool's input, escaped.
    pub payload: Vec<u8>,
    /// The payload is sent as it is written, and the item stays open until the reply ends.
    pub is_live: bool,
}

impl CallItem {
    /// Gives a call the name, namespace and kind that the client declared for its tool.
    pub fn new(call: &ToolCall, client_tools: &ClientTools) -> Self {
        let client_tool = client_tools.get(&call.name);
        let is_custom = client_tool.is_some_and(|client_tool| client_tool.is_custom);
        let input = is_custom.then(|| custom_tool::input(&call.arguments));
        Self {
            id: call.id.clone(),
            namespace: client_tool.and_then(|client_tool| client_tool.namespace.clone()),
            name: client_tool
                .map_or(&call.name, |client_tool| &client_tool.name)
                .clone(),
            is_custom,
            payload: input.as_ref().unwrap_or(&call.arguments).as_bytes().into(),
            is_live: false,
        }
    }

    pub fn payload_field(&self) -> &'static str {
        if self.is_custom { "input" } else { "arguments" }
    }
}

impl ItemBody {
    /// The item's `type`, and the prefix of its id.
    pub fn names(&self) -> (&'static str, &'static str) {
        match self {
            Self::Reasoning(_) => ("reasoning", "rs"),
            Self::Message(_) => ("message", "msg"),
            Self::Search(_) => ("web_search_call", "ws"),
            Self::Call(call) if call.is_custom => ("custom_tool_call", "ctc"),
            Self::Call(_) => ("function_call", "fc"),
        }
    }
}

impl ItemStatus {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::InProgress => "in_progress",
            Self::Completed => "completed",
            Self::Incomplete => "incomplete",
            Self::Failed => "failed",
        }
    }
}

/// An item in progress is written as it is announced: with nothing that its deltas will bring.
impl Put for &OutputItem {
    fn put(&self, out: &mut Vec<u8>) {
        let is_new = self.status == ItemStatus::InProgress;
        put!(
            out,
            r#"{"id":"#,
            self.id,
            r#","type":""#,
            self.body.names().0
        );
        put!(out, r#"","status":""#, self.status.as_str(), "\"");
        match &self.body {
            ItemBody::Reasoning(_) if is_new => put!(out, r#","summary":[]"#),
            ItemBody::Reasoning(trace) => {
                let trace = Escaped::trusted(trace);
                put!(
                    out,
                    r#","summary":["#,
                    SummaryText(trace),
                    r#"],"content":["#
                );
                put!(out, r#"{"type":"reasoning_text","text":"#, trace, "}]");
            }
            ItemBody::Message(_) if is_new => put!(out, r#","role":"assistant","content":[]"#),
            ItemBody::Message(text) => put!(out, r#","role":"assistant","content":["#, text, "]"),
            ItemBody::Search(SearchItem { query, urls }) => {
                put!(out, r#","action":{"type":"search","query":"#, *query);
                put!(out, r#","queries":["#, *query, "]");
                if let Some(urls) = urls {
                    put!(
                        out,
                        r#","sources":"#,
                        List(urls.iter().map(|url| SourceUrl(url)))
                    );
                }
                put!(out, "}");
            }
            ItemBody::Call(call) => {
                put!(out, r#","call_id":"#, call.id, r#","name":"#, call.name);
                if let Some(namespace) = &call.namespace {
                    put!(out, r#","namespace":"#, *namespace);
                }
                let payload = if is_new {
                    Escaped::default()
                } else {
                    Escaped::trusted(&call.payload)
                };
                put!(out, ",\"", call.payload_field(), "\":", payload);
            }
        }
        put!(out, "}");
    }
}

impl Put for ItemId {
    fn put(&self, out: &mut Vec<u8>) {
        put!(
            out,
            "\"",
            self.prefix,
            "_",
            Raw(&self.request),
            "_",
            self.index,
            "\""
        );
    }
}

impl Put for &OutputText {
    fn put(&self, out: &mut Vec<u8>) {
        put!(
            out,
            r#"{"type":"output_text","text":"#,
            Escaped::trusted(&self.text)
        );
        put!(
            out,
            r#","annotations":"#,
            List(self.citations.iter().map(UrlCitation))
        );
        put!(out, r#","logprobs":["#, Raw(&self.logprobs), "]}");
    }
}

pub struct SummaryText<'a>(pub Escaped<'a>);

impl Put for SummaryText<'_> {
    fn put(&self, out: &mut Vec<u8>) {
        put!(out, r#"{"type":"summary_text","text":"#, self.0, "}");
    }
}

pub struct UrlCitation<'a>(pub &'a Citation);

impl Put for UrlCitation<'_> {
    fn put(&self, out: &mut Vec<u8>) {
        put!(
            out,
            r#"{"type":"url_citation","start_index":"#,
            self.0.start
        );
        put!(out, r#","end_index":"#, self.0.end);
        put!(out, r#","url":"#, Quoted(&self.0.url));
        put!(out, r#","title":"#, Quoted(&self.0.title), "}");
    }
}

struct SourceUrl<'a>(&'a str);

impl Put for SourceUrl<'_> {
    fn put(&self, out: &mut Vec<u8>) {
        put!(out, r#"{"type":"url","url":"#, Quoted(self.0), "}");
    }
}
