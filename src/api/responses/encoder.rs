//! Builds a response's items from events, and reports each step if the reply is streamed.

use std::time::Duration;

use super::events::EventWriter;
use super::item::{CallItem, ItemBody, ItemId, ItemStatus, OutputItem, OutputText, SearchItem};
use super::request::ReplySettings;
use crate::api::Encoder;
use crate::api::error::ErrorObject;
use crate::canonical::{
    Citation, Error, Event, FinishReason, RequestId, SearchOutcome, ToolCall, Usage,
};
use crate::json::{Escaped, List, Put, Quoted, Raw, Text, append_entries, is_object, put};

pub struct ResponseEncoder {
    settings: ReplySettings,
    id: RequestId,
    model: String,
    sequence_number: u64,
    /// Only the last item and the live calls can be in progress.
    items: Vec<OutputItem>,
    /// Where the live calls are among the items.
    live_calls: Vec<usize>,
    /// Calls wait for the finish reason, which says whether they are whole.
    calls: Vec<CallItem>,
    incomplete_reason: Option<&'static str>,
    completed_at: Option<u64>,
}

impl Encoder for ResponseEncoder {
    /// A stream keeps its text and repeats it in four closing events, which are then framed.
    fn output_copies(&self) -> usize {
        if self.settings.stream { 9 } else { 4 }
    }

    fn encode(&mut self, event: Event<'_>, out: &mut Vec<u8>) {
        match event {
            Event::Admitted { id, model } => {
                (self.id, self.model) = (id, model.to_owned());
                if self.settings.stream {
                    out.reserve(self.settings.repeated_bytes());
                }
                self.emit_progress("created", out);
                self.emit_progress("in_progress", out);
            }
            Event::Results(_) => {}
            Event::KeepAlive => self.emit_progress("in_progress", out),
            Event::Reasoning { text, .. } => self.add_reasoning(text, out),
            Event::Content { text, logprobs, .. } => self.add_content(text, logprobs, out),
            Event::SearchStarted { query } => {
                let (query, urls) = (query.into(), None);
                self.open(ItemBody::Search(SearchItem { query, urls }), out);
            }
            Event::SearchEnded(outcome) => self.end_search(outcome, out),
            Event::Citations { citations, .. } => self.add_citations(citations, out),
            Event::CallStarted { id, name, .. } => self.start_live_call(id, name, out),
            Event::CallArguments { index, text, .. } => self.add_arguments(index, text, out),
            Event::Calls { calls, .. } => {
                let client_tools = &self.settings.client_tools;
                self.calls = calls
                    .iter()
                    .map(|call| CallItem::new(call, client_tools))
                    .collect();
            }
            Event::Finish { reason, .. } => self.finish(reason, out),
            Event::Done { usage, duration } => {
                let done_at = Duration::from_millis(self.id.unix_millis()) + duration;
                self.completed_at = self
                    .incomplete_reason
                    .is_none()
                    .then_some(done_at.as_secs());
                self.end(None, Some(usage), out);
            }
            Event::Failed { error, usage } => self.end(Some(error), usage, out),
        }
    }
}

impl ResponseEncoder {
    pub fn new(settings: ReplySettings) -> Self {
        Self {
            settings,
            id: RequestId(0),
            model: String::new(),
            sequence_number: 0,
            items: Vec::new(),
            live_calls: Vec::new(),
            calls: Vec::new(),
            incomplete_reason: None,
            completed_at: None,
        }
    }

    fn add_reasoning(&mut self, text: Escaped, out: &mut Vec<u8>) {
        if !matches!(self.in_progress(), Some((_, ItemBody::Reasoning(_)))) {
            self.open(ItemBody::Reasoning(Vec::new()), out);
        }
        if let Some((id, ItemBody::Reasoning(trace))) = self.in_progress() {
            trace.extend_from_slice(text.as_bytes());
            self.emit(out, |events, _| events.reasoning_delta(id, text));
        }
    }

    fn add_content(&mut self, text: Escaped, logprobs: &[u8], out: &mut Vec<u8>) {
        if !matches!(self.in_progress(), Some((_, ItemBody::Message(_)))) {
            self.open(ItemBody::Message(OutputText::default()), out);
        }
        if let Some((id, ItemBody::Message(part))) = self.in_progress() {
            part.text.extend_from_slice(text.as_bytes());
            append_entries(&mut part.logprobs, logprobs);
            self.emit(out, |events, _| events.text_delta(id, text, logprobs));
        }
    }

