//! Compiles each subschema that the root can reach, once. It follows references with a queue.

use std::cmp::Ordering;
use std::collections::{HashMap, VecDeque};
use std::{ptr, slice};

use jsonschema_value::types::{JsonType, JsonTypeSet};
use referencing::Draft;
use serde_json::Value;

use super::compiled::{
    Assertion, ChildRule, Combinator, PatternId, Schema, Subschema, SubschemaId,
};
use super::equality::EqualityKey;
use super::keywords::{self, Keywords};
use super::limits::{CHAIN_LENGTH_MAX, SchemaError, WorkBudget};
use super::pattern::{PATTERNS_BYTES_MAX, Pattern};
use super::references::{self, RECURSIVE_ANCHOR, References, Surroundings};

const STEPS_PER_SUBSCHEMA: usize = 50;

pub fn compile<'a>(root: &'a Value, budget: &mut WorkBudget) -> Result<Schema<'a>, SchemaError> {
    let references = References::of(root, budget)?;
    let (root, surroundings) = references.root();
    let mut compiler = Compiler {
        schema: Schema::default(),
        references,
        budget,
        ids: HashMap::new(),
        queue: VecDeque::new(),
        surroundings,
        pattern_ids: HashMap::new(),
        pattern_bytes_left: PATTERNS_BYTES_MAX,
        has_dynamic_reference: false,
    };
    compiler.id_of(root)?;
    compiler.run()?;
    drop_references_to_own_union(&mut compiler.schema, compiler.budget)?;
    let mut chains = vec![Chain::Unseen; compiler.schema.subschemas.len()];
    for id in 0..chains.len() {
        chain_length(&compiler.schema, id, CHAIN_LENGTH_MAX, &mut chains)?;
    }
    Ok(compiler.schema)
}

struct Compiler<'a, 'b> {
    schema: Schema<'a>,
    references: References<'a>,
    budget: &'b mut WorkBudget,
    ids: HashMap<*const Value, SubschemaId>,
    /// The subschemas that have an id but are not compiled yet, in the order of their ids.
    queue: VecDeque<(&'a Value, Surroundings)>,
    /// These belong to the subschema that is being compiled.
    surroundings: Surroundings,
    pattern_ids: HashMap<&'a str, PatternId>,
    pattern_bytes_left: usize,
    has_dynamic_reference: bool,
}

impl<'a> Compiler<'a, '_> {
    fn run(&mut self) -> Result<(), SchemaError> {
        while let Some((source, surroundings)) = self.queue.pop_front() {
            self.surroundings = surroundings;
            let subschema = self.subschema(source)?;
            self.schema.subschemas.push(subschema);
            while self.has_dynamic_reference
                && let Some((resource, name, target)) = self.references.pop_dynamic_anchor()
            {
                let id = self.id_of(target)?;
                self.schema.dynamic_anchors.insert((resource, name), id);
            }
        }
        Ok(())
    }

    fn id_of(&mut self, source: &'a Value) -> Result<SubschemaId, SchemaError> {
        if let Some(&id) = self.ids.get(&ptr::from_ref(source)) {
            return Ok(id);
        }
        self.budget.spend(STEPS_PER_SUBSCHEMA)?;
        let surroundings = self
            .references
            .locate(source, self.surroundings, self.budget)?;
        let id = self.ids.len();
        self.ids.insert(source, id);
        self.queue.push_back((source, surroundings));
        Ok(id)
    }

    fn optional(&mut self, source: Option<&'a Value>) -> Result<Option<SubschemaId>, SchemaError> {
        source.map(|source| self.id_of(source)).transpose()
    }

    fn list(
        &mut self,
        keywords: &Keywords<'a>,
        keyword: &'static str,
    ) -> Result<Option<Vec<SubschemaId>>, SchemaError> {
        let list = keywords.read(keyword, keywords::non_empty_list)?;
        let ids = list.map(|list| list.iter().map(|source| self.id_of(source)).collect());
        ids.transpose()
    }

