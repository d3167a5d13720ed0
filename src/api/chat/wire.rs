//! The objects that streamed and collected chat replies have in common.

use crate::canonical::{Citation, RequestId, ToolCall};
use crate::json::{Put, Quoted, Raw, put};

/// Opens a reply or chunk, up to the first element of `choices`.
pub fn open(out: &mut Vec<u8>, object: &str, id: RequestId, model: &str) {
    put!(out, r#"{"id":"chatcmpl-"#, Raw(&id.hex()));
    put!(out, r#"","object":""#, object);
    put!(out, r#"","created":"#, id.unix_millis() / 1000);
    put!(out, r#","model":"#, Quoted(model), r#","choices":["#);
}

pub struct ChatCall<'a> {
    /// Only a streamed call has one.
    pub index: Option<usize>,
    pub call: &'a ToolCall,
}

impl Put for ChatCall<'_> {
    fn put(&self, out: &mut Vec<u8>) {
        put!(out, "{");
        if let Some(index) = self.index {
            put!(out, r#""index":"#, index, ",");
        }
        put!(out, r#""id":"#, self.call.id, r#","type":"function""#);
        put!(out, r#","function":{"name":"#, self.call.name);
        put!(out, r#","arguments":"#, self.call.arguments, "}}");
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
