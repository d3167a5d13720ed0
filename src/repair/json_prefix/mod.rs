//! Follows JSON as it is written, and tells when it can no longer become valid.
//!
//! It checks the syntax, types, keys, listed strings and sizes. Other constraints wait for the end.

mod container;
mod outline;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::ops::Bound;

use serde::de::IgnoredAny;

use crate::canonical::OutputFormat;
use container::Container;
pub use outline::OUTLINED_BYTES_MAX;
use outline::{ANY, Outline, SHAPES_MAX, Shape, ShapeId};

/// The check of the whole output takes no deeper value either.
const DEPTH_MAX: usize = 128;
const NUMBER_BYTES_MAX: usize = 400;
/// A recursive schema can require members without end.
const FORCED_PIECES_MAX: usize = 64;

pub struct JsonPrefix {
    outline: Outline,
    open: Vec<Container>,
    state: State,
    /// The shapes that the present scalar can still have.
    shapes: Vec<ShapeId>,
    /// The present number, key or listed string, decoded, and the length of any string.
    text: String,
    length: u32,
    /// An escape that is not whole yet.
    escape: String,
    /// The text has had whitespace outside its strings.
    is_spaced: bool,
}

/// What comes next.
#[derive(Clone, Copy, PartialEq)]
enum State {
    Value,
    /// The first member or item, or the closing bracket.
    First,
    Key,
    InKey,
    Colon,
    InString,
    InNumber,
    /// The rest of `true`, `false` or `null`.
    InLiteral(&'static str),
    /// A comma or a closing bracket. Only whitespace follows the outermost value.
    Separator,
}

impl JsonPrefix {
    /// `None` for plain text.
    pub fn new(format: &OutputFormat) -> Option<Self> {
        let schema = match format {
            OutputFormat::Text => return None,
            OutputFormat::JsonObject => br#"{"type":"object"}"#,
            OutputFormat::JsonSchema { schema, .. } => schema.as_bytes(),
        };
        Some(Self {
            outline: Outline::of(schema),
            open: Vec::new(),
            state: State::Value,
            shapes: Vec::new(),
            text: String::new(),
            length: 0,
            escape: String::new(),
            is_spaced: false,
        })
    }

    /// Takes the longest start of the text that can still be valid, and gives its size.
    pub fn extend(&mut self, text: &str) -> usize {
        let mut characters = text.char_indices();
        let refused = characters.find(|&(_, character)| self.push(character).is_none());
        refused.map_or(text.len(), |(at, _)| at)
    }

    /// Takes and gives what a grammar would write from here, up to the model's next choice.
    pub fn extend_as_forced(&mut self) -> String {
        let mut forced = String::new();
        for _ in 0..FORCED_PIECES_MAX {
            let Some(piece) = self.forced_piece() else {
                break;
            };
            let taken = self.extend(&piece);
            forced += &piece[..taken];
        }
        forced
    }

    fn forced_piece(&self) -> Option<String> {
        let spaced = |text: &str| [text, if self.is_spaced { " " } else { "" }].concat();
        let rest_of = |whole: &String| {
            let quoted = serde_json::to_string(&whole[self.text.len()..]).ok()?;
            self.escape.is_empty().then(|| quoted[1..].to_owned())
        };
        let only = |shapes: &[ShapeId]| match shapes {
            [only] => Some(&self.outline.shapes[*only]),
            _ => None,
        };
        let inner = self.open.last();
        let inner = inner.and_then(|it| Some((it, only(&it.shapes)?)));
        match (self.state, inner) {
            (State::Key, _) => Some("\"".into()),
            (State::Colon, _) => Some(spaced(":")),
            (State::InLiteral(rest), _) => Some(rest.into()),
            (State::InKey, Some((inner, Shape::Object(object)))) => {
                rest_of(inner.next_key(object, &self.text)?)
            }
            (State::InString, _) => match only(&self.shapes)? {
                Shape::String {
                    values: Some(values),
                    ..
                } => match Vec::from_iter(starting_with(values, &self.text).take(2))[..] {
                    [value] => rest_of(value),
                    _ => None,
                },
                Shape::String { length_max, .. } if self.length == *length_max => Some("\"".into()),
                _ => None,
            },
            (State::First | State::Separator, Some((inner, shape))) if !inner.can_grow(shape) => {
                Some(if inner.is_object { "}" } else { "]" }.into())
            }
            (State::First | State::Separator, Some((inner, shape))) if inner.can_close(shape) => {
                None
            }
            (State::Separator, Some(_)) => Some(spaced(",")),
            (State::First, Some((inner, _))) if inner.is_object => Some("\"".into()),
            (State::Value, _) | (State::First, Some(_)) => match only(&self.expected())? {
                Shape::String { .. } => Some("\"".into()),
                Shape::Array { .. } => Some("[".into()),
                Shape::Object(_) => Some("{".into()),
                _ => None,
            },
            _ => None,
        }
    }