    fn pattern(&mut self, source: &'a str) -> Result<PatternId, SchemaError> {
        if let Some(&id) = self.pattern_ids.get(source) {
            return Ok(id);
        }
        let pattern = Pattern::compile(source, &mut self.pattern_bytes_left, self.budget)?;
        let id = self.schema.patterns.len();
        self.schema.patterns.push(pattern);
        self.pattern_ids.insert(source, id);
        Ok(id)
    }

    fn subschema(&mut self, source: &'a Value) -> Result<Subschema<'a>, SchemaError> {
        let mut subschema = Subschema {
            resource: self.surroundings.resource,
            assertions: Vec::new(),
            combinators: Vec::new(),
            child_rules: Vec::new(),
        };
        match source {
            Value::Bool(true) => {}
            Value::Bool(false) => {
                subschema.assertions = vec![Assertion::Type(JsonTypeSet::empty())]
            }
            Value::Object(members) => {
                let keywords = Keywords::new(members, self.surroundings.draft);
                self.value_assertions(&keywords, &mut subschema.assertions)?;
                number_assertions(&keywords, &mut subschema.assertions)?;
                container_assertions(&keywords, &mut subschema.assertions)?;
                self.string_assertions(&keywords, &mut subschema.assertions)?;
                self.references(source, &keywords, &mut subschema.combinators)?;
                self.combinators(&keywords, &mut subschema.combinators)?;
                self.dependencies(&keywords, &mut subschema)?;
                self.item_rules(&keywords, &mut subschema.child_rules)?;
                self.property_rules(&keywords, &mut subschema.child_rules)?;
                let items = self.optional(keywords.get("unevaluatedItems"))?;
                let properties = self.optional(keywords.get("unevaluatedProperties"))?;
                let unevaluated = ChildRule::Unevaluated { items, properties };
                subschema
                    .child_rules
                    .extend(items.or(properties).map(|_| unevaluated));
            }
            _ => return Err(SchemaError::NotASchema),
        }
        Ok(subschema)
    }

    fn value_assertions(
        &mut self,
        keywords: &Keywords<'a>,
        out: &mut Vec<Assertion<'a>>,
    ) -> Result<(), SchemaError> {
        if let Some(types) = keywords.read("type", keywords::types)? {
            out.push(Assertion::Type(types));
            if keywords.draft == Draft::Draft4 && !types.contains(JsonType::Number) {
                out.push(Assertion::WrittenAsInteger);
            }
        }
        let listed = keywords.read("enum", Value::as_array)?.map(Vec::as_slice);
        for values in listed
            .into_iter()
            .chain(keywords.get("const").map(slice::from_ref))
        {
            let keys = values
                .iter()
                .map(|value| EqualityKey::of(value, self.budget));
            out.push(Assertion::OneOfValues(keys.collect::<Result<_, _>>()?));
        }
        Ok(())
    }

    fn string_assertions(
        &mut self,
        keywords: &Keywords<'a>,
        out: &mut Vec<Assertion<'a>>,
    ) -> Result<(), SchemaError> {
        out.extend(
            keywords
                .range("minLength", "maxLength")?
                .map(Assertion::Length),
        );
        if let Some(source) = keywords.read("pattern", Value::as_str)? {
            out.push(Assertion::Pattern(self.pattern(source)?));
        }
        let encoding = keywords.read("contentEncoding", Value::as_str)?;
        let media_type = keywords.read("contentMediaType", Value::as_str)?;
        let base64 = encoding == Some("base64");
        let json = media_type == Some("application/json") && (base64 || encoding.is_none());
        if keywords.draft == Draft::Draft7 && (base64 || json) {
            out.push(Assertion::Content { base64, json });
        }
        Ok(())
    }

    fn references(
        &mut self,
        holder: &'a Value,
        keywords: &Keywords<'a>,
        out: &mut Vec<Combinator<'a>>,
    ) -> Result<(), SchemaError> {
        for keyword in ["$ref", "$dynamicRef", "$recursiveRef"] {
            let Some(reference) = keywords.read(keyword, Value::as_str)? else {
                continue;
            };
            let anchor = match (keyword, keywords.draft) {
                ("$ref", _) => None,
                ("$dynamicRef", _) => reference.split_once('#').map(|(_, name)| name),
                (_, Draft::Draft201909) => Some(RECURSIVE_ANCHOR),
                _ => continue,
            };
            let from = self.surroundings.resource;
            let (target, around) = self.references.resolve(from, reference, self.budget)?;
            let fallback = self.id_of(target)?;
            // A reference is dynamic only if it first lands on a dynamic anchor of its name.
            let declared = references::dynamic_anchor(target, around.draft);
            match anchor.filter(|_| anchor == declared) {
                Some(anchor) => {
                    self.has_dynamic_reference = true;
                    out.push(Combinator::DynamicReference { anchor, fallback });
                }
                // A subschema that refers straight to itself demands nothing more by that.
                None if ptr::eq(target, holder) => {}
                None => out.push(Combinator::Reference(fallback)),
            }
        }
        Ok(())
    }

    fn combinators(
        &mut self,
        keywords: &Keywords<'a>,
        out: &mut Vec<Combinator<'a>>,
    ) -> Result<(), SchemaError> {
        out.extend(self.list(keywords, "allOf")?.map(Combinator::AllOf));
        out.extend(self.list(keywords, "anyOf")?.map(Combinator::AnyOf));
        out.extend(self.list(keywords, "oneOf")?.map(Combinator::OneOf));
        out.extend(self.optional(keywords.get("not"))?.map(Combinator::Not));
        if let Some(condition) = self.optional(keywords.get("if"))? {
            out.push(Combinator::If {
                condition,
                then: self.optional(keywords.get("then"))?,
                otherwise: self.optional(keywords.get("else"))?,
            });
        }
        Ok(())
    }

    fn dependencies(
        &mut self,
        keywords: &Keywords<'a>,
        out: &mut Subschema<'a>,
    ) -> Result<(), SchemaError> {
        for keyword in ["dependencies", "dependentRequired", "dependentSchemas"] {
            for (name, demand) in keywords.members(keyword)? {
                match keywords::names(demand) {
                    Some(names) => {
                        let if_present = Some(name);
                        out.assertions
                            .push(Assertion::Required { if_present, names });
                    }
                    None => out
                        .combinators
                        .push(Combinator::IfPresent(name, self.id_of(demand)?)),
                }
            }
        }
        Ok(())
    }

    fn item_rules(
        &mut self,
        keywords: &Keywords<'a>,
        out: &mut Vec<ChildRule<'a>>,
    ) -> Result<(), SchemaError> {
        let (prefix, rest) = match keywords.get("items") {
            Some(Value::Array(_)) if keywords.draft < Draft::Draft202012 => (
                self.list(keywords, "items")?,
                keywords.get("additionalItems"),
            ),
            Some(Value::Array(_)) => return Err(SchemaError::BadKeyword("items")),
            items => (self.list(keywords, "prefixItems")?, items),
        };
        if prefix.is_some() || rest.is_some() {
            let (prefix, rest) = (prefix.unwrap_or_default(), self.optional(rest)?);
            out.push(ChildRule::Items { prefix, rest });
        }
        if let Some(wanted) = self.optional(keywords.get("contains"))? {
            let min = keywords.read("minContains", keywords::count)?;
            let max = keywords.read("maxContains", keywords::count)?;
            let allowed = min.unwrap_or(1)..=max.unwrap_or(usize::MAX);
            out.push(ChildRule::Contains(wanted, allowed));
        }
        Ok(())
    }

    fn property_rules(
        &mut self,
        keywords: &Keywords<'a>,
        out: &mut Vec<ChildRule<'a>>,
    ) -> Result<(), SchemaError> {
        let (mut named, mut patterned) = (HashMap::new(), Vec::new());
        for (name, source) in keywords.members("properties")? {
            named.insert(name, self.id_of(source)?);
        }
        for (pattern, source) in keywords.members("patternProperties")? {
            patterned.push((self.pattern(pattern)?, self.id_of(source)?));
        }
        let rest = self.optional(keywords.get("additionalProperties"))?;
        if !named.is_empty() || !patterned.is_empty() || rest.is_some() {
            out.push(ChildRule::Properties {
                named,
                patterned,
                rest,
            });
        }
        let names = self.optional(keywords.get("propertyNames"))?;
        out.extend(names.map(ChildRule::PropertyNames));
        Ok(())
    }
}

fn number_assertions<'a>(
    keywords: &Keywords<'a>,
    out: &mut Vec<Assertion<'a>>,
) -> Result<(), SchemaError> {
    for (plain, exclusive, side) in [
        ("minimum", "exclusiveMinimum", Ordering::Greater),
        ("maximum", "exclusiveMaximum", Ordering::Less),
    ] {
        let bound = |inclusive| {
            move |limit| Assertion::Bound {
                limit,
                side,
                inclusive,
            }
        };
        let limit = keywords.read(plain, Value::as_number)?;
        if keywords.draft == Draft::Draft4 {
            let is_exclusive = keywords.read(exclusive, Value::as_bool)? == Some(true);
            out.extend(limit.map(bound(!is_exclusive)));
        } else {
            out.extend(limit.map(bound(true)));
            out.extend(
                keywords
                    .read(exclusive, Value::as_number)?
                    .map(bound(false)),
            );
        }
    }
    let positive = |value: &'a Value| value.as_number().filter(|it| it.as_f64() > Some(0.0));
    out.extend(
        keywords
            .read("multipleOf", positive)?
            .map(Assertion::MultipleOf),
    );
    Ok(())
}

