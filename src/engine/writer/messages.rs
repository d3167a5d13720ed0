//! Writes the conversation in the plainest form that the route's template or provider takes.

use std::collections::HashSet;

use super::call_ids::CallIds;
use crate::canonical::{Image, Message, OutputFormat, Part, Role, ToolCall, Turn, TurnRules};
use crate::engine::prefill::{Prefill, PrefillPlan};
use crate::engine::{Continuation, Dialect, PrefillTrace, ReasoningField, Target, UpstreamRequest};
use crate::json::{ArrayWriter, ObjectWriter, Splice, Text};

const SCHEMA_PREFACE: &str =
    "\n\nAnswer with JSON that matches this JSON Schema, and nothing else:\n";

pub(super) fn write(
    body: &mut ObjectWriter<'_>,
    target: &Target,
    upstream: &UpstreamRequest<'_>,
    plan: &PrefillPlan<'_>,
) {
    let (dialect, history) = (&target.dialect, plan.history);
    let mut writer = HistoryWriter {
        dialect,
        rules: dialect.turn_rules(),
        offers_tools: upstream.request.offers_tools(),
        ids: CallIds::new(dialect.call_ids),
        previous: Role::System,
        addition: None,
    };
    body.array("messages", |list| {
        if let Some(system) = &target.explicit_system
            && history.first().is_none_or(|it| it.role != Role::System)
        {
            let message = Message::text(Role::System, system.clone());
            writer.turn(list, Turn::of(&message));
        }
        let mut written = 0;
        for turn in writer.rules.turns(history) {
            written += turn.messages.len();
            let (past, coming) = history.split_at(written);
            let calls = &turn.messages[0].calls;
            writer.separate(list, turn.role);
            if coming.is_empty() {
                writer.addition = schema_note(upstream, plan);
            }
            if !calls.is_empty() {
                writer.ids.begin_turn(calls);
            }
            writer.turn(list, turn);
            if turn.role == Role::Tool && !coming.first().is_some_and(is_result) {
                writer.result_images(list, past);
            } else if dialect.calls_need_results || dialect.alternating_roles {
                writer.missing_results(list, calls, coming);
            }
        }
        if let Some(prefill) = &plan.prefill {
            writer.prefill(list, &prefill_message(target, prefill, plan.pre_opened));
        }
    });
}

/// No grammar can begin inside a document, so a route that resumes one is told the schema in words.
fn schema_note(upstream: &UpstreamRequest<'_>, plan: &PrefillPlan<'_>) -> Option<Text> {
    let OutputFormat::JsonSchema { schema, .. } = &upstream.request.format else {
        return None;
    };
    let schema = || String::from_utf8_lossy(schema.as_bytes());
    let resumes = upstream.resume.is_some() && plan.continues_answer();
    resumes.then(|| Text::encode(&[SCHEMA_PREFACE, &schema()].concat()))
}

/// The half-written message, with its trace where the route will show it to the model.
fn prefill_message(target: &Target, prefill: &Prefill, pre_opened: bool) -> Message {
    let (Prefill { reasoning, content }, [opener, closer]) = (prefill, &target.think);
    let dialect = &target.dialect;
    let is_open = pre_opened && dialect.continuation == Continuation::Appended;
    let opener = match is_open {
        true => "",
        // The model wrote the line break after its opener, and the trace has it.
        false if reasoning.starts_with('\n') => opener.trim_end(),
        false => opener,
    };
    let is_tagged = dialect.prefill_trace == PrefillTrace::Tagged && !reasoning.is_empty();
    let tagged = match dialect.continuation {
        Continuation::FieldFlags => None,
        _ if prefill.is_in_trace() => Some(format!("{opener}{reasoning}")),
        _ if is_open || is_tagged => Some(format!("{opener}{reasoning}{closer}{content}")),
        _ => None,
    };
    let mut message = Message::text(Role::Assistant, tagged.as_ref().unwrap_or(content).as_str());
    if tagged.is_none() && !reasoning.is_empty() {
        message.reasoning = Some(Text::encode(reasoning));
    }
    message
}

struct HistoryWriter<'a> {
    dialect: &'a Dialect,
    rules: TurnRules,
    offers_tools: bool,
    ids: CallIds<'a>,
    previous: Role,
    /// The text that follows the next turn's own.
    addition: Option<Text>,
}

