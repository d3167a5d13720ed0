//! The numbered events of a streamed response.

use super::item::{ItemBody, ItemId, ItemStatus, OutputItem, OutputText, SummaryText, UrlCitation};
use crate::canonical::Citation;
use crate::json::{Escaped, Put, Raw, put};

/// Writes one event. The name follows `response.`, and the pieces are its own fields.
macro_rules! event {
    ($events:expr, $name:expr, $($piece:expr),+) => {{
        $events.open($name);
        put!($events.out, $($piece),+, "}\n\n");
    }};
}

pub struct EventWriter<'a> {
    pub sequence_number: &'a mut u64,
    pub out: &'a mut Vec<u8>,
}

impl EventWriter<'_> {
    pub fn response(&mut self, name: &str, response: impl Put) {
        event!(self, name, r#","response":"#, response);
    }

    pub fn item_added(&mut self, item: &OutputItem) {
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
            ItemBody::Reasoning(_) => {
                let part = SummaryText(Escaped::default());
                event!(
                    self,
                    "reasoning_summary_part.added",
                    SummaryAddress(id),
                    r#","part":"#,
                    part
                );
            }
            ItemBody::Message(_) => {
                let part = &OutputText::default();
                event!(
                    self,
                    "content_part.added",
                    ContentAddress(id),
                    r#","part":"#,
                    part
                );
            }
            ItemBody::Search(_) => {
                event!(self, "web_search_call.in_progress", ItemAddress(id));
                event!(self, "web_search_call.searching", ItemAddress(id));
            }
            ItemBody::Call(_) => {}
        }
    }

    pub fn reasoning_delta(&mut self, id: ItemId, text: Escaped) {
        event!(
            self,
            "reasoning_summary_text.delta",
            SummaryAddress(id),
            r#","delta":"#,
            text
        );
    }

    pub fn text_delta(&mut self, id: ItemId, text: Escaped, logprobs: &[u8]) {
        let logprobs = LogprobsField(logprobs);
        event!(
            self,
            "output_text.delta",
            ContentAddress(id),
            r#","delta":"#,
            text,
            logprobs
        );
    }

    pub fn arguments_delta(&mut self, id: ItemId, text: Escaped) {
        event!(
            self,
            "function_call_arguments.delta",
            ItemAddress(id),
            r#","delta":"#,
            text
        );
    }

    pub fn annotation(&mut self, id: ItemId, index: usize, citation: &Citation) {
        self.open("output_text.annotation.added");
        put!(
            self.out,
            ContentAddress(id),
            r#","annotation_index":"#,
            index
        );
        put!(
            self.out,
            r#","annotation":"#,
            UrlCitation(citation),
            "}\n\n"
        );
    }

    pub fn item_done(&mut self, item: &OutputItem) {
        let (id, index) = (item.id, item.id.index);
        match &item.body {
            ItemBody::Reasoning(trace) => {
                let trace = Escaped::trusted(trace);
                event!(
                    self,
                    "reasoning_summary_text.done",
                    SummaryAddress(id),
                    r#","text":"#,
                    trace
                );
                let part = SummaryText(trace);
                event!(
                    self,
                    "reasoning_summary_part.done",
                    SummaryAddress(id),
                    r#","part":"#,
                    part
                );
            }
            ItemBody::Message(part) => {
                let (text, logprobs) =
                    (Escaped::trusted(&part.text), LogprobsField(&part.logprobs));
                event!(
                    self,
                    "output_text.done",
                    ContentAddress(id),
                    r#","text":"#,
                    text,
                    logprobs
                );
                event!(
                    self,
                    "content_part.done",
                    ContentAddress(id),
                    r#","part":"#,
                    part
                );
            }
            ItemBody::Search(_) if item.status == ItemStatus::Completed => {
                event!(self, "web_search_call.completed", ItemAddress(id));
            }
            ItemBody::Search(_) => {}
            ItemBody::Call(call) if call.is_custom => {
                let input = Escaped::trusted(&call.payload);
                event!(
                    self,
                    "custom_tool_call_input.delta",
                    ItemAddress(id),
                    r#","delta":"#,
                    input
                );
                event!(
                    self,
                    "custom_tool_call_input.done",
                    ItemAddress(id),
                    r#","input":"#,
                    input
                );
            }
            ItemBody::Call(call) => {
                let json = Escaped::trusted(&call.payload);
                if !call.is_live {
                    self.arguments_delta(id, json);
                }
                self.open("function_call_arguments.done");
                put!(self.out, ItemAddress(id), r#","name":"#, call.name);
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
struct ItemAddress(ItemId);

/// The fields that address a message's one part.
struct ContentAddress(ItemId);

/// The fields that address a trace's one summary.
struct SummaryAddress(ItemId);

struct LogprobsField<'a>(&'a [u8]);

impl Put for ItemAddress {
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

impl Put for ContentAddress {
    fn put(&self, out: &mut Vec<u8>) {
        put!(out, ItemAddress(self.0), r#","content_index":0"#);
    }
}

impl Put for SummaryAddress {
    fn put(&self, out: &mut Vec<u8>) {
        put!(out, ItemAddress(self.0), r#","summary_index":0"#);
    }
}

impl Put for LogprobsField<'_> {
    fn put(&self, out: &mut Vec<u8>) {
        put!(out, r#","logprobs":["#, Raw(self.0), "]");
    }
}