    /// A character that is refused changes nothing, but may end a number.
    fn push(&mut self, character: char) -> Option<()> {
        let is_in_object = self.open.last().is_some_and(|it| it.is_object);
        match (self.state, character) {
            (State::InKey | State::InString, _) => self.push_in_string(character)?,
            (State::InNumber, '0'..='9' | '+' | '-' | '.' | 'e' | 'E') => {
                // The start of a number is a number, or becomes one with a digit.
                let [now, next] = ["", "0"].map(|more| format!("{}{character}{more}", self.text));
                (now.len() <= NUMBER_BYTES_MAX && (is_json(&now) || is_json(&next)))
                    .then_some(())?;
                self.text = now;
            }
            (State::InNumber, _) => {
                is_json(&self.text).then(|| self.end_value())?;
                self.push(character)?;
            }
            (State::InLiteral(rest), _) => match rest.strip_prefix(character)? {
                "" => self.end_value(),
                rest => self.state = State::InLiteral(rest),
            },
            (_, ' ' | '\t' | '\n' | '\r') => self.is_spaced = true,
            (State::First | State::Separator, '}' | ']') if is_in_object == (character == '}') => {
                self.narrow(Container::can_close)?;
                self.shapes = self.open.pop()?.shapes;
                self.end_value();
            }
            (State::Separator, ',') => {
                self.narrow(Container::can_grow)?;
                self.state = if is_in_object {
                    State::Key
                } else {
                    State::Value
                };
            }
            (State::First | State::Key, '"') if is_in_object => {
                self.narrow(Container::can_grow)?;
                self.begin_text(State::InKey);
            }
            (State::Colon, ':') => self.state = State::Value,
            (State::Value, _) => self.begin_value(character)?,
            (State::First, _) if !is_in_object => self.begin_value(character)?,
            _ => return None,
        }
        Some(())
    }

    fn begin_value(&mut self, character: char) -> Option<()> {
        let mut shapes = self.expected();
        shapes.retain(|&shape| {
            matches!(
                (&self.outline.shapes[shape], character),
                (Shape::Null, 'n')
                    | (Shape::Boolean, 't' | 'f')
                    | (Shape::Number, '-' | '0'..='9')
                    | (Shape::String { .. }, '"')
                    | (Shape::Array { .. }, '[')
                    | (Shape::Object(_), '{')
            )
        });
        if shapes.is_empty() || self.open.len() > DEPTH_MAX {
            return None;
        }
        match character {
            '{' | '[' => {
                self.open.push(Container::new(character == '{', shapes));
                self.state = State::First;
                return Some(());
            }
            '"' => self.begin_text(State::InString),
            'n' => self.state = State::InLiteral("ull"),
            't' => self.state = State::InLiteral("rue"),
            'f' => self.state = State::InLiteral("alse"),
            _ => (self.state, self.text) = (State::InNumber, character.into()),
        }
        self.shapes = shapes;
        Some(())
    }

    fn begin_text(&mut self, state: State) {
        self.text.clear();
        (self.state, self.length) = (state, 0);
    }

    /// The shapes that the next value can have.
    fn expected(&self) -> Vec<ShapeId> {
        let Outline { shapes, unions, .. } = &self.outline;
        let Some(inner) = self.open.last() else {
            return unions[self.outline.root].clone();
        };
        let children = inner
            .shapes
            .iter()
            .filter_map(|&it| inner.child(&shapes[it]));
        let mut expected: Vec<_> = children.flat_map(|it| &unions[it]).copied().collect();
        expected.sort_unstable();
        expected.dedup();
        match expected.len() > SHAPES_MAX {
            true => unions[ANY].clone(),
            false => expected,
        }
    }

