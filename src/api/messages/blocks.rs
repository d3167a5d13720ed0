//! The parts of a reply that are the same whether or not it is streamed.

use crate::canonical::{Error, RequestId, SearchOutcome, SearchResult, Usage};
use crate::json::{Escaped, List, Put, Quoted, Raw, Text, put};

/// Clients send a trace back only if it is signed. Nothing is checked, so one signature serves all.
pub const SIGNATURE: &str = r#""a2Vsbg==""#;
/// Nothing is stored, so a result's `encrypted_content` is this and then its snippet.
pub const SNIPPET_PREFIX: &str = "keln:";
/// Anthropic cuts `cited_text` to this length.
const CITED_BYTES_MAX: usize = 150;

/// Writes one message, block by block. At most one block is open.
pub trait BlockWriter: Default + Send {
    /// See [`crate::api::Encoder::output_copies`].
    const OUTPUT_COPIES: usize;

    fn begin(&mut self, head: MessageHead, prompt_tokens: u32);
    fn open(&mut self, block: OutputBlock, out: &mut Vec<u8>);
    /// Adds to the open block. The input of a call is a string that holds JSON.
    fn append(&mut self, text: Escaped, out: &mut Vec<u8>);
    /// Adds to the open block of text.
    fn cite(&mut self, citation: SearchCitation, out: &mut Vec<u8>);
    /// Closes the open block, if there is one.
    fn close(&mut self, out: &mut Vec<u8>);
    fn open_kind(&self) -> Option<BlockKind>;
    fn end(&mut self, stop: &StopFields, usage: &Usage, out: &mut Vec<u8>);

    fn keep_alive(&mut self, _out: &mut Vec<u8>) {}
    fn fail(&mut self, _id: RequestId, _error: &Error, _usage: Option<&Usage>, _out: &mut Vec<u8>) {
    }
}

/// A message up to the first element of its `content`.
pub struct MessageHead<'a> {
    pub id: RequestId,
    pub model: &'a str,
}

#[derive(Clone, Copy)]
pub enum OutputBlock<'a> {
    Text,
    Thinking,
    ToolUse { id: &'a Text, name: &'a Text },
    Search(SearchId),
    SearchResult(SearchId, SearchOutcome<'a>),
}

/// What is appended to a block after it has been opened.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BlockKind {
    Text,
    Thinking,
    Input,
    Nothing,
}

/// The request, and the search's number within it.
#[derive(Clone, Copy)]
pub struct SearchId(pub RequestId, pub u32);

pub struct SearchCitation<'a>(pub &'a SearchResult);

pub struct StopFields {
    pub reason: &'static str,
    pub sequence: Option<Text>,
}

impl OutputBlock<'_> {
    pub fn kind(self) -> BlockKind {
        match self {
            Self::Text => BlockKind::Text,
            Self::Thinking => BlockKind::Thinking,
            Self::ToolUse { .. } | Self::Search(_) => BlockKind::Input,
            Self::SearchResult(..) => BlockKind::Nothing,
        }
    }
}

/// A block is written up to the value that is appended to, and is left open.
impl Put for OutputBlock<'_> {
    fn put(&self, out: &mut Vec<u8>) {
        match *self {
            Self::Text => put!(out, r#"{"type":"text","text":"#),
            Self::Thinking => put!(out, r#"{"type":"thinking","thinking":"#),
            Self::ToolUse { id, name } => {
                put!(out, r#"{"type":"tool_use","id":"#, *id);
                put!(out, r#","name":"#, *name, r#","input":"#);
            }
            Self::Search(id) => {
                put!(out, r#"{"type":"server_tool_use","id":"#, id);
                put!(out, r#","name":"web_search","input":"#);
            }
            Self::SearchResult(id, outcome) => {
                put!(out, r#"{"type":"web_search_tool_result","tool_use_id":"#);
                put!(out, id, r#","content":"#);
                match outcome {
                    SearchOutcome::Found(results) => put!(out, List(results.iter().map(Hit))),
                    SearchOutcome::Failed => put!(
                        out,
                        r#"{"type":"web_search_tool_result_error","error_code":"unavailable"}"#
                    ),
                }
            }
        }
    }
}

impl Put for MessageHead<'_> {
    fn put(&self, out: &mut Vec<u8>) {
        put!(out, r#"{"id":"msg_"#, Raw(&self.id.hex()));
        put!(out, r#"","type":"message","role":"assistant","model":"#);
        put!(out, Quoted(self.model), r#","content":["#);
    }
}

impl Put for SearchId {
    fn put(&self, out: &mut Vec<u8>) {
        put!(out, "\"srvtoolu_", Raw(&self.0.hex()), "_", self.1, "\"");
    }
}

struct Hit<'a>(&'a SearchResult);

impl Put for Hit<'_> {
    fn put(&self, out: &mut Vec<u8>) {
        let content = format!("{SNIPPET_PREFIX}{}", self.0.snippet);
        put!(out, r#"{"type":"web_search_result","#, Source(self.0));
        put!(out, r#","encrypted_content":"#, Quoted(&content));
        put!(out, r#","page_age":null}"#);
    }
}

impl Put for SearchCitation<'_> {
    fn put(&self, out: &mut Vec<u8>) {
        let snippet = &self.0.snippet;
        let cited = &snippet[..snippet.floor_char_boundary(CITED_BYTES_MAX)];
        put!(
            out,
            r#"{"type":"web_search_result_location","#,
            Source(self.0)
        );
        put!(out, r#","cited_text":"#, Quoted(cited));
        put!(out, r#","encrypted_index":"#, SIGNATURE, "}");
    }
}

struct Source<'a>(&'a SearchResult);

impl Put for Source<'_> {
    fn put(&self, out: &mut Vec<u8>) {
        put!(out, r#""url":"#, Quoted(&self.0.url));
        put!(out, r#","title":"#, Quoted(&self.0.title));
    }
}

impl Put for &StopFields {
    fn put(&self, out: &mut Vec<u8>) {
        put!(out, r#""stop_reason":""#, self.reason);
        put!(out, r#"","stop_sequence":"#, self.sequence);
    }
}
