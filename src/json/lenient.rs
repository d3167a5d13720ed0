//! The lenient view, for an engine's JSON: a value of an unexpected type reads as absent.

use std::borrow::Cow;

use serde::de::IgnoredAny;

use super::budget::MemoryBudget;
use super::tape::{NodeKind, Tape, TapeNode};
use super::text::{Escaped, Text};

/// Room for a long plain answer with the logprobs of twenty alternatives.
const NODES_MAX: usize = 4 << 20;

/// Text that may not be JSON at all, in which case it has no members.
pub struct LenientDocument<'a> {
    text: &'a str,
    tape: Tape,
}

impl<'a> LenientDocument<'a> {
    pub fn scan(text: &'a str) -> Self {
        let text = text.trim_ascii();
        let tape = Tape::scan(text, NODES_MAX, &MemoryBudget::new(&|_| true)).unwrap_or_default();
        Self { text, tape }
    }

    pub fn root(&self) -> LenientValue<'_> {
        LenientValue(Some((self, 0)))
    }

    /// Every value, in the order of the text.
    pub(super) fn values(&self) -> impl Iterator<Item = LenientValue<'_>> {
        let is_key = |node: &TapeNode| matches!(node.kind, NodeKind::Key | NodeKind::EscapedKey);
        let nodes = self.tape.nodes.iter().enumerate();
        let values = nodes.filter(move |(_, node)| !is_key(node));
        values.map(|(index, _)| self.value(index))
    }

    fn value(&self, index: usize) -> LenientValue<'_> {
        LenientValue((self.tape.nodes[index].kind != NodeKind::Null).then_some((self, index)))
    }
}

/// One value of a document. It is empty when absent or `null`.
#[derive(Clone, Copy, Default)]
pub struct LenientValue<'a>(Option<(&'a LenientDocument<'a>, usize)>);

impl<'a> LenientValue<'a> {
    /// The named members, or `None` unless this is an object.
    ///
    /// Once it is inlined the names are constants, which are compared without a call.
    #[inline(always)]
    pub fn try_pick<const N: usize>(self, names: [&str; N]) -> Option<[Self; N]> {
        let (document, index) = self.0.filter(|_| self.is_object())?;
        let mut picked = [Self::default(); N];
        for key in document.tape.keys(index) {
            let name = document.tape.key(document.text.as_bytes(), key);
            if let Some(at) = names.iter().position(|wanted| wanted.as_bytes() == name) {
                picked[at] = document.value(key + 1);
            }
        }
        Some(picked)
    }

    #[inline(always)]
    pub fn pick<const N: usize>(self, names: [&str; N]) -> [Self; N] {
        self.try_pick(names).unwrap_or([Self::default(); N])
    }

    #[inline(always)]
    pub fn get(self, name: &str) -> Self {
        self.pick([name])[0]
    }

    pub fn items(self) -> impl Iterator<Item = Self> + Clone {
        let array = self.0.filter(|_| self.is_array());
        let mut items = array.map(|(document, index)| (document, document.tape.children(index)));
        std::iter::from_fn(move || {
            let (document, items) = items.as_mut()?;
            Some(document.value(items.next()?))
        })
    }

    /// Each member of an object, with its name.
    pub fn entries(self) -> impl Iterator<Item = (&'a str, Self)> {
        let object = self.0.filter(|_| self.is_object());
        let mut keys = object.map(|(document, index)| (document, document.tape.keys(index)));
        std::iter::from_fn(move || {
            let (document, keys) = keys.as_mut()?;
            let key = keys.next()?;
            let name = document.tape.key_text(document.text, key);
            Some((name, document.value(key + 1)))
        })
    }

    #[inline]
    pub fn or(self, other: Self) -> Self {
        if self.is_blank() { other } else { self }
    }

    /// Whether the value is absent, `null`, `false` or empty.
    #[inline]
    pub fn is_blank(self) -> bool {
        self.0.is_none() || is_blank(self.raw())
    }

    /// Whether both stand at the same place in one document.
    pub fn is(self, other: LenientValue<'_>) -> bool {
        self.0.is_some() && std::ptr::eq(self.raw(), other.raw())
    }

    pub fn is_number(self) -> bool {
        self.node()
            .is_some_and(|node| node.kind == NodeKind::Number)
    }

    pub fn is_array(self) -> bool {
        self.node().is_some_and(|node| node.kind == NodeKind::Array)
    }

    pub fn is_object(self) -> bool {
        self.node()
            .is_some_and(|node| node.kind == NodeKind::Object)
    }

    pub fn raw(self) -> &'a str {
        let text = self.0.map_or("", |(document, _)| document.text);
        self.node().map_or(text, |node| &text[node.span()])
    }

    /// The inside of a string, still escaped, with its `\u` escapes unchecked.
    /// Any other value is empty.
    pub fn inside(self) -> &'a str {
        let inside = self
            .raw()
            .strip_prefix('"')
            .and_then(|it| it.strip_suffix('"'));
        inside.unwrap_or_default()
    }

    /// A string's plain text, with U+FFFD for a lone surrogate. Any other value is empty.
    pub fn lossy_string(self) -> Cow<'a, str> {
        let inside = self.inside();
        if !inside.as_bytes().contains(&b'\\') {
            return inside.into();
        }
        match Escaped::check(inside.as_bytes()) {
            Some(text) => text.decode(),
            None => {
                let mended = Text::from_parsed(inside.to_owned().into());
                mended.unwrap_or_default().decode().into_owned().into()
            }
        }
    }

    pub fn string(self) -> Option<String> {
        // An error would cost far more than this test.
        let quoted = Some(self.raw()).filter(|it| it.starts_with('"'))?;
        sonic_rs::from_str(quoted).ok()
    }

    pub fn boolean(self) -> Option<bool> {
        self.raw().parse().ok()
    }

    /// A number, even one in quotes.
    pub fn number(self) -> Option<f64> {
        let number: f64 = self.raw().trim_matches('"').parse().ok()?;
        number.is_finite().then_some(number)
    }

    #[inline]
    pub fn count(self) -> Option<u32> {
        self.0.and_then(|_| self.present_count())
    }

    fn present_count(self) -> Option<u32> {
        let whole = |number: f64| (f64::from(number as u32) == number).then_some(number as u32);
        self.raw().parse().ok().or_else(|| whole(self.number()?))
    }

    /// Where `span`, a part of this value's text, starts.
    pub fn offset_of(self, span: &str) -> Option<usize> {
        span.as_ptr().addr().checked_sub(self.raw().as_ptr().addr())
    }

    fn node(self) -> Option<&'a TapeNode> {
        let (document, index) = self.0?;
        document.tape.nodes.get(index)
    }
}

fn is_blank(json: &str) -> bool {
    matches!(json, "" | "\"\"" | "[]" | "{}" | "false")
}

/// Whether a text is one valid JSON object. No depth of nesting makes this recurse.
///
/// serde_json checks a call's arguments faster than sonic-rs does.
pub fn is_object(text: &str) -> bool {
    text.trim_start().starts_with('{') && is_valid(text)
}

/// Whether a text is one JSON value of any type.
pub fn is_valid(text: &str) -> bool {
    serde_json::from_str::<IgnoredAny>(text).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_object_is_checked_at_any_depth_and_down_to_its_escapes() {
        let (open, close) = ("[".repeat(1 << 20), "]".repeat(1 << 20));
        assert!(is_object(&format!(r#" {{"a":{open}{close}}}"#)));
        assert!(!is_object(&format!(r#"{{"a":{open}}}"#)));
        assert!(!is_object(r#"{"a":"\uZZZZ"}"#));
    }
}
