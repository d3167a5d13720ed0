//! The objects that streamed and collected chat replies have in common.

use crate::api::shared::custom_tool;
use crate::canonical::{Citation, Request, RequestId, ToolCall};
use crate::json::{MemoryBudget, OverBudget, Put, Quoted, Raw, Text, put};

/// Opens a reply or chunk, up to the first element of `choices`.
pub fn open(out: &mut Vec<u8>, object: &str, id: RequestId, model: &str) {
    put!(out, r#"{"id":"chatcmpl-"#, Raw(&id.hex()));
    put!(out, r#"","object":""#, object);
    put!(out, r#"","created":"#, id.unix_millis() / 1000);
    put!(out, r#","model":"#, Quoted(model), r#","choices":["#);
}

/// The names of a request's custom tools.
pub struct CustomTools(Box<[Text]>);

impl CustomTools {
    /// In chat, no other tool is held. A copy lets the request body be freed before the reply ends.
    pub fn of(request: &Request, budget: &MemoryBudget) -> Result<Self, OverBudget> {
        let names = request.held_tools.iter();
        for name in names.clone() {
            budget.keep(name.len() + size_of::<Text>() + Text::OVERHEAD_BYTES)?;
        }
        Ok(Self(names.map(|name| name.escaped().into()).collect()))
    }
}

pub struct ChatCall<'a> {
    /// Only a streamed call has one.
    pub index: Option<usize>,
    pub call: &'a ToolCall,
    pub custom_tools: &'a CustomTools,
}

impl Put for ChatCall<'_> {
    fn put(&self, out: &mut Vec<u8>) {
        put!(out, "{");
        if let Some(index) = self.index {
            put!(out, r#""index":"#, index, ",");
        }
        let call = self.call;
        put!(out, r#""id":"#, call.id);
        if self.custom_tools.0.contains(&call.name) {
            let input = custom_tool::input(&call.arguments);
            put!(out, r#","type":"custom","custom":{"name":"#, call.name);
            put!(out, r#","input":"#, input, "}}");
        } else {
            put!(out, r#","type":"function","function":{"name":"#, call.name);
            put!(out, r#","arguments":"#, call.arguments, "}}");
        }
    }
}

pub struct ChatAnnotation<'a>(pub &'a Citation);

impl Put for ChatAnnotation<'_> {
    fn put(&self, out: &mut Vec<u8>) {
        put!(out, r#"{"type":"url_citation","url_citation":{"#);
        put!(out, r#""start_index":"#, self.0.start);
        put!(out, r#","end_index":"#, self.0.end);
        put!(out, r#","url":"#, Quoted(&self.0.url));
        put!(out, r#","title":"#, Quoted(&self.0.title), "}}");
    }
}

/// A choice's `logprobs`, from its comma-separated entries.
pub struct ChoiceLogprobs<'a>(pub &'a [u8]);

impl Put for ChoiceLogprobs<'_> {
    fn put(&self, out: &mut Vec<u8>) {
        put!(out, r#"{"content":["#, Raw(self.0), r#"],"refusal":null}"#);
    }
}
