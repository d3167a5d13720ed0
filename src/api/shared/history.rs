//! Turns a conversation as clients replay it into one that every chat template accepts.

use std::collections::VecDeque;

use super::content::joined;
use crate::api::refusal::{DecodeError, Refuse};
use crate::canonical::{Message, Role};
use crate::json::{MemoryBudget, OverBudget, Quoted, Text, Value, is_object, put};

pub struct History<'a> {
    budget: &'a MemoryBudget<'a>,
    messages: Vec<Message>,
    /// The traces of the last message, if it is the assistant's, to be joined once.
    traces: Vec<Text>,
    /// The ids of the latest turn's calls that have no result yet.
    unanswered: VecDeque<Text>,
    has_calls: bool,
    made_up_ids: usize,
}

impl<'a> History<'a> {
    /// This bounds the search for the call that a result answers.
    const OPEN_CALLS_MAX: usize = 256;

    pub fn new(budget: &'a MemoryBudget<'a>) -> Self {
        Self {
            budget,
            messages: Vec::new(),
            traces: Vec::new(),
            unanswered: VecDeque::new(),
            has_calls: false,
            made_up_ids: 0,
        }
    }

    pub fn push(&mut self, mut message: Message) -> Result<(), OverBudget> {
        self.budget.make_room(&mut self.messages, 1)?;
        if message.role == Role::Assistant {
            return self.push_assistant(message);
        }
        self.join_traces()?;
        if message.role == Role::Tool {
            self.pair_with_call(&mut message);
        }
        self.messages.push(message);
        Ok(())
    }

    /// A final assistant message is a prefill, so one with nothing to continue is dropped.
    pub fn finish(mut self, field: Value) -> Result<Vec<Message>, DecodeError> {
        self.join_traces()?;
        self.messages.pop_if(|last| {
            last.role == Role::Assistant && last.content.is_empty() && last.calls.is_empty()
        });
        if self.messages.is_empty() {
            return Err(field.invalid("must hold at least one message"));
        }
        Ok(self.messages)
    }

    /// The pieces of one model turn become one message.
    fn push_assistant(&mut self, mut piece: Message) -> Result<(), OverBudget> {
        let budget = self.budget;
        let is_same_turn = |last: &Message| last.role == Role::Assistant && last.name == piece.name;
        if !self.messages.last().is_some_and(is_same_turn) {
            self.join_traces()?;
            self.unanswered.clear();
            self.has_calls = false;
            self.messages.push(Message {
                name: piece.name,
                ..Message::new(Role::Assistant, [])
            });
        }
        for call in &mut piece.calls {
            if call.id.is_empty() {
                budget.keep(2 * Text::OVERHEAD_BYTES)?;
                self.made_up_ids += 1;
                call.id = Text::encode(&format!("call_unnamed_{}", self.made_up_ids));
            }
            if self.unanswered.len() < Self::OPEN_CALLS_MAX {
                budget.make_room(&mut self.unanswered, 1)?;
                self.unanswered.push_back(call.id.clone());
            }
            self.has_calls = true;
        }
        if let Some(trace) = piece.reasoning {
            budget.make_room(&mut self.traces, 1)?;
            self.traces.push(trace);
        }
        match self.messages.last_mut() {
            Some(turn) if !turn.content.is_empty() || !turn.calls.is_empty() => {
                budget.make_room(&mut turn.content, piece.content.len())?;
                turn.content.append(&mut piece.content);
                budget.make_room(&mut turn.calls, piece.calls.len())?;
                turn.calls.append(&mut piece.calls);
            }
            Some(turn) => (turn.content, turn.calls) = (piece.content, piece.calls),
            None => {}
        }
        Ok(())
    }

    fn join_traces(&mut self) -> Result<(), OverBudget> {
        if let (Some(turn), false) = (self.messages.last_mut(), self.traces.is_empty()) {
            turn.reasoning = joined(self.traces.iter(), r"\n\n", self.budget)?;
            self.traces.clear();
        }
        Ok(())
    }

    /// A result with no id answers the oldest open call. One whose call was trimmed from the
    /// history is shown as the user's text, since templates refuse a result with no call.
    fn pair_with_call(&mut self, result: &mut Message) {
        match result.call_id.take().filter(|id| !id.is_empty()) {
            Some(id) => {
                self.unanswered.retain(|open| *open != id);
                result.call_id = self.has_calls.then_some(id);
            }
            None => result.call_id = self.unanswered.pop_front(),
        }
        if result.call_id.is_none() {
            (result.role, result.name) = (Role::User, None);
        }
    }
}

/// A replayed call's arguments as a JSON object, since engines parse them to render the template.
pub fn arguments(field: Option<Value>) -> Result<Text, DecodeError> {
    let no_arguments = Text::from_static("{}");
    let Some(field) = field else {
        return Ok(no_arguments);
    };
    let text = match field.is_string() {
        true => field.text()?,
        false => field.json_text()?,
    };
    field.budget().before_unescaping(text.len())?;
    let plain = text.decode();
    Ok(match plain.trim() {
        "" | "null" => no_arguments,
        _ if is_object(&plain) => text.clone(),
        _ => {
            field.budget().before_rewriting(text.len())?;
            one_argument("invalid_arguments", &plain)
        }
    })
}

/// The arguments `{name: value}`.
pub fn one_argument(name: &str, value: &str) -> Text {
    let mut json = Vec::new();
    put!(&mut json, "{", Quoted(name), ":", Quoted(value), "}");
    Text::encode(&String::from_utf8_lossy(&json))
}