    fn start_live_call(&mut self, id: &Text, name: &Text, out: &mut Vec<u8>) {
        let call = ToolCall {
            id: id.clone(),
            name: name.clone(),
            arguments: Text::default(),
        };
        let call = CallItem {
            is_live: true,
            ..CallItem::new(&call, &self.settings.client_tools)
        };
        self.live_calls.push(self.items.len());
        self.open(ItemBody::Call(call), out);
    }

    fn add_arguments(&mut self, call: usize, text: Escaped, out: &mut Vec<u8>) {
        let OutputItem { id, body, .. } = &mut self.items[self.live_calls[call]];
        if let (id, ItemBody::Call(call)) = (*id, body) {
            call.payload.extend_from_slice(text.as_bytes());
            self.emit(out, |events, _| events.arguments_delta(id, text));
        }
    }

    fn close_live_calls(&mut self, out: &mut Vec<u8>) {
        for index in self.live_calls.clone() {
            let is_whole = matches!(
                &self.items[index].body,
                ItemBody::Call(call) if is_object(&Escaped::trusted(&call.payload).decode())
            );
            let status = if is_whole {
                ItemStatus::Completed
            } else {
                ItemStatus::Incomplete
            };
            self.close_item(index, status, out);
        }
    }

    fn end_search(&mut self, outcome: SearchOutcome, out: &mut Vec<u8>) {
        let SearchOutcome::Found(sources) = outcome else {
            return self.close(ItemStatus::Failed, out);
        };
        if self.settings.includes_sources
            && let Some((_, ItemBody::Search(search))) = self.in_progress()
        {
            search.urls = Some(sources.iter().map(|source| source.url.clone()).collect());
        }
        self.close(ItemStatus::Completed, out);
    }

    /// Offsets arrive counted over all messages, and leave counted within the one they start in.
    fn add_citations(&mut self, citations: &[Citation], out: &mut Vec<u8>) {
        let mut unreported = Vec::new();
        let mut start = 0;
        for item in &mut self.items {
            let ItemBody::Message(part) = &mut item.body else {
                continue;
            };
            let end = start + Escaped::trusted(&part.text).char_count();
            for citation in citations.iter().filter(|c| (start..end).contains(&c.start)) {
                let citation = Citation {
                    start: citation.start - start,
                    end: citation.end.clamp(citation.start, end) - start,
                    ..citation.clone()
                };
                if item.status == ItemStatus::InProgress {
                    unreported.push((item.id, part.citations.len(), citation.clone()));
                }
                part.citations.push(citation);
            }
            start = end;
        }
        for (id, index, citation) in unreported {
            self.emit(out, |events, _| events.annotation(id, index, &citation));
        }
    }

    /// A cut leaves the last item incomplete. An empty answer still gets its message.
    fn finish(&mut self, reason: FinishReason, out: &mut Vec<u8>) {
        self.incomplete_reason = match reason {
            FinishReason::Length => Some("max_output_tokens"),
            FinishReason::ContentFilter => Some("content_filter"),
            FinishReason::Stop | FinishReason::ToolCalls => None,
        };
        self.close_live_calls(out);
        for call in std::mem::take(&mut self.calls) {
            self.open(ItemBody::Call(call), out);
        }
        if self.incomplete_reason.is_some() {
            return self.close(ItemStatus::Incomplete, out);
        }
        let has_answer = matches!(
            self.in_progress(),
            Some((_, ItemBody::Message(_) | ItemBody::Call(_)))
        );
        if !has_answer && self.live_calls.is_empty() {
            self.open(ItemBody::Message(OutputText::default()), out);
        }
        self.close(ItemStatus::Completed, out);
    }

    /// An item that a failure cut gets no `done` event, since Codex would keep it as history.
    fn end(&mut self, error: Option<&Error>, usage: Option<&Usage>, out: &mut Vec<u8>) {
        for cut in (self.items.iter_mut()).filter(|item| item.status == ItemStatus::InProgress) {
            cut.status = ItemStatus::Incomplete;
        }
        let status = match (error, self.incomplete_reason) {
            (Some(_), _) => ItemStatus::Failed,
            (None, Some(_)) => ItemStatus::Incomplete,
            (None, None) => ItemStatus::Completed,
        };
        if !self.settings.stream {
            return put!(out, ResponseObject::new(self, status, error, usage));
        }
        self.emit(out, |events, reply| {
            events.response(
                status.as_str(),
                ResponseObject::new(reply, status, error, usage),
            );
            events.end();
        });
    }

