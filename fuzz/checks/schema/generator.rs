//! Builds a schema and outputs from a few names, numbers and letters, so that they often meet.

use serde_json::{Map, Value, json};

use super::{Case, OUTPUTS_MAX};

const DRAFTS: [&str; 5] = [
    "https://json-schema.org/draft/2020-12/schema",
    "https://json-schema.org/draft/2019-09/schema",
    "http://json-schema.org/draft-07/schema#",
    "http://json-schema.org/draft-06/schema#",
    "http://json-schema.org/draft-04/schema#",
];
const NAMES: [&str; 4] = ["a", "b", "ab", "é"];
const TYPES: [&str; 7] = [
    "object", "array", "string", "integer", "number", "boolean", "null",
];
const NUMBERS: [&str; 14] = [
    "0",
    "1",
    "2",
    "3",
    "1.0",
    "-0.0",
    "-1",
    "0.1",
    "1.5",
    "1e308",
    "1e-300",
    "9007199254740993",
    "9007199254740992.0",
    "18446744073709551615",
];
const DEFINITIONS: usize = 3;

/// Each byte makes one choice. Once the bytes run out, every choice is the simplest.
pub struct Generator<'a> {
    bytes: std::slice::Iter<'a, u8>,
    /// Whether to make long chains, deep outputs and patterns with nested repetition.
    is_large: bool,
}