    /// The container keeps only the shapes that allow what the value turned out to be.
    fn end_value(&mut self) {
        self.state = State::Separator;
        let Some(inner) = self.open.last_mut() else {
            return;
        };
        let Outline { shapes, unions, .. } = &self.outline;
        if inner.shapes.len() > 1 && !self.shapes.iter().copied().any(Outline::is_free) {
            let fits = |union: usize| self.shapes.iter().any(|it| unions[union].contains(it));
            let allows = |&shape: &ShapeId| inner.child(&shapes[shape]).is_some_and(fits);
            inner.shapes = inner.shapes.iter().copied().filter(allows).collect();
        }
        inner.length += 1;
    }

    /// Keeps those of the container's shapes that pass, unless none does.
    fn narrow(&mut self, passes: impl Fn(&Container, &Shape) -> bool) -> Option<()> {
        let inner = self.open.last_mut()?;
        inner.shapes = kept(&inner.shapes, |it| passes(inner, &self.outline.shapes[it]))?;
        Some(())
    }

    fn push_in_string(&mut self, character: char) -> Option<()> {
        match character {
            _ if !self.escape.is_empty() => self.push_in_escape(character),
            '\\' => {
                self.escape.push(character);
                Some(())
            }
            '"' if self.state == State::InKey => self.end_key(),
            '"' => {
                self.narrow_string(|values, text| values.contains(text), self.length)?;
                self.end_value();
                Some(())
            }
            ..' ' => None,
            _ => self.push_decoded(character),
        }
    }

    fn push_in_escape(&mut self, character: char) -> Option<()> {
        let escape = format!("{}{character}", self.escape);
        if let Ok(decoded) = serde_json::from_str::<char>(&format!("\"{escape}\"")) {
            self.push_decoded(decoded)?;
            self.escape.clear();
            return Some(());
        }
        // The longest escape is a surrogate pair.
        let expected = *br"\u....\u....".get(self.escape.len())?;
        let fits = match expected {
            b'.' => character.is_ascii_hexdigit(),
            _ => character == char::from(expected),
        };
        fits.then(|| self.escape = escape)
    }

    fn push_decoded(&mut self, character: char) -> Option<()> {
        self.text.push(character);
        let taken = if self.state == State::InKey {
            let start = std::mem::take(&mut self.text);
            let taken = self.narrow(|inner, shape| match shape {
                Shape::Object(it) => it.others.is_some() || inner.unwritten(it, &start).is_some(),
                _ => false,
            });
            self.text = start;
            taken
        } else {
            let has_start =
                |values: &BTreeSet<_>, text: &str| starting_with(values, text).next().is_some();
            self.narrow_string(has_start, self.length + 1)
        };
        match taken {
            Some(()) => self.length += 1,
            None => drop(self.text.pop()),
        }
        taken
    }

    fn narrow_string(
        &mut self,
        is_listed: impl Fn(&BTreeSet<String>, &str) -> bool,
        length: u32,
    ) -> Option<()> {
        self.shapes = kept(&self.shapes, |shape| match &self.outline.shapes[shape] {
            Shape::String { values, length_max } => {
                length <= *length_max && values.as_ref().is_none_or(|it| is_listed(it, &self.text))
            }
            _ => false,
        })?;
        Some(())
    }

    fn end_key(&mut self) -> Option<()> {
        let key = self.text.clone();
        self.narrow(|inner, shape| match shape {
            Shape::Object(it) => it.others.is_some() || inner.unwritten(it, &key) == Some(&key),
            _ => false,
        })?;
        let inner = self.open.last_mut()?;
        inner.keys.insert(key.clone());
        (inner.key, self.state) = (key, State::Colon);
        Some(())
    }
}

/// `None` if no shape passes.
fn kept(shapes: &[ShapeId], passes: impl Fn(ShapeId) -> bool) -> Option<Vec<ShapeId>> {
    let kept: Vec<_> = shapes.iter().copied().filter(|&it| passes(it)).collect();
    (!kept.is_empty()).then_some(kept)
}

fn starting_with<'a>(
    values: &'a BTreeSet<String>,
    start: &str,
) -> impl Iterator<Item = &'a String> {
    let later = values.range::<str, _>((Bound::Included(start), Bound::Unbounded));
    later.take_while(move |value| value.starts_with(start))
}

fn is_json(text: &str) -> bool {
    serde_json::from_str::<IgnoredAny>(text).is_ok()
}
