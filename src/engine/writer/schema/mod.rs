//! Adapts a client's JSON Schema to the grammar engine of a route.
//!
//! A constraint that the engine would refuse is left out. Output is checked against the original.

mod pattern;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

use crate::engine::GrammarEngine;
use crate::json::{LenientDocument, LenientValue, Quoted, RawJson, put};
use crate::memo::Memo;

/// A larger schema is sent as it is.
pub const ADAPTED_BYTES_MAX: usize = 128 << 10;
/// Subschemas below this depth are sent as they are.
const DEPTH_MAX: usize = 32;
/// llama.cpp refuses a grammar that repeats anything about 2,000 times.
const REPEATS_MAX: u32 = 1000;

const ANY_TYPE: &str = r#""type":["string","number","boolean","object","array","null"]"#;
/// Spelled-out types may add this much to a schema, beyond doubling it.
const ADDED_BYTES_MAX: usize = 256;

/// The formats that xgrammar has.
const FORMATS: [&str; 14] = [
    "date",
    "date-time",
    "duration",
    "email",
    "hostname",
    "ipv4",
    "ipv6",
    "json-pointer",
    "relative-json-pointer",
    "time",
    "uri",
    "uri-reference",
    "uri-template",
    "uuid",
];

/// The schema itself, unless something in it has to change. An agent sends the same schemas in
/// every turn, so those that need no change are noted in the workspace's `memo`.
pub fn adapted<'a>(
    schema: &'a RawJson,
    grammar: Option<GrammarEngine>,
    memo: Option<(&Memo, u64)>,
) -> Cow<'a, RawJson> {
    let Some(grammar) = grammar else {
        return Cow::Borrowed(schema);
    };
    let parts = [&[grammar as u8], schema.as_bytes()];
    let note = memo.map(|(memo, workspace)| (memo, memo.key(workspace, parts)));
    if note.is_none_or(|(memo, key)| memo.get(key).is_none()) {
        if let Some(json) = rewritten(schema, grammar) {
            return Cow::Owned(RawJson(json.into()));
        }
        if let Some((memo, key)) = note {
            memo.lower(key, 0);
        }
    }
    Cow::Borrowed(schema)
}

fn rewritten(schema: &RawJson, grammar: GrammarEngine) -> Option<Vec<u8>> {
    let text = Some(schema.as_bytes()).filter(|it| it.len() <= ADAPTED_BYTES_MAX)?;
    let mut adapter = Adapter {
        grammar,
        out: Vec::with_capacity(text.len()),
        added_bytes_left: text.len() + ADDED_BYTES_MAX,
        has_changed: false,
    };
    adapter.schema(LenientDocument::scan(str::from_utf8(text).ok()?).root(), 0);
    adapter.has_changed.then_some(adapter.out)
}

struct Adapter {
    grammar: GrammarEngine,
    out: Vec<u8>,
    added_bytes_left: usize,
    has_changed: bool,
}

impl Adapter {
    fn schema(&mut self, schema: LenientValue<'_>, depth: usize) {
        let can_have_type = schema.is_object() || schema.boolean() == Some(true);
        let adds_type = depth < DEPTH_MAX && can_have_type && self.adds_type(schema);
        if depth == DEPTH_MAX || !(schema.is_object() || adds_type) {
            return self.copy(schema);
        }
        let [pattern, format] = schema.pick(["pattern", "format"]);
        let pattern = pattern.string().and_then(|it| self.pattern(it));
        let siblings = Siblings {
            has_pattern: pattern.is_some(),
            has_format: FORMATS.contains(&format.inside()),
        };
        self.out.push(b'{');
        if adds_type {
            self.out.extend_from_slice(ANY_TYPE.as_bytes());
        }
        for (keyword, value) in schema.entries() {
            if self.refuses(keyword, value, siblings) {
                self.has_changed = true;
                continue;
            }
            self.key(keyword);
            match (keyword, &pattern) {
                ("pattern", Some(pattern)) => put!(&mut self.out, Quoted(pattern)),
                _ => self.keyword(keyword, value, depth + 1),
            }
        }
        self.out.push(b'}');
    }

