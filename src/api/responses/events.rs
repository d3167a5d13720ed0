//! The numbered events of a streamed response.

use super::item::{Annotation, Body, Item, ItemId, OutputText, Status, SummaryText};
use crate::api::json::{Put, Raw, put};
use crate::canonical::Citation;
use crate::json::Escaped;

/// Writes one event. The name follows `response.`, and the pieces are its own fields.
macro_rules! event {
    ($events:expr, $name:expr, $($piece:expr),+) => {{
        $events.open($name);
        put!($events.out, $($piece),+, "}\n\n");
    }};
}

pub struct Events<'a> {
    pub sequence_number: &'a mut u64,
    pub out: &'a mut Vec<u8>,
}

impl Events<'_> {
    pub fn response(&mut self, name: &str, response: impl Put) {
        event!(self, name, r#","response":"#, response);
    }

    pub fn item_added(&mut self, item: &Item) {
        let (id, index) = (item.id, item.id.index);
        event!(
            self,
            "output_item.added",
            r#","output_index":"#,
            index,
            r#","item":"#,
            item
        );
        match &item.body {
            Body::Reasoning(_) => {
                let part = SummaryText(Escaped::default());
                event!(
                    self,
                    "reasoning_summary_part.added",
                    Summary(id),
                    r#","part":"#,
                    part
                );
            }
            Body::Message(_) => {
                let part = &OutputText::default();
                event!(self, "content_part.added", Content(id), r#","part":"#, part);
            }
            Body::Search(_) => {
                event!(self, "web_search_call.in_progress", Whole(id));
                event!(self, "web_search_call.searching", Whole(id));
            }
            Body::Call(_) => {}
        }
    }

    pub fn reasoning_delta(&mut self, id: ItemId, text: Escaped) {
        event!(
            self,
            "reasoning_summary_text.delta",
            Summary(id),
            r#","delta":"#,
            text
        );
    }

    pub fn text_delta(&mut self, id: ItemId, text: Escaped, logprobs: &[u8]) {
        let logprobs = Logprobs(logprobs);
        event!(
            self,
            "output_text.delta",
            Content(id),
            r#","delta":"#,
            text,
            logprobs
        );
    }

    pub fn annotation(&mut self, id: ItemId, index: usize, citation: &Citation) {
        self.open("output_text.annotation.added");
        put!(self.out, Content(id), r#","annotation_index":"#, index);
        put!(self.out, r#","annotation":"#, Annotation(citation), "}\n\n");
    }

    pub fn item_done(&mut self, item: &Item) {
        let (id, index) = (item.id, item.id.index);
        match &item.body {
            Body::Reasoning(trace) => {
                let trace = Escaped::trusted(trace);
                event!(
                    self,
                    "reasoning_summary_text.done",
                    Summary(id),
                    r#","text":"#,
                    trace
                );
                let part = SummaryText(trace);
                event!(
                    self,
                    "reasoning_summary_part.done",
                    Summary(id),
                    r#","part":"#,
                    part
                );
            }
            Body::Message(part) => {
                let (text, logprobs) = (Escaped::trusted(&part.text), Logprobs(&part.logprobs));
                event!(
                    self,
                    "output_text.done",
                    Content(id),
                    r#","text":"#,
                    text,
                    logprobs
                );
                event!(self, "content_part.done", Content(id), r#","part":"#, part);
            }
            Body::Search(_) if item.status == Status::Completed => {
                event!(self, "web_search_call.completed", Whole(id));
            }
            Body::Search(_) => {}
            Body::Call(call) if call.is_custom => {
                let input = call.payload.escaped();
                event!(
                    self,
                    "custom_tool_call_input.delta",
                    Whole(id),
                    r#","delta":"#,
                    input
                );
                event!(
                    self,
                    "custom_tool_call_input.done",
                    Whole(id),
                    r#","input":"#,
                    input
                );
            }
            Body::Call(call) => {
                let json = call.payload.escaped();
                event!(
                    self,
                    "function_call_arguments.delta",
                    Whole(id),
                    r#","delta":"#,
                    json
                );
                self.open("function_call_arguments.done");
                put!(self.out, Whole(id), r#","name":"#, call.name);
                put!(self.out, r#","arguments":"#, json, "}\n\n");
            }
        }
        event!(
            self,
            "output_item.done",
            r#","output_index":"#,
            index,
            r#","item":"#,
            item
        );
    }

    pub fn end(&mut self) {
        put!(self.out, "data: [DONE]\n\n");
    }

    fn open(&mut self, name: &str) {
        put!(self.out, "event: response.", name);
        put!(self.out, "\ndata: {\"type\":\"response.", name);
        put!(self.out, r#"","sequence_number":"#, *self.sequence_number);
        *self.sequence_number += 1;
    }
}

/// The fields that address an item.
struct Whole(ItemId);

/// The fields that address a message's one part.
struct Content(ItemId);

/// The fields that address a trace's one summary.
struct Summary(ItemId);

struct Logprobs<'a>(&'a [u8]);

impl Put for Whole {
    fn put(&self, out: &mut Vec<u8>) {
        put!(
            out,
            r#","item_id":"#,
            self.0,
            r#","output_index":"#,
            self.0.index
        );
    }
}

impl Put for Content {
    fn put(&self, out: &mut Vec<u8>) {
        put!(out, Whole(self.0), r#","content_index":0"#);
    }
}

impl Put for Summary {
    fn put(&self, out: &mut Vec<u8>) {
        put!(out, Whole(self.0), r#","summary_index":0"#);
    }
}

impl Put for Logprobs<'_> {
    fn put(&self, out: &mut Vec<u8>) {
        put!(out, r#","logprobs":["#, Raw(self.0), "]");
    }
}
