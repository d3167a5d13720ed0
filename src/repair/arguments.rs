//! Mends the encoding and the types of a call's arguments, where its tool leaves one reading.

use std::borrow::Cow;
use std::ops::Range;

use super::markup::to_json;
use crate::json::{LenientDocument, LenientValue, RawJson, is_object, is_valid};

const DEPTH_MAX: usize = 32;
/// Arguments may have been put into a string this many times.
const ENCODINGS_MAX: usize = 2;
/// References can multiply the work, so it ends after this many steps for each byte of input.
const STEPS_PER_BYTE_MAX: usize = 16;

/// The arguments are not an object in any encoding.
pub struct NoObject;

/// The arguments as they were meant, if that differs from how they were written.
pub fn mend(arguments: &str, schema: Option<&RawJson>) -> Result<Option<String>, NoObject> {
    let object = as_object(arguments).ok_or(NoObject)?;
    let schema = schema.and_then(|it| str::from_utf8(it.as_bytes()).ok());
    let retyped = schema.and_then(|schema| {
        let document = LenientDocument::scan(schema);
        let mut types = TypeMender {
            root: document.root(),
            steps_left: STEPS_PER_BYTE_MAX * (schema.len() + object.len()),
        };
        types.mend_text(&object, document.root(), DEPTH_MAX)
    });
    Ok(match object {
        Cow::Borrowed(_) => retyped,
        Cow::Owned(decoded) => retyped.or(Some(decoded)),
    })
}

/// Takes an object out of a string or a fence, and rewrites Python or sloppy JSON.
fn as_object(arguments: &str) -> Option<Cow<'_, str>> {
    let mut text = Cow::Borrowed(arguments);
    for _ in 0..=ENCODINGS_MAX {
        if is_object(&text) {
            return Some(text);
        }
        let bare = text.trim().trim_start_matches("```json").trim_matches('`');
        let json = as_json(bare)?;
        text = serde_json::from_str::<String>(&json).unwrap_or(json).into();
    }
    None
}

fn as_json(text: &str) -> Option<String> {
    match is_valid(text) {
        true => Some(text.trim().to_owned()),
        false => to_json(text),
    }
}

struct TypeMender<'s> {
    root: LenientValue<'s>,
    steps_left: usize,
}

impl<'s> TypeMender<'s> {
    /// `None` if nothing changes. All that is not mended keeps its bytes.
    fn mend_text(&mut self, json: &str, schema: LenientValue<'s>, depth: usize) -> Option<String> {
        let document = LenientDocument::scan(json);
        let (root, mut edits) = (document.root(), Vec::new());
        self.mend_inside(root, schema, depth, &mut |value, mended| {
            let start = root.offset_of(value).unwrap_or_default();
            edits.push((start..start + value.len(), mended));
        });
        (!edits.is_empty()).then(|| apply(root.raw(), edits))
    }

    /// Gives `edit` each member or item that must change, in order, with what it becomes.
    fn mend_inside(
        &mut self,
        parent: LenientValue<'_>,
        schema: LenientValue<'s>,
        depth: usize,
        edit: &mut dyn FnMut(&str, String),
    ) -> Option<()> {
        let depth = depth.checked_sub(1)?;
        let mut options = self.options(schema)?;
        options.retain(|&option| allows(option, parent.raw()));
        let [schema] = options[..] else {
            return None;
        };
        let names = ["properties", "additionalProperties", "items", "prefixItems"];
        let [properties, others, items, first_items] = schema.pick(names);
        let has_patterns = !schema.get("patternProperties").is_blank();
        let others = Some(others).filter(|_| !has_patterns).unwrap_or_default();
        let width = properties.entries().count() + schema.entries().count();

        let members = parent.entries().map(|(key, value)| {
            let declared = properties.entries().find(|&(name, _)| name == key);
            (value, declared.map_or(others, |(_, schema)| schema))
        });
        let item_schemas = first_items.items().chain(std::iter::repeat(items));
        for (value, schema) in members.chain(parent.items().zip(item_schemas)) {
            self.spend(width)?;
            match self.retype(value, schema, depth) {
                Some(mended) => edit(value.raw(), mended),
                None if value.is_object() || value.is_array() => {
                    self.mend_inside(value, schema, depth, edit);
                }
                None => {}
            }
        }
        Some(())
    }

    /// The value in a type that the schema allows, unless it has one.
    fn retype(
        &mut self,
        value: LenientValue<'_>,
        schema: LenientValue<'s>,
        depth: usize,
    ) -> Option<String> {
        let options = self.options(schema)?;
        let is_allowed = |json: &str| options.iter().any(|&option| allows(option, json));
        let json = value.raw();
        // The text of `null` is empty.
        if json.is_empty() || is_allowed(json) {
            return None;
        }
        if !json.starts_with('"') {
            let is_scalar = !value.is_object() && !value.is_array();
            return (is_scalar && is_allowed("\"\"")).then(|| format!("\"{json}\""));
        }
        // An element with nothing in it is how some markups write an empty list.
        if value.inside().is_empty() {
            return is_allowed("[]").then(|| "[]".to_owned());
        }
        let inside = as_json(&value.lossy_string()).filter(|it| is_allowed(it))?;
        self.mend_text(&inside, schema, depth).or(Some(inside))
    }