impl HistoryWriter<'_> {
    /// Writes what has to stand before a turn of this role.
    fn separate(&mut self, list: &mut ArrayWriter<'_>, next: Role) {
        if let Some(filler) = self.rules.filler(self.previous, next) {
            self.turn(list, Turn::of(&filler));
        }
    }

    fn turn(&mut self, list: &mut ArrayWriter<'_>, turn: Turn<'_>) {
        let (first, is_result) = (&turn.messages[0], turn.role == Role::Tool);
        ObjectWriter::write(list.item(), |object| {
            object.value("role", turn.role.as_str());
            self.body(object, turn);
            if let Some(id) = first.call_id.as_ref().filter(|_| is_result) {
                object.text("tool_call_id", &self.ids.get(id));
            }
            let is_named =
                is_result || (self.dialect.participant_names && turn.messages.len() == 1);
            if let Some(name) = first.name.as_ref().filter(|_| is_named) {
                object.text("name", name);
            }
            if !first.calls.is_empty() {
                object.array("tool_calls", |calls| {
                    let mut signatures = self.dialect.signatures.as_ref();
                    for call in &first.calls {
                        ObjectWriter::write(calls.item(), |entry| {
                            self.call(entry, call);
                            if let Some(signatures) = signatures.take() {
                                signatures.write(entry, call);
                            }
                        });
                    }
                });
            }
        });
        self.previous = turn.role;
    }

    fn prefill(&mut self, list: &mut ArrayWriter<'_>, message: &Message) {
        self.separate(list, Role::Assistant);
        ObjectWriter::write(list.item(), |object| {
            object.value("role", "assistant");
            self.body(object, Turn::of(message));
            match self.dialect.continuation {
                Continuation::Prefix => object.value("prefix", true),
                Continuation::Partial => object.value("partial", true),
                _ => {}
            }
        });
    }

    fn body(&mut self, object: &mut ObjectWriter<'_>, turn: Turn<'_>) {
        let (run, addition, no_trace) = (turn.messages, self.addition.take(), Text::default());
        let needs_trace = self.dialect.calls_need_reasoning
            && turn.role == Role::Assistant
            && (self.offers_tools || !run[0].calls.is_empty());
        let trace = (run[0].reasoning.as_ref()).or(needs_trace.then_some(&no_trace));
        let mut thinking_part = None;
        match (trace, self.dialect.reasoning_field) {
            (Some(it), ReasoningField::ReasoningContent) => object.text("reasoning_content", it),
            (Some(it), ReasoningField::Reasoning) => object.text("reasoning", it),
            (_, ReasoningField::ThinkingPart) => thinking_part = trace,
            (None, _) | (_, ReasoningField::Omitted) => {}
        }
        if turn.role == Role::Tool || (thinking_part.is_none() && !parts(run).any(is_image)) {
            return write_flattened(object.key("content"), turn, addition.as_ref());
        }
        object.array("content", |list| {
            if let Some(trace) = thinking_part {
                ObjectWriter::write(list.item(), |part| {
                    part.value("type", "thinking");
                    part.array("thinking", |inner| write_text_part(inner, trace));
                });
            }
            parts(run).for_each(|part| write_part(list, part));
            addition.iter().for_each(|text| write_text_part(list, text));
        });
    }

    fn call(&self, entry: &mut ObjectWriter<'_>, call: &ToolCall) {
        entry.text("id", &self.ids.get(&call.id));
        entry.value("type", "function");
        entry.object("function", |function| {
            function.text("name", &call.name);
            function.text("arguments", &call.arguments);
        });
    }

    /// Engines take images only from the user, so those of the results with which `past` ends
    /// follow in a turn of their own.
    fn result_images(&mut self, list: &mut ArrayWriter<'_>, past: &[Message]) {
        let is_joined = |it: &Message| it.role == Role::System && !self.rules.late_system;
        let mut runs = past.rsplit(|it| !is_result(it) && !is_joined(it));
        let results = runs.next().unwrap_or_default();
        let images = || parts(results).filter(|it| is_image(it));
        if images().next().is_some() {
            self.separate(list, Role::User);
            ObjectWriter::write(list.item(), |object| {
                object.value("role", "user");
                object.array("content", |list| {
                    images().for_each(|it| write_part(list, it))
                });
            });
            self.previous = Role::User;
        }
    }

    /// A client leaves a call without a result when its user interrupts the tool.
    fn missing_results(
        &mut self,
        list: &mut ArrayWriter<'_>,
        calls: &[ToolCall],
        coming: &[Message],
    ) {
        if calls.is_empty() {
            return;
        }
        let results = coming.iter().take_while(|it| is_result(it));
        let answered: HashSet<_> = results.filter_map(|it| it.call_id.as_ref()).collect();
        for call in calls.iter().filter(|call| !answered.contains(&call.id)) {
            let mut result = Message::text(Role::Tool, "No result.");
            result.call_id = Some(call.id.clone());
            self.turn(list, Turn::of(&result));
        }
    }
}

fn write_flattened(out: &mut Splice, turn: Turn<'_>, addition: Option<&Text>) {
    out.tail().push(b'"');
    turn.for_each_text(|text| out.push(text.span()));
    addition.into_iter().for_each(|text| out.push(text.span()));
    out.tail().push(b'"');
}

fn write_part(list: &mut ArrayWriter<'_>, part: &Part) {
    match part {
        Part::Text(text) => write_text_part(list, text),
        Part::Image(Image::Inline { url, detail }) => ObjectWriter::write(list.item(), |part| {
            part.value("type", "image_url");
            part.object("image_url", |image| {
                image.text("url", url);
                if let Some(detail) = detail {
                    image.text("detail", detail);
                }
            });
        }),
        // These are inlined before dispatch. An engine must never be handed a client's URL.
        Part::Image(Image::Remote { .. }) => {}
    }
}

fn write_text_part(list: &mut ArrayWriter<'_>, text: &Text) {
    ObjectWriter::write(list.item(), |part| {
        part.value("type", "text");
        part.text("text", text);
    });
}

fn parts(run: &[Message]) -> impl Iterator<Item = &Part> {
    run.iter().flat_map(|message| &message.content)
}

fn is_image(part: &Part) -> bool {
    matches!(part, Part::Image(_))
}

fn is_result(message: &Message) -> bool {
    message.role == Role::Tool
}
