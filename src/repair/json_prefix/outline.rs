//! The part of a JSON Schema that can be checked before a value is whole.
//!
//! What is not understood allows anything, so an outline never refuses what its schema allows.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use memchr::memmem;

use crate::json::{LenientDocument, LenientValue};

/// A larger schema has the outline of any value.
pub const OUTLINED_BYTES_MAX: usize = 64 << 10;
/// How many shapes a value can have at once, and how many subschemas are visited to find them.
pub const SHAPES_MAX: usize = 32;
const VISITS_MAX: usize = 4 * SHAPES_MAX;
/// How many members may be passed over in following references.
const STEPS_MAX: usize = 500_000;

/// A position in [`Outline::shapes`].
pub type ShapeId = usize;
/// A position in [`Outline::unions`].
pub type UnionId = usize;

/// The union of the first shapes, each of which is a type with no constraint.
pub const ANY: UnionId = 0;
const NOTHING: UnionId = 1;
const TYPES: [&str; 6] = ["null", "boolean", "number", "string", "array", "object"];

pub struct Outline {
    pub shapes: Vec<Shape>,
    pub unions: Vec<Vec<ShapeId>>,
    pub root: UnionId,
}

pub enum Shape {
    Null,
    Boolean,
    Number,
    String {
        values: Option<BTreeSet<String>>,
        length_max: u32,
    },
    Array {
        items: UnionId,
        length_min: u32,
        length_max: u32,
    },
    Object(ObjectShape),
}

pub struct ObjectShape {
    pub properties: BTreeMap<String, UnionId>,
    /// These are in the schema's order.
    pub required: Vec<String>,
    /// `None` if no other property is allowed.
    pub others: Option<UnionId>,
}

impl Outline {
    pub fn of(schema: &[u8]) -> Self {
        // A second `$id` changes what the references below it mean.
        let is_plain =
            schema.len() <= OUTLINED_BYTES_MAX && memmem::find_iter(schema, "\"$id\"").count() < 2;
        let text = str::from_utf8(schema).ok().filter(|_| is_plain);
        let document = LenientDocument::scan(text.unwrap_or_default());
        let mut builder = Builder {
            root: document.root(),
            shapes: Vec::new(),
            unions: vec![(0..TYPES.len()).collect(), Vec::new()],
            union_ids: HashMap::new(),
            shape_ids: HashMap::new(),
            pending: Vec::new(),
            steps_left: STEPS_MAX,
        };
        for name in TYPES {
            let shape = builder.shape(name, LenientValue::default());
            builder.shapes.push(shape);
        }
        let root = builder.union(builder.root);
        while let Some((id, schema)) = builder.pending.pop() {
            let shapes = builder.alternatives(schema);
            builder.unions[id] = shapes.unwrap_or_else(|| builder.unions[ANY].clone());
        }
        Self {
            shapes: builder.shapes,
            unions: builder.unions,
            root,
        }
    }

    /// Whether the shape is a type with no constraint.
    pub fn is_free(shape: ShapeId) -> bool {
        shape < TYPES.len()
    }
}