    /// llama.cpp refuses `true`, and Ollama's older copy of it refuses any schema with no type.
    fn adds_type(&mut self, schema: LenientValue<'_>) -> bool {
        const TYPING: [&str; 9] = [
            "type",
            "$ref",
            "anyOf",
            "oneOf",
            "allOf",
            "enum",
            "const",
            "properties",
            "items",
        ];
        let adds = self.grammar == GrammarEngine::LlamaCpp
            && self.added_bytes_left >= ANY_TYPE.len()
            && !schema.entries().any(|(name, _)| TYPING.contains(&name));
        if adds {
            self.added_bytes_left -= ANY_TYPE.len();
            self.has_changed = true;
        }
        adds
    }

    fn keyword(&mut self, keyword: &str, value: LenientValue<'_>, depth: usize) {
        match keyword {
            "properties" | "patternProperties" | "$defs" | "definitions" if value.is_object() => {
                self.out.push(b'{');
                for (name, schema) in value.entries() {
                    self.key(name);
                    self.schema(schema, depth);
                }
                self.out.push(b'}');
            }
            "allOf" | "anyOf" | "oneOf" | "prefixItems" | "items" if value.is_array() => {
                self.out.push(b'[');
                for schema in value.items() {
                    self.separate();
                    self.schema(schema, depth);
                }
                self.out.push(b']');
            }
            "items" => self.schema(value, depth),
            "additionalProperties" | "additionalItems" if value.is_object() => {
                self.schema(value, depth);
            }
            _ => self.copy(value),
        }
    }

    fn refuses(&self, keyword: &str, value: LenientValue<'_>, siblings: Siblings) -> bool {
        use GrammarEngine::{LlamaCpp, XGrammar, XGrammarOrGuidance};
        match (self.grammar, keyword) {
            (_, "pattern") => !siblings.has_pattern,
            (LlamaCpp, "minLength" | "maxLength" | "minItems" | "maxItems") => {
                value.number() > Some(REPEATS_MAX.into())
            }
            (LlamaCpp, _) => false,
            (XGrammarOrGuidance, "format") => !siblings.has_format,
            // It takes only one of a pattern, a format and a length.
            (XGrammar, "format") => !siblings.has_format || siblings.has_pattern,
            (XGrammar, "minLength" | "maxLength") => siblings.has_pattern || siblings.has_format,
            (XGrammar, "multipleOf" | "minProperties") => true,
            (
                _,
                "uniqueItems" | "contains" | "minContains" | "maxContains" | "propertyNames"
                | "not" | "if" | "then" | "else" | "dependentRequired" | "dependentSchemas",
            ) => true,
            _ => false,
        }
    }

    /// The pattern as the engine takes it, if it does.
    fn pattern(&mut self, pattern: String) -> Option<String> {
        let taken = match self.grammar {
            GrammarEngine::LlamaCpp => pattern::for_llama_cpp(&pattern, REPEATS_MAX)?,
            _ => return pattern::suits_xgrammar(&pattern).then_some(pattern),
        };
        self.has_changed |= taken != pattern;
        Some(taken)
    }

    fn key(&mut self, name: &str) {
        self.separate();
        put!(&mut self.out, Quoted(name), ":");
    }

    fn separate(&mut self) {
        if !matches!(self.out.last(), Some(b'{' | b'[')) {
            self.out.push(b',');
        }
    }

    fn copy(&mut self, value: LenientValue<'_>) {
        let json = Some(value.raw()).filter(|it| !it.is_empty());
        self.out
            .extend_from_slice(json.unwrap_or("null").as_bytes());
    }
}

/// Which constraints on a string a subschema keeps.
#[derive(Clone, Copy)]
struct Siblings {
    has_pattern: bool,
    has_format: bool,
}
