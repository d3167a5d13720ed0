//! The `tojson` filter of chat templates, which writes as Python's `json.dumps` does.

use std::fmt::Write;

use minijinja::value::{Kwargs, Value};
use minijinja::{Error, ErrorKind};
use serde_json::Value as Json;

const INDENT_MAX: usize = 16;

pub fn tojson(value: &Value, options: Kwargs) -> Result<String, Error> {
    let invalid = |_| Error::from(ErrorKind::InvalidOperation);
    let mut json = serde_json::to_value(value).map_err(invalid)?;
    if options.get::<Option<bool>>("sort_keys")? == Some(true) {
        json.sort_all_objects();
    }
    let indent = options.get::<Option<usize>>("indent")?;
    let (comma, colon) = match options.get::<Option<Value>>("separators")? {
        Some(pair) => (
            pair.get_item_by_index(0)?.to_string(),
            pair.get_item_by_index(1)?.to_string(),
        ),
        None if indent.is_some() => (",".into(), ": ".into()),
        None => (", ".into(), ": ".into()),
    };
    let mut writer = Writer {
        out: String::new(),
        indent: indent.map(|width| " ".repeat(width.min(INDENT_MAX))),
        comma,
        colon,
        ascii_only: options.get::<Option<bool>>("ensure_ascii")? == Some(true),
    };
    writer.value(&json, 0);
    Ok(writer.out)
}

struct Writer {
    out: String,
    indent: Option<String>,
    comma: String,
    colon: String,
    ascii_only: bool,
}

impl Writer {
    fn value(&mut self, json: &Json, depth: usize) {
        match json {
            Json::Array(items) if !items.is_empty() => {
                self.members(['[', ']'], items.iter().map(|item| (None, item)), depth);
            }
            Json::Object(fields) if !fields.is_empty() => {
                let fields = fields
                    .iter()
                    .map(|(key, value)| (Some(key.as_str()), value));
                self.members(['{', '}'], fields, depth);
            }
            leaf => self.leaf(leaf),
        }
    }

    fn members<'a>(
        &mut self,
        [open, close]: [char; 2],
        members: impl Iterator<Item = (Option<&'a str>, &'a Json)>,
        depth: usize,
    ) {
        self.out.push(open);
        for (index, (key, value)) in members.enumerate() {
            if index > 0 {
                self.out.push_str(&self.comma);
            }
            self.new_line(depth + 1);
            if let Some(key) = key {
                self.leaf(&key.into());
                self.out.push_str(&self.colon);
            }
            self.value(value, depth + 1);
        }
        self.new_line(depth);
        self.out.push(close);
    }

    fn new_line(&mut self, depth: usize) {
        if let Some(indent) = &self.indent {
            self.out.push('\n');
            self.out.extend(std::iter::repeat_n(indent.as_str(), depth));
        }
    }

    fn leaf(&mut self, json: &Json) {
        let text = json.to_string();
        if !self.ascii_only {
            return self.out.push_str(&text);
        }
        for unit in text.encode_utf16() {
            match u8::try_from(unit) {
                Ok(byte) if byte.is_ascii() => self.out.push(byte.into()),
                _ => write!(self.out, "\\u{unit:04x}").expect("a string takes any text"),
            }
        }
    }
}
