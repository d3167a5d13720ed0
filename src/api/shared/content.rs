//! A message's content: a string, or parts under any of their names.

use crate::api::refusal::{DecodeError, Refuse};
use crate::canonical::{Image, Message, Part, Role};
use crate::json::{MemoryBudget, Object, OverBudget, Text, Value};

/// Room for a `data:` URL's media type and its parameters.
const DATA_URL_HEAD_BYTES_MAX: usize = 256;
/// Engines know only the first three. Codex sends the fourth.
const DETAILS: [(&str, &str); 4] = [
    ("auto", "auto"),
    ("low", "low"),
    ("high", "high"),
    ("original", "high"),
];

pub fn role(field: Value) -> Result<Role, DecodeError> {
    Ok(field.keyword(&[
        ("user", Role::User),
        ("assistant", Role::Assistant),
        ("system", Role::System),
        ("developer", Role::System),
        ("tool", Role::Tool),
        ("function", Role::Tool),
    ])?)
}

pub fn message(role: Role, content: Option<Value>) -> Result<Message, DecodeError> {
    let mut message = Message::new(role, []);
    let Some(content) = content else {
        return Ok(message);
    };
    if role == Role::Tool && !content.is_string() && !is_part_list(content) {
        // The client forgot to serialize its tool's result.
        message.content.push(Part::Text(content.json_text()?));
    } else if content.is_array() {
        for part in content.array()? {
            add_part(&mut message, part)?;
        }
    } else {
        add_part(&mut message, content)?;
    }
    Ok(message)
}

fn is_part_list(content: Value) -> bool {
    const KINDS: [&str; 8] = [
        "text",
        "input_text",
        "output_text",
        "image_url",
        "input_image",
        "file",
        "input_file",
        "input_audio",
    ];
    let is_part = |element: Value| {
        element.is_object()
            && element.object().is_ok_and(|part| {
                part.close();
                let kind = part.peek("type").filter(|kind| kind.is_string());
                kind.is_some_and(|kind| KINDS.contains(&&*kind.string().unwrap_or_default()))
            })
    };
    content.is_array() && content.array().is_ok_and(|mut all| all.all(is_part))
}

fn add_part(message: &mut Message, part: Value) -> Result<(), DecodeError> {
    let budget = part.budget();
    if part.is_string() {
        return Ok(add_text(message, part.text()?, budget)?);
    }
    if !part.is_object() {
        return Err(part.invalid("must be a string or content parts"));
    }
    let fields = part.object()?;
    let kind = fields.optional("type", Value::string)?;
    match kind.as_deref().unwrap_or("text") {
        "text" | "input_text" | "output_text" => {
            fields.skip(&["annotations", "logprobs"]);
            add_text(message, fields.required("text")?.text()?, budget)?;
        }
        "refusal" => add_text(message, fields.required("refusal")?.text()?, budget)?,
        "image_url" | "input_image" => add_image_part(message, fields)?,
        "thinking" | "reasoning" if message.role == Role::Assistant => {
            let trace = fields.get("thinking").or_else(|| fields.get("text"));
            // A user's message has no such parts, so this recurses only once.
            let trace = joined(self::message(Role::User, trace)?.texts(), "", budget)?;
            message.reasoning = message.reasoning.take().or(trace);
        }
        _ => return Err(part.unsupported("is not text or an image, the only kinds supported")),
    }
    Ok(())
}

pub fn add_text(
    message: &mut Message,
    text: Text,
    budget: &MemoryBudget,
) -> Result<(), OverBudget> {
    if !text.is_empty() {
        budget.make_room(&mut message.content, 1)?;
        message.content.push(Part::Text(text));
    }
    Ok(())
}

/// The texts as one, with an escaped separator between them; `None` if there is no text.
pub fn joined<'a>(
    texts: impl Iterator<Item = &'a Text> + Clone,
    separator: &str,
    budget: &MemoryBudget,
) -> Result<Option<Text>, OverBudget> {
    let mut texts = texts.filter(|text| !text.is_empty());
    let Some(first) = texts.next() else {
        return Ok(None);
    };
    let more: usize = texts.clone().map(|it| separator.len() + it.len()).sum();
    if more == 0 {
        return Ok(Some(first.clone()));
    }
    budget.keep(first.len() + more + Text::OVERHEAD_BYTES)?;
    let mut whole = Vec::with_capacity(first.len() + more);
    whole.extend_from_slice(first.as_bytes());
    for text in texts {
        whole.extend_from_slice(separator.as_bytes());
        whole.extend_from_slice(text.as_bytes());
    }
    Ok(Some(Text::trusted(whole.into())))
}

fn add_image_part(message: &mut Message, part: Object) -> Result<(), DecodeError> {
    if let Some(file) = part.get("file_id") {
        return Err(file.unsupported("is not supported; send the image as `image_url`"));
    }
    let source = part.required("image_url")?;
    let (field, options) = if source.is_object() {
        (source.object()?.required("url")?, source.object()?)
    } else {
        (source, part)
    };
    let detail = options.optional("detail", |field| field.keyword(&DETAILS))?;
    add_image(message, field, field.text()?, detail.map(Text::from_static))
}

/// `field` is named if the URL cannot be used.
pub fn add_image(
    message: &mut Message,
    field: Value,
    url: Text,
    detail: Option<Text>,
) -> Result<(), DecodeError> {
    let head = &url.as_bytes()[..url.len().min(DATA_URL_HEAD_BYTES_MAX)];
    let head = String::from_utf8_lossy(head).replace(r"\/", "/");
    let head = head.to_ascii_lowercase();
    let image = if head.starts_with("data:") && head.contains(";base64,") {
        Image::Inline { url, detail }
    } else if head.starts_with("https://") || head.starts_with("http://") {
        Image::Remote { url, detail }
    } else {
        return Err(field.invalid("must be an http or https URL, or a base64 `data:` URL"));
    };
    field.budget().make_room(&mut message.content, 1)?;
    message.content.push(Part::Image(image));
    Ok(())
}
