//! Decides which content blocks a reply's events make.

use std::mem::take;

use super::blocks::{
    BlockKind, BlockWriter, MessageHead, OutputBlock, SearchCitation, SearchId, StopFields,
};
use crate::api::Encoder;
use crate::api::shared::history::one_argument;
use crate::canonical::{
    Citation, Event, FinishReason, Request, RequestId, SearchOutcome, SearchResult, ToolCall,
};
use crate::json::{Escaped, is_object};

/// More white space than this is shown without waiting for text to follow it.
const BLANK_BYTES_MAX: usize = 256;

/// What the reply needs to know of the request.
#[derive(Clone, Copy)]
pub struct ReplyOptions {
    /// The client asked for no tokens, so the one that the engine writes is not shown.
    pub only_warms_cache: bool,
    pub forces_search: bool,
}

pub struct MessageEncoder<W> {
    writer: W,
    options: ReplyOptions,
    id: RequestId,
    prompt_tokens: u32,
    /// White space that would open a block. Models write it before a call, and a block that holds
    /// nothing else is refused when a client takes the conversation to Anthropic.
    blank: Vec<u8>,
    /// The trace and the text that follow a live call. They wait, since its block has to stay open.
    late_thinking: Vec<u8>,
    late_text: Vec<u8>,
    /// A search was forced on a gateway that has none, and the reply has yet to say so.
    lacks_search: bool,
    searches: u32,
    /// What the searches found, for the citations to quote.
    sources: Vec<SearchResult>,
    stop: StopFields,
}

impl<W: BlockWriter> Encoder for MessageEncoder<W> {
    fn prepare(&mut self, request: &Request, prompt_tokens: u32) {
        self.prompt_tokens = prompt_tokens;
        self.lacks_search = self.options.forces_search && request.search.is_none();
    }

    fn output_copies(&self) -> usize {
        W::OUTPUT_COPIES
    }

    fn encode(&mut self, event: Event<'_>, out: &mut Vec<u8>) {
        match event {
            Event::Admitted { id, model } => {
                self.id = id;
                (self.writer).begin(MessageHead { id, model }, self.prompt_tokens);
            }
            Event::Reasoning { .. } | Event::Content { .. } if self.options.only_warms_cache => {}
            Event::Reasoning { text, .. } => self.add_thinking(text, out),
            Event::Content { text, .. } => self.add_text(text, out),
            Event::SearchStarted { query } => self.start_search(query, out),
            Event::SearchEnded(outcome) => self.end_search(outcome, out),
            Event::Citations { citations, .. } => self.add_citations(citations, out),
            Event::CallStarted { id, name, .. } => {
                self.open(OutputBlock::ToolUse { id, name }, out)
            }
            Event::CallArguments { text, .. } => self.writer.append(text, out),
            Event::Calls { calls, .. } => calls.iter().for_each(|call| self.add_call(call, out)),
            Event::Finish { reason, stop, .. } => self.finish(reason, stop, out),
            Event::Results(_) => {}
            Event::KeepAlive => self.writer.keep_alive(out),
            Event::Done { usage, .. } => self.writer.end(&self.stop, usage, out),
            Event::Failed { error, usage } => self.writer.fail(self.id, error, usage, out),
        }
    }
}

impl<W: BlockWriter> MessageEncoder<W> {
    pub fn new(options: ReplyOptions) -> Self {
        Self {
            writer: W::default(),
            options,
            id: RequestId(0),
            prompt_tokens: 0,
            blank: Vec::new(),
            late_thinking: Vec::new(),
            late_text: Vec::new(),
            lacks_search: false,
            searches: 0,
            sources: Vec::new(),
            stop: StopFields {
                reason: "end_turn",
                sequence: None,
            },
        }
    }

    fn add_thinking(&mut self, text: Escaped, out: &mut Vec<u8>) {
        match self.writer.open_kind() {
            Some(BlockKind::Thinking) => {}
            Some(BlockKind::Input) => return self.late_thinking.extend_from_slice(text.as_bytes()),
            _ => self.open(OutputBlock::Thinking, out),
        }
        self.writer.append(text, out);
    }

