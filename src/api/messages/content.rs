//! Reads the content blocks that a user or a tool gives the model.

use std::borrow::Cow;

use crate::api::refusal::{DecodeError, Refuse};
use crate::api::shared::content::{add_image, add_text, joined};
use crate::canonical::Message;
use crate::json::{Object, Text, Value};

pub enum InputBlock<'a> {
    Text(Text),
    /// Its `type`, and its fields.
    Other(Cow<'a, str>, Object<'a>),
}

/// What becomes of a block that no engine can read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IfUnreadable {
    Refuse,
    /// The client will send the block again with every turn, so a refusal would end its session.
    LeaveNote,
}

struct Unreadable {
    problem: &'static str,
    note: &'static str,
}

/// Claude Code drops a PDF from its conversation when it reads "does not support PDF input".
const PDF: Unreadable = Unreadable {
    problem: "is a PDF, but this gateway does not support PDF input; send its text, or its pages \
              as images",
    note: "[A PDF was left out here, because this model cannot read PDF files.]",
};
const STORED_FILE: Unreadable = Unreadable {
    problem: "refers to a stored file, but the gateway stores none; send the content itself",
    note: "[A stored file was left out here, because it is not available.]",
};
const UNKNOWN: Unreadable = Unreadable {
    problem: "must be text, an image, a document, a search result or a tool result",
    note: "[Content was left out here, because this model cannot read its kind.]",
};

/// The blocks of a `content` field, where a string is one block of text.
pub fn blocks<'a>(
    content: Option<Value<'a>>,
) -> Result<impl Iterator<Item = Result<InputBlock<'a>, DecodeError>>, DecodeError> {
    let list = content.filter(|it| it.is_array());
    let elements = list.map(Value::array).transpose()?.into_iter().flatten();
    let single = content.filter(|it| !it.is_array());
    Ok(elements.chain(single).map(block))
}

fn block(element: Value) -> Result<InputBlock, DecodeError> {
    if element.is_string() {
        return Ok(InputBlock::Text(element.text()?));
    }
    if !element.is_object() {
        return Err(element.invalid("must be a string or content blocks"));
    }
    let fields = element.object()?;
    let kind = fields.required("type")?.string()?;
    if kind != "text" {
        return Ok(InputBlock::Other(kind, fields));
    }
    fields.skip(&["citations", "parsed_output"]);
    Ok(InputBlock::Text(fields.required("text")?.text()?))
}

/// Adds blocks to one message.
pub struct ContentReader<'a> {
    pub message: &'a mut Message,
    pub if_unreadable: IfUnreadable,
}

impl ContentReader<'_> {
    /// Blocks may hold blocks, as deep as the scan's limit on levels allows.
    pub fn add(&mut self, block: InputBlock, parent: Object) -> Result<(), DecodeError> {
        match block {
            InputBlock::Text(text) => Ok(add_text(self.message, text, parent.budget())?),
            InputBlock::Other(kind, fields) => match &*kind {
                "image" => self.add_image(fields),
                "document" => self.add_document(fields),
                "search_result" => {
                    self.add_fields(fields, &["title", "source"])?;
                    self.add_content_of(fields)
                }
                _ => self.leave_out(fields, UNKNOWN),
            },
        }
    }

    fn add_content_of(&mut self, parent: Object) -> Result<(), DecodeError> {
        blocks(parent.get("content"))?.try_for_each(|block| self.add(block?, parent))
    }

    fn add_fields(&mut self, fields: Object, names: &[&str]) -> Result<(), DecodeError> {
        for text in names.iter().filter_map(|name| fields.get(name)) {
            add_text(self.message, text.text()?, fields.budget())?;
        }
        Ok(())
    }

    fn add_image(&mut self, image: Object) -> Result<(), DecodeError> {
        let source = image.required("source")?.object()?;
        let kind = source.required("type")?;
        let (field, url) = match &*kind.string()? {
            "base64" => {
                let data = source.required("data")?;
                let pieces = [
                    Text::from_static("data:"),
                    source.required("media_type")?.text()?,
                    Text::from_static(";base64,"),
                    data.text()?,
                ];
                let url = joined(pieces.iter(), "", image.budget())?;
                (data, url.unwrap_or_default())
            }
            "url" => {
                let field = source.required("url")?;
                (field, field.text()?)
            }
            "file" => return self.leave_out(image, STORED_FILE),
            _ => return Err(kind.invalid("must be one of: base64, url")),
        };
        add_image(self.message, field, url, None)
    }

    fn add_document(&mut self, document: Object) -> Result<(), DecodeError> {
        self.add_fields(document, &["title", "context"])?;
        let source = document.required("source")?.object()?;
        let kind = source.required("type")?;
        match &*kind.string()? {
            "text" => {
                source.skip(&["media_type"]);
                let text = source.required("data")?.text()?;
                Ok(add_text(self.message, text, document.budget())?)
            }
            "content" => self.add_content_of(source),
            "base64" | "url" => self.leave_out(document, PDF),
            "file" => self.leave_out(document, STORED_FILE),
            _ => Err(kind.invalid("must be one of: text, content")),
        }
    }

    fn leave_out(&mut self, block: Object, why: Unreadable) -> Result<(), DecodeError> {
        if self.if_unreadable == IfUnreadable::Refuse {
            return Err(block.value().unsupported(why.problem));
        }
        block.close();
        let note = Text::from_static(why.note);
        Ok(add_text(self.message, note, block.budget())?)
    }
}