    /// The schemas of which a value must match one, with references and alternatives resolved.
    fn options(&mut self, schema: LenientValue<'s>) -> Option<Vec<LenientValue<'s>>> {
        let (mut open, mut options) = (vec![schema], Vec::new());
        while let Some(schema) = open.pop() {
            let names = ["type", "$ref", "anyOf", "oneOf", "allOf", "enum"];
            let [kind, reference, any, one, all, values] = schema.pick(names);
            let lists = [kind, any, one, all, values].map(|it| it.items().count());
            self.spend(1 + schema.entries().count() + lists.iter().sum::<usize>())?;
            if !kind.is_blank() {
                options.push(schema);
            } else if !reference.is_blank() {
                open.push(self.resolve(reference.inside())?);
            } else if any.or(one).items().next().is_some() {
                open.extend(any.or(one).items());
            } else if all.items().count() == 1 {
                open.extend(all.items());
            } else {
                options.push(schema);
            }
        }
        Some(options)
    }

    fn resolve(&mut self, reference: &str) -> Option<LenientValue<'s>> {
        let mut path = reference.strip_prefix('#')?.split('/').skip(1);
        path.try_fold(self.root, |schema, name| {
            self.spend(1 + schema.entries().count())?;
            Some(schema.get(name))
        })
    }

    fn spend(&mut self, steps: usize) -> Option<()> {
        self.steps_left = self.steps_left.saturating_sub(steps);
        (self.steps_left > 0).then_some(())
    }
}

/// Whether the schema allows the type of this JSON value.
fn allows(schema: LenientValue<'_>, json: &str) -> bool {
    let [kind, values, constant] = schema.pick(["type", "enum", "const"]);
    let own = type_of(json);
    if !kind.is_blank() {
        let is_whole = || json.parse::<f64>().is_ok_and(|it| it.fract() == 0.0);
        let mut kinds = kind.items().chain([kind]).map(LenientValue::inside);
        return kinds.any(|it| it == own || (it == "integer" && is_whole()));
    }
    let constant = Some(constant).filter(|it| !it.raw().is_empty());
    let mut listed = values.items().chain(constant).peekable();
    listed.peek().is_none() || listed.any(|value| type_of(value.raw()) == own)
}

fn type_of(json: &str) -> &'static str {
    match json.as_bytes().first() {
        Some(b'"') => "string",
        Some(b'{') => "object",
        Some(b'[') => "array",
        Some(b't' | b'f') => "boolean",
        Some(b'n') | None => "null",
        Some(_) => "number",
    }
}

fn apply(text: &str, edits: Vec<(Range<usize>, String)>) -> String {
    let (mut mended, mut from) = (String::new(), 0);
    for (span, replacement) in edits {
        mended.extend([&text[from..span.start], &replacement]);
        from = span.end;
    }
    mended + &text[from..]
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn mended(arguments: &str, schema: Value) -> Option<String> {
        let schema = RawJson(schema.to_string().into());
        let mended = mend(arguments, Some(&schema)).ok()?;
        Some(mended.unwrap_or(arguments.into()))
    }

    /// What a value becomes in a property of this schema.
    fn value(json: &str, schema: Value) -> String {
        let count = json!({"type": "integer"});
        let root = json!({"properties": {"k": schema}, "$defs": {"count": count}});
        let object = mended(&format!(r#"{{"k": {json}}}"#), root).unwrap();
        object[6..object.len() - 1].to_owned()
    }

    #[test]
    fn an_object_is_taken_out_of_its_encoding() {
        for written in [
            r#""{\"a\":\"x\\n\",\"b\":true}""#,
            "```json\n{\"a\":\"x\\n\",\"b\":true}\n```",
            "{'a': 'x\\n', 'b': True}",
            "{a: \"x\n\", b: true,}",
        ] {
            let mended = mended(written, json!({}));
            assert_eq!(mended.unwrap(), r#"{"a":"x\n","b":true}"#, "{written}");
        }
        for unclear in [r#"{"a":"x"#, r#"{"a":"C:\dir"}"#, "{}{}", "[]", "\"a\""] {
            assert_eq!(mended(unclear, json!({})), None, "{unclear}");
        }
    }

    #[test]
    fn a_value_gets_the_type_that_its_schema_asks_for() {
        let typed = |kind: &str| json!({"type": kind});
        let count = json!({"$ref": "#/$defs/count"});
        for (written, schema, expected) in [
            (r#""5""#, typed("integer"), "5"),
            (r#"" 1.50\n""#, typed("number"), "1.50"),
            (r#""True""#, typed("boolean"), "true"),
            (r#""[\"x\"]""#, typed("array"), r#"["x"]"#),
            (r#""""#, typed("array"), "[]"),
            ("7", typed("string"), r#""7""#),
            (r#""2""#, json!({"enum": [1, 2]}), "2"),
            (
                r#""null""#,
                json!({"anyOf": [count, typed("null")]}),
                "null",
            ),
            (r#"["1", 2]"#, json!({"items": count}), "[1, 2]"),
            (
                r#""['1']""#,
                json!({"type": "array", "items": count}),
                "[1]",
            ),
            (
                r#"{"a":"1"}"#,
                json!({"additionalProperties": count}),
                r#"{"a":1}"#,
            ),
        ] {
            assert_eq!(value(written, schema), expected);
        }
    }

    #[test]
    fn a_value_that_fits_or_has_no_clear_reading_is_kept() {
        for (written, schema) in [
            (r#""7""#, json!({"type": "string"})),
            (r#""7""#, json!({"type": ["integer", "string"]})),
            (r#""7""#, json!({})),
            (r#""007""#, json!({"type": "integer"})),
            (r#""5.5""#, json!({"type": "integer"})),
            (r#""x""#, json!({"type": "array"})),
            (r#"{"a":1}"#, json!({"type": "string"})),
            ("null", json!({"type": "string"})),
            (r#""1""#, json!({"$ref": "#/properties/k"})),
        ] {
            assert_eq!(value(written, schema), written);
        }
    }
}