    fn open(&mut self, body: ItemBody, out: &mut Vec<u8>) {
        self.close(ItemStatus::Completed, out);
        let index = self.items.len();
        let id = ItemId {
            prefix: body.names().1,
            request: self.id.hex(),
            index,
        };
        let status = ItemStatus::InProgress;
        self.items.push(OutputItem { id, status, body });
        self.emit(out, |events, reply| events.item_added(&reply.items[index]));
    }

    fn close(&mut self, status: ItemStatus, out: &mut Vec<u8>) {
        if let Some((ItemId { index, .. }, _)) = self.in_progress() {
            self.close_item(index, status, out);
        }
    }

    fn close_item(&mut self, index: usize, status: ItemStatus, out: &mut Vec<u8>) {
        self.items[index].status = status;
        self.emit(out, |events, reply| events.item_done(&reply.items[index]));
    }

    /// The last item, if it is in progress and the next item would end it.
    fn in_progress(&mut self) -> Option<(ItemId, &mut ItemBody)> {
        let item = self.items.last_mut()?;
        let is_live = matches!(&item.body, ItemBody::Call(call) if call.is_live);
        (item.status == ItemStatus::InProgress && !is_live).then_some((item.id, &mut item.body))
    }

    fn emit_progress(&mut self, name: &str, out: &mut Vec<u8>) {
        self.emit(out, |events, reply| {
            events.response(
                name,
                ResponseObject::new(reply, ItemStatus::InProgress, None, None),
            );
        });
    }

    fn emit(&mut self, out: &mut Vec<u8>, write: impl FnOnce(&mut EventWriter, &Self)) {
        if self.settings.stream {
            let mut next = self.sequence_number;
            let sequence_number = &mut next;
            write(
                &mut EventWriter {
                    sequence_number,
                    out,
                },
                self,
            );
            self.sequence_number = next;
        }
    }
}

/// The response object. One in progress has no output, so that keep-alives do not grow.
struct ResponseObject<'a> {
    reply: &'a ResponseEncoder,
    status: ItemStatus,
    error: Option<&'a Error>,
    usage: Option<&'a Usage>,
}

impl<'a> ResponseObject<'a> {
    fn new(
        reply: &'a ResponseEncoder,
        status: ItemStatus,
        error: Option<&'a Error>,
        usage: Option<&'a Usage>,
    ) -> Self {
        Self {
            reply,
            status,
            error,
            usage,
        }
    }
}

impl Put for ResponseObject<'_> {
    fn put(&self, out: &mut Vec<u8>) {
        let Self { reply, status, .. } = *self;
        put!(
            out,
            r#"{"id":"resp_"#,
            Raw(&reply.id.hex()),
            r#"","object":"response""#
        );
        put!(out, r#","created_at":"#, reply.id.unix_millis() / 1000);
        put!(out, r#","completed_at":"#, reply.completed_at);
        put!(out, r#","status":""#, status.as_str());
        put!(out, r#"","model":"#, Quoted(&reply.model));
        put!(
            out,
            r#","error":"#,
            self.error.map(ErrorObject),
            r#","incomplete_details":"#
        );
        match reply
            .incomplete_reason
            .filter(|_| status == ItemStatus::Incomplete)
        {
            Some(reason) => put!(out, r#"{"reason":""#, reason, r#""}"#),
            None => put!(out, "null"),
        }
        let output = reply
            .items
            .iter()
            .filter(|_| status != ItemStatus::InProgress);
        put!(out, r#","output":"#, List(output));
        put!(out, r#","usage":"#, self.usage.map(ResponseUsage));
        put!(out, Raw(&reply.settings.echo), "}");
    }
}

struct ResponseUsage<'a>(&'a Usage);

impl Put for ResponseUsage<'_> {
    fn put(&self, out: &mut Vec<u8>) {
        let tokens = self.0.tokens;
        put!(out, r#"{"input_tokens":"#, tokens.prompt);
        put!(
            out,
            r#","input_tokens_details":{"cached_tokens":"#,
            tokens.cached
        );
        put!(
            out,
            r#","cache_write_tokens":0},"output_tokens":"#,
            tokens.completion
        );
        put!(
            out,
            r#","output_tokens_details":{"reasoning_tokens":"#,
            tokens.reasoning
        );
        put!(out, r#"},"total_tokens":"#, tokens.total());
        if let Some(searches) = self.0.searches {
            put!(out, r#","web_search_requests":"#, searches);
        }
        put!(out, r#","cost":"#, self.0.cost, "}");
    }
}
