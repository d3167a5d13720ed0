//! Decides whether a value matches a compiled schema, or stops at a bound.

use std::collections::{HashMap, HashSet};
use std::{mem, ptr};

use base64::prelude::{BASE64_STANDARD, Engine};
use jsonschema_value::{JsonNumber, SerdeJson, numeric};
use serde::de::IgnoredAny;
use serde_json::{Number, Value};

use super::compiled::{Assertion, ChildRule, Combinator, PatternId, ROOT, Schema, SubschemaId};
use super::equality::{EqualityKey, compare};
use super::limits::{DEPTH_MAX, LimitReached, WorkBudget};
use super::pattern::Matcher;
use super::references::ResourceId;

const REMEMBERED_RESULTS_MAX: usize = 100_000;
/// A result that took fewer steps is cheaper to work out again than to remember.
const REMEMBERED_STEPS_MIN: usize = 64;
/// Some tests of a number write out its digits.
const STEPS_PER_DECIMAL: usize = 40;

/// A bound ends the whole evaluation, so that `not` can never turn it into a match.
type Matched = Result<bool, LimitReached>;

pub fn matches(schema: &Schema, value: &Value, budget: &mut WorkBudget) -> Matched {
    let mut evaluator = Evaluator {
        schema,
        budget,
        open: Vec::new(),
        remembered: HashMap::new(),
        matcher: Matcher::default(),
    };
    evaluator.matches(ROOT, value)
}

struct Evaluator<'a> {
    schema: &'a Schema<'a>,
    budget: &'a mut WorkBudget,
    /// The resource of each subschema that is being evaluated, the outermost first.
    open: Vec<ResourceId>,
    /// Without these results, a recursive union takes exponential time on a nested value.
    remembered: HashMap<(SubschemaId, *const Value), bool>,
    matcher: Matcher,
}

/// Which items or properties of a value have been evaluated, by position.
/// It is empty unless an `unevaluatedItems` or `unevaluatedProperties` will ask.
type Evaluated = [bool];