fn container_assertions<'a>(
    keywords: &Keywords<'a>,
    out: &mut Vec<Assertion<'a>>,
) -> Result<(), SchemaError> {
    out.extend(
        keywords
            .range("minItems", "maxItems")?
            .map(Assertion::ItemCount),
    );
    let properties = keywords.range("minProperties", "maxProperties")?;
    out.extend(properties.map(Assertion::PropertyCount));
    if let Some(names) = keywords.read("required", keywords::names)? {
        out.push(Assertion::Required {
            if_present: None,
            names,
        });
    }
    if keywords.read("uniqueItems", Value::as_bool)? == Some(true) {
        out.push(Assertion::UniqueItems);
    }
    Ok(())
}

/// Zod's converter can write an optional value as a union that has itself as a branch. Such a
/// reference says nothing about the value, and other validators take it as satisfied.
fn drop_references_to_own_union(
    schema: &mut Schema,
    budget: &mut WorkBudget,
) -> Result<(), SchemaError> {
    let mut open = Vec::new();
    for union in 0..schema.subschemas.len() {
        open.push(union);
        while let Some(id) = open.pop() {
            budget.spend(1)?;
            schema.subschemas[id].combinators.retain(|combinator| {
                if let Combinator::AnyOf(branches) = combinator {
                    open.extend(branches);
                }
                !matches!(combinator, Combinator::Reference(target) if *target == union)
            });
        }
    }
    Ok(())
}

#[derive(Clone, Copy)]
enum Chain {
    Unseen,
    Open,
    Length(usize),
}

/// The longest chain of subschemas that `id` applies to one value, itself included.
fn chain_length(
    schema: &Schema,
    id: SubschemaId,
    room: usize,
    chains: &mut [Chain],
) -> Result<usize, SchemaError> {
    match chains[id] {
        Chain::Open => return Err(SchemaError::ReferenceLoop),
        Chain::Length(length) if length <= room => return Ok(length),
        Chain::Unseen if room > 0 => chains[id] = Chain::Open,
        Chain::Length(_) | Chain::Unseen => return Err(SchemaError::ChainTooLong),
    }
    let mut length = 1;
    for target in schema.subschemas[id]
        .combinators
        .iter()
        .flat_map(Combinator::targets)
    {
        length = length.max(1 + chain_length(schema, target, room - 1, chains)?);
    }
    chains[id] = Chain::Length(length);
    Ok(length)
}