impl<'a> Generator<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        let is_large = bytes.first().is_some_and(|first| first % 8 == 7);
        Self {
            bytes: bytes.iter(),
            is_large,
        }
    }

    pub fn case(mut self) -> Case {
        let draft = self.pick(&DRAFTS);
        let mut root = self.keywords(3);
        let mut definitions = Map::new();
        for n in 0..DEFINITIONS {
            let mut definition = self.keywords(2);
            self.identify(&mut definition, n);
            definitions.insert(n.to_string(), definition);
        }
        if self.is_large {
            self.add_chain(&mut root, &mut definitions);
        }
        self.identify(&mut root, DEFINITIONS);
        root["$id"] = "https://a.example/root".into();
        root["$schema"] = draft.into();
        root["definitions"] = definitions.into();
        Case {
            schema: root.to_string(),
            outputs: (0..OUTPUTS_MAX).map(|_| self.output()).collect(),
            is_compared: !self.is_large,
        }
    }

    fn below(&mut self, end: usize) -> usize {
        self.bytes.next().map_or(0, |&byte| usize::from(byte) % end)
    }

    fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.below(options.len())]
    }

    fn several<T, C: FromIterator<T>>(
        &mut self,
        min: usize,
        mut one: impl FnMut(&mut Self) -> T,
    ) -> C {
        (0..min + self.below(4)).map(|_| one(self)).collect()
    }

    fn identify(&mut self, schema: &mut Value, n: usize) {
        let kinds = self.below(16);
        for (bit, keyword, value) in [
            (1, "$id", json!(format!("resource{n}"))),
            (2, "$anchor", json!(format!("anchor{n}"))),
            (4, "$dynamicAnchor", json!(format!("dynamic{}", n % 2))),
            (8, "$recursiveAnchor", json!(true)),
        ] {
            // Only a resource gets a dynamic anchor, so that no resource has one name twice.
            if kinds & bit != 0 && (bit < 4 || kinds & 1 != 0) {
                schema[keyword] = value;
            }
        }
    }

    /// Links many definitions in one way, and leads the last back to the first a level down.
    fn add_chain(&mut self, root: &mut Value, definitions: &mut Map<String, Value>) {
        let link = |n: usize| json!({"$ref": format!("#/definitions/link{n}")});
        let (length, width) = (self.below(256), 1 + self.below(3));
        let keyword = self.pick(&["allOf", "anyOf", "oneOf", "prefixItems"]);
        let mut each = self.keywords(1);
        for n in 0..length {
            each[keyword] = vec![link(n + 1); width].into();
            definitions.insert(format!("link{n}"), each.clone());
        }
        let last = json!({"items": link(0), "additionalProperties": link(0)});
        definitions.insert(format!("link{length}"), last);
        root["allOf"] = json!([link(0)]);
    }

    fn subschema(&mut self, depth: usize) -> Value {
        match self.below(8) {
            6 => true.into(),
            7 => false.into(),
            _ => self.keywords(depth),
        }
    }

    fn keywords(&mut self, depth: usize) -> Value {
        self.several(0, |this| match depth > 0 && this.below(2) == 1 {
            true => this.applicator(depth - 1),
            false => this.assertion(),
        })
    }

    fn applicator(&mut self, depth: usize) -> (&'static str, Value) {
        match self.below(5) {
            0 => {
                let keyword = self.pick(&["anyOf", "allOf", "oneOf", "prefixItems", "items"]);
                (keyword, self.several(1, |this| this.subschema(depth)))
            }
            1 => {
                let keyword = self.pick(&["properties", "dependentSchemas", "dependencies"]);
                (
                    keyword,
                    self.several(1, |this| (this.pick(&NAMES), this.subschema(depth))),
                )
            }
            2 => {
                let members = self.several(1, |this| (this.pattern(), this.subschema(depth)));
                ("patternProperties", members)
            }
            _ => {
                let keyword = self.pick(&[
                    "items",
                    "additionalItems",
                    "contains",
                    "additionalProperties",
                    "propertyNames",
                    "unevaluatedItems",
                    "unevaluatedProperties",
                    "not",
                    "if",
                    "then",
                    "else",
                ]);
                (keyword, self.subschema(depth))
            }
        }
    }

    fn assertion(&mut self) -> (&'static str, Value) {
        match self.below(14) {
            0 => ("type", self.pick(&TYPES).into()),
            1 => (
                "type",
                json!([self.pick(&TYPES[..4]), self.pick(&TYPES[4..])]),
            ),
            2 => ("enum", self.several(1, |this| this.value(1))),
            3 => ("const", self.value(2)),
            4 => {
                let limits = [
                    "minimum",
                    "maximum",
                    "exclusiveMinimum",
                    "exclusiveMaximum",
                    "multipleOf",
                ];
                (self.pick(&limits), self.number())
            }
            5 => {
                let keyword = self.pick(&[
                    "minLength",
                    "maxLength",
                    "minItems",
                    "maxItems",
                    "minProperties",
                    "maxProperties",
                    "minContains",
                    "maxContains",
                ]);
                (keyword, self.below(4).into())
            }
            6 => (self.pick(&["uniqueItems", "exclusiveMinimum"]), true.into()),
            7 => ("required", NAMES[self.below(4)..].into()),
            8 => (
                "dependentRequired",
                json!({self.pick(&NAMES): [self.pick(&NAMES)]}),
            ),
            9 | 10 => ("pattern", self.pattern().into()),
            _ => self.reference(),
        }
    }

    fn reference(&mut self) -> (&'static str, Value) {
        let n = self.below(DEFINITIONS);
        match self.below(8) {
            0 => ("$ref", "#".into()),
            1 => ("$ref", format!("resource{n}").into()),
            2 => ("$ref", format!("#anchor{n}").into()),
            3 => ("$dynamicRef", format!("#dynamic{}", n % 2).into()),
            4 => ("$recursiveRef", "#".into()),
            5 => ("$ref", format!("root#/definitions/{n}").into()),
            _ => ("$ref", format!("#/definitions/{n}").into()),
        }
    }

    fn pattern(&mut self) -> String {
        let start = self.pick(&["", "^", "^([ab]+)", "(?i)"]);
        let end = if start.ends_with("+)") {
            r"\1"
        } else {
            self.pick(&["", "$"])
        };
        format!("{start}{}{end}", self.sequence(2))
    }

    fn sequence(&mut self, depth: usize) -> String {
        self.several(1, |this| {
            let atom = match this.below(if depth > 0 { 8 } else { 5 }) {
                4 => return this.pick(&["^", "$", r"\b", r"\B"]).to_owned(),
                5 => {
                    let kind = this.pick(&["=", "!", "<=", "<!"]);
                    // The reference takes only the simplest look-behinds.
                    let is_simple = kind.starts_with('<') && !this.is_large;
                    let body = if is_simple {
                        this.pick(&NAMES).into()
                    } else {
                        this.sequence(depth - 1)
                    };
                    return format!("(?{kind}{body})");
                }
                6 => format!("({})", this.sequence(depth - 1)),
                7 => format!(
                    "(?:{}|{})",
                    this.sequence(depth - 1),
                    this.sequence(depth - 1)
                ),
                _ => this
                    .pick(&["a", "b", ".", "é", "[^a]", r"\d", r"\w", r"\s", r"\p{Lu}"])
                    .into(),
            };
            let repeats = [
                "", "", "?", "{2}", "{0,2}", "*", "+", "{2,}", "*?", "{9,300}",
            ];
            // The reference gives up on a pattern that backtracks too much.
            let allowed = match (this.is_large, atom.starts_with('(')) {
                (true, _) => repeats.len(),
                (false, false) => repeats.len() - 1,
                (false, true) => 4,
            };
            atom + this.pick(&repeats[..allowed])
        })
    }

    fn number(&mut self) -> Value {
        self.pick(&NUMBERS).parse().unwrap()
    }

    fn value(&mut self, depth: usize) -> Value {
        match self.below(if depth > 0 { 8 } else { 4 }) {
            0 => self.number(),
            1 => self.pick(&[None, Some(true), Some(false)]).into(),
            2 | 3 => {
                let text: String = self.several(0, |this| {
                    this.pick(&["a", "b", "ab", "A", "1", " ", "\n", "é"])
                });
                text.repeat(if self.is_large {
                    1 << self.below(12)
                } else {
                    1
                })
                .into()
            }
            4 | 5 => self.several(0, |this| this.value(depth - 1)),
            _ => self.several(0, |this| (this.pick(&NAMES), this.value(depth - 1))),
        }
    }

    fn output(&mut self) -> String {
        let value = self.value(3).to_string();
        if !self.is_large {
            return value;
        }
        let (open, close) = self.pick(&[("[", "]"), (r#"{"a":"#, "}"), ("[0,", "]")]);
        let (depth, copies) = (self.below(128), 1 + self.below(32));
        let items = vec![value; copies].join(",");
        format!("{}[{items}]{}", open.repeat(depth), close.repeat(depth))
    }
}