struct Builder<'a> {
    root: LenientValue<'a>,
    shapes: Vec<Shape>,
    unions: Vec<Vec<ShapeId>>,
    /// A subschema is known by where its text begins.
    union_ids: HashMap<*const u8, UnionId>,
    shape_ids: HashMap<(*const u8, &'static str), ShapeId>,
    pending: Vec<(UnionId, LenientValue<'a>)>,
    steps_left: usize,
}

impl<'a> Builder<'a> {
    /// The union is filled in later, so that a recursive schema needs no recursion.
    fn union(&mut self, schema: LenientValue<'a>) -> UnionId {
        if !schema.is_object() {
            let is_false = schema.boolean() == Some(false);
            return if is_false { NOTHING } else { ANY };
        }
        let entry = self.union_ids.entry(schema.raw().as_ptr());
        *entry.or_insert_with(|| {
            self.pending.push((self.unions.len(), schema));
            self.unions.push(Vec::new());
            self.unions.len() - 1
        })
    }

    /// `None` stands for any value.
    fn alternatives(&mut self, schema: LenientValue<'a>) -> Option<Vec<ShapeId>> {
        let (mut open, mut shapes) = (vec![schema], Vec::new());
        for _ in 0..VISITS_MAX {
            let Some(schema) = open.pop() else {
                return (shapes.len() <= SHAPES_MAX).then_some(shapes);
            };
            self.steps_left = self.steps_left.checked_sub(schema.entries().count())?;
            let [reference, any_of, one_of, all_of, properties] =
                schema.try_pick(["$ref", "anyOf", "oneOf", "allOf", "properties"])?;
            let branches = any_of.or(one_of);
            if let Some(pointer) = reference.string() {
                open.push(self.resolve(&pointer)?);
            } else if !properties.is_blank() || branches.or(all_of).is_blank() {
                for name in self.types(schema)? {
                    shapes.push(self.shape_id(name, schema));
                }
            } else if branches.is_blank() {
                open.push(all_of.items().next()?);
            } else {
                open.extend(branches.items().take(VISITS_MAX));
            }
        }
        None
    }

    fn resolve(&mut self, pointer: &str) -> Option<LenientValue<'a>> {
        let mut steps = pointer.strip_prefix('#')?.split('/');
        steps.next().filter(|anchor| anchor.is_empty())?;
        steps.try_fold(self.root, |value, step| {
            self.steps_left = self.steps_left.checked_sub(value.entries().count())?;
            Some(value.get(&step.replace("~1", "/").replace("~0", "~")))
        })
    }

    fn types(&mut self, schema: LenientValue<'_>) -> Option<Vec<&'static str>> {
        let declared = schema.get("type");
        let names = || declared.items().chain([declared]).map(LenientValue::inside);
        let values = listed_values(schema);
        let cost = names().count() + values.as_ref().map_or(0, Vec::len);
        self.steps_left = self.steps_left.checked_sub(cost)?;
        let only_strings = values.is_some_and(|it| it.iter().all(|it| it.raw().starts_with('"')));
        let is_allowed = |&name: &&str| match name {
            _ if only_strings => name == "string",
            _ if declared.is_blank() => true,
            "number" => names().any(|it| it == "number" || it == "integer"),
            _ => names().any(|it| it == name),
        };
        Some(TYPES.into_iter().filter(is_allowed).collect())
    }

    fn shape_id(&mut self, name: &'static str, schema: LenientValue<'a>) -> ShapeId {
        let key = (schema.raw().as_ptr(), name);
        if let Some(&id) = self.shape_ids.get(&key) {
            return id;
        }
        let shape = self.shape(name, schema);
        self.shape_ids.insert(key, self.shapes.len());
        self.shapes.push(shape);
        self.shapes.len() - 1
    }

    fn shape(&mut self, name: &str, schema: LenientValue<'a>) -> Shape {
        let count = |keyword| schema.get(keyword).count();
        let has = |keyword| !schema.get(keyword).is_blank();
        match name {
            "null" => Shape::Null,
            "boolean" => Shape::Boolean,
            "number" => Shape::Number,
            "string" => Shape::String {
                values: listed_values(schema)
                    .map(|it| it.into_iter().filter_map(LenientValue::string).collect()),
                length_max: count("maxLength").unwrap_or(u32::MAX),
            },
            "array" => Shape::Array {
                items: match has("prefixItems") {
                    true => ANY,
                    false => self.union(schema.get("items")),
                },
                length_min: count("minItems").unwrap_or(0),
                length_max: count("maxItems").unwrap_or(u32::MAX),
            },
            _ => {
                let [properties, required, others] =
                    schema.pick(["properties", "required", "additionalProperties"]);
                let others = match has("patternProperties") {
                    true => ANY,
                    false => self.union(others),
                };
                let property = |(name, schema): (&str, _)| (name.to_owned(), self.union(schema));
                Shape::Object(ObjectShape {
                    properties: properties.entries().map(property).collect(),
                    required: required.items().filter_map(LenientValue::string).collect(),
                    others: Some(others).filter(|&it| it != NOTHING),
                })
            }
        }
    }
}

fn listed_values(schema: LenientValue<'_>) -> Option<Vec<LenientValue<'_>>> {
    let [listed, only] = schema.pick(["enum", "const"]);
    match listed.is_array() {
        true => Some(listed.items().collect()),
        false => (!only.raw().is_empty()).then(|| vec![only]),
    }
}
