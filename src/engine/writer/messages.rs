//! Writes the conversation in the plainest form, which every chat template takes.

use std::collections::HashSet;

use twox_hash::XxHash3_64;

use super::object::{List, Object};
use crate::canonical::{Image, Message, Part, Role, ToolCall};
use crate::engine::order::{Prefill, PrefillPlan};
use crate::engine::{Continuation, Dialect, ReasoningField, Target};
use crate::json::{Splice, Text};

const SHORT_ID_LEN: usize = 9;

pub(super) fn write(body: &mut Object<'_>, target: &Target, opening: &PrefillPlan<'_>) {
    let (dialect, history) = (&target.dialect, opening.history);
    let is_system = |message: &Message| message.role == Role::System;
    let (leading, rest) = history.split_at(history.iter().take_while(|it| is_system(it)).count());
    body.array("messages", |list| {
        if !leading.is_empty() {
            write_message(list, dialect, Role::System, leading);
        } else if let Some(system) = &target.explicit_system {
            let message = Message::text(Role::System, system.clone());
            write_message(list, dialect, Role::System, &[message]);
        }
        let mut runs = rest
            .chunk_by(|a, b| belong_together(dialect, a.role, b.role))
            .peekable();
        while let Some(run) = runs.next() {
            match run[0].role {
                Role::Tool => write_results(list, dialect, run),
                Role::System if !dialect.late_system => {
                    write_message(list, dialect, Role::User, run)
                }
                role => write_message(list, dialect, role, run),
            }
            if dialect.calls_need_results {
                write_missing_results(
                    list,
                    dialect,
                    &run[0].calls,
                    runs.peek().unwrap_or(&&[][..]),
                );
            }
        }
        if let Some(prefill) = &opening.prefill {
            write_prefill(list, dialect, prefill, opening.pre_opened);
        }
    });
}

/// A template that allows one system message may also insist that turns alternate, so a later
/// system message joins the user's turn beside it.
fn belong_together(dialect: &Dialect, first: Role, second: Role) -> bool {
    match (first, second) {
        (Role::Tool, Role::Tool) => true,
        (Role::System | Role::User, Role::System) | (Role::System, Role::User) => {
            !dialect.late_system
        }
        _ => false,
    }
}

/// Writes a non-empty run of messages as one.
fn write_message(list: &mut List<'_>, dialect: &Dialect, role: Role, run: &[Message]) {
    Object::write(list.item(), |object| {
        object.value("role", role.as_str());
        write_body(object, dialect, run);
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
                    Object::write(calls.item(), |entry| write_call(entry, dialect, call));
                }
            });
        }
    });
}

fn write_body(object: &mut Object<'_>, dialect: &Dialect, run: &[Message]) {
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
        return write_flattened(object.key("content"), run);
    }
    object.array("content", |list| {
        if let Some(trace) = thinking_part {
            Object::write(list.item(), |part| {
                part.value("type", "thinking");
                part.array("thinking", |inner| write_text_part(inner, trace));
            });
        }
        parts(run).for_each(|part| write_part(list, part));
    });
}

/// Engines take images only from the user, so those of tool results follow in a turn of their own.
fn write_results(list: &mut List<'_>, dialect: &Dialect, results: &[Message]) {
    for result in results {
        Object::write(list.item(), |object| {
            object.value("role", "tool");
            write_flattened(object.key("content"), std::slice::from_ref(result));
            if let Some(id) = &result.call_id {
                object.text("tool_call_id", &call_id(dialect, id));
            }
            if let Some(name) = &result.name {
                object.text("name", name);
            }
        });
    }
    let images: Vec<_> = parts(results).filter(|it| is_image(it)).cloned().collect();
    if !images.is_empty() {
        write_message(
            list,
            dialect,
            Role::User,
            &[Message::new(Role::User, images)],
        );
    }
}

/// A client leaves a call without a result when its user interrupts the tool.
fn write_missing_results(
    list: &mut List<'_>,
    dialect: &Dialect,
    calls: &[ToolCall],
    next: &[Message],
) {
    let answered: HashSet<_> = next.iter().filter_map(|it| it.call_id.as_ref()).collect();
    for call in calls.iter().filter(|call| !answered.contains(&call.id)) {
        let mut result = Message::text(Role::Tool, "No result.");
        result.call_id = Some(call.id.clone());
        write_results(list, dialect, &[result]);
    }
}

fn write_prefill(list: &mut List<'_>, dialect: &Dialect, prefill: &Prefill, pre_opened: bool) {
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
    Object::write(list.item(), |object| {
        object.value("role", "assistant");
        write_body(object, dialect, &[message]);
        match dialect.continuation {
            Continuation::Prefix => object.value("prefix", true),
            Continuation::Partial => object.value("partial", true),
            _ => {}
        }
    });
}

fn write_call(entry: &mut Object<'_>, dialect: &Dialect, call: &ToolCall) {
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

/// One string: a line break between parts, a blank line between messages.
fn write_flattened(out: &mut Splice, run: &[Message]) {
    out.tail().push(b'"');
    for (position, message) in run.iter().enumerate() {
        if position > 0 {
            out.tail().extend_from_slice(br"\n\n");
        }
        for (position, text) in message.texts().enumerate() {
            if position > 0 {
                out.tail().extend_from_slice(br"\n");
            }
            out.push(text.span());
        }
    }
    out.tail().push(b'"');
}

fn write_part(list: &mut List<'_>, part: &Part) {
    match part {
        Part::Text(text) => write_text_part(list, text),
        Part::Image(Image::Inline { url, detail }) => Object::write(list.item(), |part| {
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

fn write_text_part(list: &mut List<'_>, text: &Text) {
    Object::write(list.item(), |part| {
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