    fn add_text(&mut self, text: Escaped, out: &mut Vec<u8>) {
        let is_blank = || text.chars().all(|(it, _)| it.is_whitespace());
        match self.writer.open_kind() {
            Some(BlockKind::Text) => {}
            Some(BlockKind::Input) => return self.late_text.extend_from_slice(text.as_bytes()),
            _ if is_blank() && self.blank.len() + text.len() <= BLANK_BYTES_MAX => {
                return self.blank.extend_from_slice(text.as_bytes());
            }
            _ => self.open_text(out),
        }
        self.writer.append(text, out);
    }

    fn open_text(&mut self, out: &mut Vec<u8>) {
        let blank = take(&mut self.blank);
        self.open(OutputBlock::Text, out);
        if !blank.is_empty() {
            self.writer.append(Escaped::trusted(&blank), out);
        }
    }

    /// An `input` has to be an object, so a call that the cap has cut is left out.
    fn add_call(&mut self, call: &ToolCall, out: &mut Vec<u8>) {
        if is_object(&call.arguments.decode()) {
            let (id, name) = (&call.id, &call.name);
            self.open(OutputBlock::ToolUse { id, name }, out);
            self.writer.append(call.arguments.escaped(), out);
        }
    }

    fn add_what_followed_calls(&mut self, out: &mut Vec<u8>) {
        self.writer.close(out);
        let (thinking, text) = (take(&mut self.late_thinking), take(&mut self.late_text));
        if !thinking.is_empty() {
            self.add_thinking(Escaped::trusted(&thinking), out);
        }
        self.add_text(Escaped::trusted(&text), out);
    }

    fn start_search(&mut self, query: Escaped, out: &mut Vec<u8>) {
        self.open(OutputBlock::Search(SearchId(self.id, self.searches)), out);
        let input = one_argument("query", &query.decode());
        self.writer.append(input.escaped(), out);
        self.writer.close(out);
    }

    fn end_search(&mut self, outcome: SearchOutcome, out: &mut Vec<u8>) {
        let id = SearchId(self.id, self.searches);
        self.open(OutputBlock::SearchResult(id, outcome), out);
        self.writer.close(out);
        self.searches += 1;
        if let SearchOutcome::Found(results) = outcome {
            self.sources.extend_from_slice(results);
        }
    }

    fn add_citations(&mut self, citations: &[Citation], out: &mut Vec<u8>) {
        if self.writer.open_kind() != Some(BlockKind::Text) {
            return;
        }
        let is_cited = |source: &&SearchResult| citations.iter().any(|it| it.url == source.url);
        let mut cited: Vec<_> = self.sources.iter().filter(is_cited).collect();
        // Two searches may have found one page.
        cited.sort_by_key(|source| &source.url);
        cited.dedup_by_key(|source| &source.url);
        for source in cited {
            self.writer.cite(SearchCitation(source), out);
        }
    }

    fn finish(&mut self, reason: FinishReason, stop: Option<Escaped>, out: &mut Vec<u8>) {
        self.report_missing_search(out);
        if self.writer.open_kind() == Some(BlockKind::Input) {
            self.add_what_followed_calls(out);
        } else if !self.blank.is_empty() {
            self.open_text(out);
        }
        self.writer.close(out);
        let stop = stop.filter(|_| !self.options.only_warms_cache);
        self.stop.sequence = stop.map(Into::into);
        self.stop.reason = match reason {
            _ if self.options.only_warms_cache => "max_tokens",
            FinishReason::Stop if stop.is_some() => "stop_sequence",
            FinishReason::Stop => "end_turn",
            FinishReason::Length => "max_tokens",
            FinishReason::ToolCalls => "tool_use",
            FinishReason::ContentFilter => "refusal",
        };
    }

    fn open(&mut self, block: OutputBlock, out: &mut Vec<u8>) {
        self.report_missing_search(out);
        self.blank.clear();
        self.writer.close(out);
        self.writer.open(block, out);
    }

    fn report_missing_search(&mut self, out: &mut Vec<u8>) {
        if take(&mut self.lacks_search) {
            self.start_search(Escaped::default(), out);
            self.end_search(SearchOutcome::Failed, out);
        }
    }
}