impl Evaluator<'_> {
    fn matches(&mut self, id: SubschemaId, value: &Value) -> Matched {
        self.apply(id, value, &mut [])
    }

    /// Adds to `outer` only if the value matches.
    fn apply(&mut self, id: SubschemaId, value: &Value, outer: &mut Evaluated) -> Matched {
        let subschema = &self.schema.subschemas[id];
        self.budget.spend(2)?;
        if !all(&subschema.assertions, |it| self.assertion(it, value))? {
            return Ok(false);
        }
        if self.open.len() == DEPTH_MAX {
            return Err(LimitReached);
        }
        let tracked = match (subschema.child_rules.last(), value) {
            (Some(ChildRule::Unevaluated { .. }), Value::Array(items)) => items.len(),
            (Some(ChildRule::Unevaluated { .. }), Value::Object(members)) => members.len(),
            _ => outer.len(),
        };
        self.budget.spend(tracked)?;
        let mut own = vec![false; tracked];
        self.open.push(subschema.resource);
        let matched = all(&subschema.combinators, |it| {
            self.combinator(it, value, &mut own)
        })? && all(&subschema.child_rules, |it| {
            self.child_rule(it, value, &mut own)
        })?;
        self.open.pop();
        for (outer, own) in outer.iter_mut().zip(own) {
            *outer |= own && matched;
        }
        Ok(matched)
    }

    #[inline(never)]
    fn assertion(&mut self, assertion: &Assertion, value: &Value) -> Matched {
        self.budget.spend(1)?;
        Ok(match (assertion, value) {
            (Assertion::Type(types), _) => types.contains_value_type::<SerdeJson>(&value),
            (Assertion::OneOfValues(keys), _) => {
                keys.contains(&EqualityKey::of(value, self.budget)?)
            }
            (Assertion::WrittenAsInteger, Value::Number(number)) => {
                self.budget.spend(STEPS_PER_DECIMAL)?;
                number.is_written_as_integer()
            }
            (
                Assertion::Bound {
                    limit,
                    side,
                    inclusive,
                },
                Value::Number(number),
            ) => {
                let ordering = compare(number, limit);
                ordering == *side || (*inclusive && ordering.is_eq())
            }
            (Assertion::MultipleOf(divisor), Value::Number(number)) => {
                self.budget.spend(STEPS_PER_DECIMAL)?;
                is_multiple(number, divisor)
            }
            (Assertion::Length(allowed), Value::String(text)) => {
                self.budget.spend_on_text(text.len())?;
                allowed.contains(&text.chars().count())
            }
            (Assertion::Pattern(id), Value::String(text)) => self.search(*id, text)?,
            (Assertion::Content { base64, json }, Value::String(text)) => {
                self.budget.spend(text.len())?;
                let bytes = match base64 {
                    true => BASE64_STANDARD.decode(text).ok(),
                    false => Some(text.clone().into_bytes()),
                };
                bytes.is_some_and(|it| !json || serde_json::from_slice::<IgnoredAny>(&it).is_ok())
            }
            (Assertion::ItemCount(allowed), Value::Array(items)) => allowed.contains(&items.len()),
            (Assertion::UniqueItems, Value::Array(items)) => {
                let mut seen = HashSet::new();
                all(items, |item| {
                    self.budget.spend(10)?;
                    Ok(seen.insert(EqualityKey::of(item, self.budget)?))
                })?
            }
            (Assertion::PropertyCount(allowed), Value::Object(members)) => {
                allowed.contains(&members.len())
            }
            (Assertion::Required { if_present, names }, Value::Object(_)) => {
                !all(if_present, |name| self.has(value, name))?
                    || all(names, |name| self.has(value, name))?
            }
            _ => true,
        })
    }

    fn combinator(
        &mut self,
        combinator: &Combinator,
        value: &Value,
        seen: &mut Evaluated,
    ) -> Matched {
        match combinator {
            Combinator::Reference(id) => self.follow(*id, value, seen),
            Combinator::DynamicReference { anchor, fallback } => {
                let id = self.outermost_anchor(anchor)?;
                self.apply(id.unwrap_or(*fallback), value, seen)
            }
            Combinator::AllOf(ids) => all(ids, |&id| self.apply(id, value, seen)),
            Combinator::AnyOf(ids) => {
                // Every branch that matches adds to what has been evaluated.
                let enough = if seen.is_empty() { 1 } else { ids.len() };
                Ok(self.count_matches(ids, enough, value, seen)? > 0)
            }
            Combinator::OneOf(ids) => Ok(self.count_matches(ids, 2, value, seen)? == 1),
            Combinator::Not(id) => Ok(!self.matches(*id, value)?),
            Combinator::If {
                condition,
                then,
                otherwise,
            } => {
                let holds = self.apply(*condition, value, seen)?;
                all(if holds { then } else { otherwise }, |&id| {
                    self.apply(id, value, seen)
                })
            }
            Combinator::IfPresent(name, id) => {
                Ok(!self.has(value, name)? || self.apply(*id, value, seen)?)
            }
        }
    }

    fn count_matches(
        &mut self,
        ids: &[SubschemaId],
        enough: usize,
        value: &Value,
        seen: &mut Evaluated,
    ) -> Result<usize, LimitReached> {
        let mut count = 0;
        for &id in ids {
            count += usize::from(self.apply(id, value, seen)?);
            if count == enough {
                break;
            }
        }
        Ok(count)
    }

    fn follow(&mut self, id: SubschemaId, value: &Value, seen: &mut Evaluated) -> Matched {
        // A remembered result tells neither what it evaluated nor which anchors were in scope.
        if !seen.is_empty() || !self.schema.dynamic_anchors.is_empty() {
            return self.apply(id, value, seen);
        }
        self.budget.spend(3)?;
        let key = (id, ptr::from_ref(value));
        if let Some(&matched) = self.remembered.get(&key) {
            return Ok(matched);
        }
        let steps_before = self.budget.left();
        let matched = self.matches(id, value)?;
        if steps_before - self.budget.left() >= REMEMBERED_STEPS_MIN {
            if self.remembered.len() == REMEMBERED_RESULTS_MAX {
                self.remembered.clear();
            }
            self.budget.spend(5)?;
            self.remembered.insert(key, matched);
        }
        Ok(matched)
    }

    fn outermost_anchor(&mut self, name: &str) -> Result<Option<SubschemaId>, LimitReached> {
        self.budget.spend(self.open.len() / 8)?;
        for same in self.open.chunk_by(PartialEq::eq) {
            self.budget.spend_on_text(name.len())?;
            if let Some(&id) = self.schema.dynamic_anchors.get(&(same[0], name)) {
                return Ok(Some(id));
            }
        }
        Ok(None)
    }

    fn child_rule(&mut self, rule: &ChildRule, value: &Value, seen: &mut Evaluated) -> Matched {
        match (rule, value) {
            (ChildRule::Items { prefix, rest }, Value::Array(items)) => {
                let ids = prefix.iter().chain(rest.iter().cycle());
                all(items.iter().zip(ids).enumerate(), |(at, (item, &id))| {
                    mark(seen, at, true);
                    self.matches(id, item)
                })
            }
            (ChildRule::Contains(id, allowed), Value::Array(items)) => {
                let mut count = 0;
                for (at, item) in items.iter().enumerate() {
                    let matched = self.matches(*id, item)?;
                    mark(seen, at, matched);
                    count += usize::from(matched);
                }
                Ok(allowed.contains(&count))
            }
            (
                ChildRule::Properties {
                    named,
                    patterned,
                    rest,
                },
                Value::Object(members),
            ) => all(members.iter().enumerate(), |(at, (name, member))| {
                self.budget.spend_on_text(name.len())?;
                let by_name = named.get(name.as_str());
                let mut is_covered = by_name.is_some();
                for &(pattern, id) in patterned {
                    if self.search(pattern, name)? {
                        is_covered = true;
                        if !self.matches(id, member)? {
                            return Ok(false);
                        }
                    }
                }
                mark(seen, at, is_covered || rest.is_some());
                let own = if is_covered { by_name } else { rest.as_ref() };
                all(own, |&id| self.matches(id, member))
            }),
            (ChildRule::PropertyNames(id), Value::Object(members)) => {
                all(members.keys(), |name| self.name_matches(*id, name))
            }
            (
                ChildRule::Unevaluated {
                    items: Some(id), ..
                },
                Value::Array(items),
            ) => self.unevaluated(*id, items.iter(), seen),
            (
                ChildRule::Unevaluated {
                    properties: Some(id),
                    ..
                },
                Value::Object(members),
            ) => self.unevaluated(*id, members.values(), seen),
            _ => Ok(true),
        }
    }

    #[inline(never)]
    fn name_matches(&mut self, id: SubschemaId, name: &str) -> Matched {
        self.budget.spend_on_text(name.len())?;
        // Results are remembered by address, and the next name will have the same address.
        let remembered = mem::take(&mut self.remembered);
        let matched = self.matches(id, &name.into());
        self.remembered = remembered;
        matched
    }

    fn unevaluated<'v>(
        &mut self,
        id: SubschemaId,
        children: impl Iterator<Item = &'v Value>,
        seen: &mut Evaluated,
    ) -> Matched {
        all(children.zip(seen), |(child, seen)| {
            Ok(mem::replace(seen, true) || self.matches(id, child)?)
        })
    }

    fn has(&mut self, value: &Value, name: &str) -> Matched {
        self.budget.spend_on_text(name.len())?;
        Ok(value.get(name).is_some())
    }

    fn search(&mut self, id: PatternId, text: &str) -> Matched {
        self.matcher
            .search(&self.schema.patterns[id], text, self.budget)
    }
}

fn all<T>(things: impl IntoIterator<Item = T>, mut test: impl FnMut(T) -> Matched) -> Matched {
    for thing in things {
        if !test(thing)? {
            return Ok(false);
        }
    }
    Ok(true)
}

fn mark(seen: &mut Evaluated, position: usize, is_evaluated: bool) {
    if let Some(seen) = seen.get_mut(position) {
        *seen |= is_evaluated;
    }
}

fn is_multiple(number: &Number, divisor: &Number) -> bool {
    match (divisor.as_u64(), divisor.as_f64().unwrap_or_default()) {
        (Some(whole), _) => numeric::is_multiple_of_whole(number, whole),
        (None, float) if float.fract() == 0.0 => numeric::is_multiple_of_integer(number, float),
        (None, float) => numeric::is_multiple_of_float(number, float),
    }
}
