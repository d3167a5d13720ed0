//! Writes the conversation in the plainest form, which every chat template takes.

use std::collections::HashSet;

use twox_hash::XxHash3_64;

use crate::canonical::{Image, Message, Part, Role, ToolCall, Turn, turns};
use crate::engine::prefill::{Prefill, PrefillPlan};
use crate::engine::{Continuation, Dialect, ReasoningField, Target};
use crate::json::{ArrayWriter, ObjectWriter, Splice, Text};

const SHORT_ID_LEN: usize = 9;

pub(super) fn write(body: &mut ObjectWriter<'_>, target: &Target, plan: &PrefillPlan<'_>) {
    let (dialect, history) = (&target.dialect, plan.history);
    body.array("messages", |list| {
        if let Some(system) = &target.explicit_system
            && history.first().is_none_or(|it| it.role != Role::System)
        {
            let message = Message::text(Role::System, system.clone());
            write_turn(list, dialect, Turn::of(&message));
        }
        let mut written = 0;
        for turn in turns(history, dialect.late_system) {
            written += turn.messages.len();
            let (past, coming) = history.split_at(written);
            if turn.role == Role::Tool {
                write_result(list, dialect, &turn.messages[0]);
                if !coming.first().is_some_and(is_result) {
                    write_result_images(list, past);
                }
            } else {
                write_turn(list, dialect, turn);
                if dialect.calls_need_results {
                    write_missing_results(list, dialect, &turn.messages[0].calls, coming);
                }
            }
        }
        if let Some(prefill) = &plan.prefill {
            write_prefill(list, dialect, prefill, plan.pre_opened);
        }
    });
}

fn write_turn(list: &mut ArrayWriter<'_>, dialect: &Dialect, turn: Turn<'_>) {
    let run = turn.messages;
    ObjectWriter::write(list.item(), |object| {
        object.value("role", turn.role.as_str());
        write_body(object, dialect, turn);
        if let [
            Message {
                name: Some(name), ..
            },
        ] = run
        {
            object.text("name", name);
        }
        if !run[0].calls.is_empty() {
            object.array("tool_calls", |calls| {
                for call in &run[0].calls {
                    ObjectWriter::write(calls.item(), |entry| write_call(entry, dialect, call));
                }
            });
        }
    });
}

fn write_body(object: &mut ObjectWriter<'_>, dialect: &Dialect, turn: Turn<'_>) {
    let run = turn.messages;
    let no_trace = Text::default();
    let needs_trace = dialect.calls_need_reasoning && !run[0].calls.is_empty();
    let trace = run[0]
        .reasoning
        .as_ref()
        .or(needs_trace.then_some(&no_trace));
    let mut thinking_part = None;
    match (trace, dialect.reasoning_field) {
        (Some(trace), ReasoningField::ReasoningContent) => object.text("reasoning_content", trace),
        (Some(trace), ReasoningField::Reasoning) => object.text("reasoning", trace),
        (_, ReasoningField::ThinkingPart) => thinking_part = trace,
        (None, _) | (_, ReasoningField::Omitted) => {}
    }
    if thinking_part.is_none() && !parts(run).any(is_image) {
        return write_flattened(object.key("content"), turn);
    }
    object.array("content", |list| {
        if let Some(trace) = thinking_part {
            ObjectWriter::write(list.item(), |part| {
                part.value("type", "thinking");
                part.array("thinking", |inner| write_text_part(inner, trace));
            });
        }
        parts(run).for_each(|part| write_part(list, part));
    });
}

fn write_result(list: &mut ArrayWriter<'_>, dialect: &Dialect, result: &Message) {
    ObjectWriter::write(list.item(), |object| {
        object.value("role", "tool");
        write_flattened(object.key("content"), Turn::of(result));
        if let Some(id) = &result.call_id {
            object.text("tool_call_id", &call_id(dialect, id));
        }
        if let Some(name) = &result.name {
            object.text("name", name);
        }
    });
}

/// Engines take images only from the user, so those of the results with which `past` ends follow
/// in a turn of their own.
fn write_result_images(list: &mut ArrayWriter<'_>, past: &[Message]) {
    let results = past.rsplit(|it| !is_result(it)).next().unwrap_or_default();
    let images = || parts(results).filter(|it| is_image(it));
    if images().next().is_some() {
        ObjectWriter::write(list.item(), |object| {
            object.value("role", "user");
            object.array("content", |list| {
                images().for_each(|it| write_part(list, it))
            });
        });
    }
}

/// A client leaves a call without a result when its user interrupts the tool.
fn write_missing_results(
    list: &mut ArrayWriter<'_>,
    dialect: &Dialect,
    calls: &[ToolCall],
    coming: &[Message],
) {
    let results = coming.iter().take_while(|it| is_result(it));
    let answered: HashSet<_> = results.filter_map(|it| it.call_id.as_ref()).collect();
    for call in calls.iter().filter(|call| !answered.contains(&call.id)) {
        let mut result = Message::text(Role::Tool, "No result.");
        result.call_id = Some(call.id.clone());
        write_result(list, dialect, &result);
    }
}

fn write_prefill(
    list: &mut ArrayWriter<'_>,
    dialect: &Dialect,
    prefill: &Prefill,
    pre_opened: bool,
) {
    let Prefill { reasoning, content } = prefill;
    let opener = if pre_opened && dialect.continuation == Continuation::Appended {
        ""
    } else {
        "<think>\n"
    };
    let tagged = match dialect.continuation {
        Continuation::FieldFlags => None,
        _ if prefill.is_in_trace() => Some(format!("{opener}{reasoning}")),
        Continuation::Appended if pre_opened => Some(format!("{reasoning}</think>\n\n{content}")),
        _ => None,
    };
    let mut message = Message::text(Role::Assistant, tagged.as_ref().unwrap_or(content).as_str());
    if tagged.is_none() && !reasoning.is_empty() {
        message.reasoning = Some(Text::encode(reasoning));
    }
    ObjectWriter::write(list.item(), |object| {
        object.value("role", "assistant");
        write_body(object, dialect, Turn::of(&message));
        match dialect.continuation {
            Continuation::Prefix => object.value("prefix", true),
            Continuation::Partial => object.value("partial", true),
            _ => {}
        }
    });
}

fn write_call(entry: &mut ObjectWriter<'_>, dialect: &Dialect, call: &ToolCall) {
    entry.text("id", &call_id(dialect, &call.id));
    entry.value("type", "function");
    entry.object("function", |function| {
        function.text("name", &call.name);
        function.text("arguments", &call.arguments);
    });
}

fn call_id(dialect: &Dialect, id: &Text) -> Text {
    let is_short = id.len() == SHORT_ID_LEN && id.as_bytes().iter().all(u8::is_ascii_alphanumeric);
    if is_short || !dialect.short_call_ids {
        return id.clone();
    }
    let mut rng = fastrand::Rng::with_seed(XxHash3_64::oneshot(id.decode().as_bytes()));
    let short: String = (0..SHORT_ID_LEN).map(|_| rng.alphanumeric()).collect();
    Text::encode(&short)
}

fn write_flattened(out: &mut Splice, turn: Turn<'_>) {
    out.tail().push(b'"');
    turn.for_each_text(|text| out.push(text.span()));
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
