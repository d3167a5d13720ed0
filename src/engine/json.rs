//! A lenient view of upstream JSON: a value of an unexpected type reads as absent.

use std::borrow::Cow;

use sonic_rs::LazyValue;

/// One value, as a span of the text that it was found in. Empty when absent or `null`.
#[derive(Clone, Copy, Default)]
pub(super) struct Json<'a>(&'a str);

impl<'a> Json<'a> {
    /// Text that may not be JSON at all, in which case it has no members.
    pub fn unchecked(text: &'a str) -> Self {
        Self(text.trim_ascii())
    }

    /// The named members, or `None` unless this is exactly one well-formed object.
    pub fn try_pick<const N: usize>(self, names: [&str; N]) -> Option<[Self; N]> {
        let mut picked = [Self::default(); N];
        let mut tail = self.0.strip_prefix('{')?;
        for member in sonic_rs::to_object_iter(self.0) {
            let (name, value) = member.ok()?;
            let span = span(&value);
            tail = self.0.get(self.offset_of(span)? + span.len()..)?;
            if let Some(at) = names.iter().position(|wanted| *wanted == name) {
                picked[at] = Self::present(span);
            }
        }
        (tail.trim_ascii() == "}").then_some(picked)
    }

    pub fn pick<const N: usize>(self, names: [&str; N]) -> [Self; N] {
        self.try_pick(names).unwrap_or([Self::default(); N])
    }

    pub fn get(self, name: &str) -> Self {
        self.pick([name])[0]
    }

    pub fn items(self) -> impl Iterator<Item = Self> {
        let items = self.is_array().then(|| sonic_rs::to_array_iter(self.0));
        let items = items.into_iter().flatten().map_while(Result::ok);
        items.map(|item| Self::present(span(&item)))
    }

    pub fn or(self, other: Self) -> Self {
        if self.is_blank() { other } else { self }
    }

    /// Absent, `null`, `false` or empty.
    pub fn is_blank(self) -> bool {
        matches!(self.0, "" | "\"\"" | "[]" | "{}" | "false")
    }

    pub fn is_array(self) -> bool {
        self.0.starts_with('[')
    }

    pub fn is_object(self) -> bool {
        self.0.starts_with('{')
    }

    pub fn raw(self) -> &'a str {
        self.0
    }

    /// The inside of a string, still escaped, with its `\u` escapes unchecked. Else empty.
    pub fn inside(self) -> &'a str {
        let inside = self.0.strip_prefix('"').and_then(|it| it.strip_suffix('"'));
        inside.unwrap_or_default()
    }

    pub fn string(self) -> Option<String> {
        sonic_rs::from_str(self.0).ok()
    }

    pub fn boolean(self) -> Option<bool> {
        self.0.parse().ok()
    }

    /// A number, even one in quotes.
    pub fn number(self) -> Option<f64> {
        let number: f64 = self.0.trim_matches('"').parse().ok()?;
        number.is_finite().then_some(number)
    }

    pub fn count(self) -> Option<u32> {
        let whole = |number: f64| (f64::from(number as u32) == number).then_some(number as u32);
        self.0.parse().ok().or_else(|| whole(self.number()?))
    }

    /// Where `span`, a part of this value's text, starts.
    pub fn offset_of(self, span: &str) -> Option<usize> {
        span.as_ptr().addr().checked_sub(self.0.as_ptr().addr())
    }

    fn present(span: &'a str) -> Self {
        Self(if span == "null" { "" } else { span })
    }
}

fn span<'a>(value: &LazyValue<'a>) -> &'a str {
    match value.as_raw_cow() {
        Cow::Borrowed(span) => span,
        // Only input that sonic-rs owns is copied, and it is given none.
        Cow::Owned(_) => "",
    }
}
