//! Reads text that may still grow.

/// A name, or the inside of a tag, that is longer than this is prose.
const TAG_BYTES_MAX: usize = 256;
/// JSON that is no object or array starts with one of these.
pub const SCALAR_STARTS: &str = "\"-0123456789tfn";

/// Why reading ended early. More text never undoes a mismatch, so the result does not depend on how
/// the text was split.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Halt {
    Incomplete,
    Mismatch,
}

/// Every method but [`Self::until`] and [`Self::next_char`] skips whitespace first.
#[derive(Clone, Copy)]
pub struct Cursor<'a> {
    pub rest: &'a str,
}

impl<'a> Cursor<'a> {
    pub fn new(rest: &'a str) -> Self {
        Self { rest }
    }

    pub fn peek(&mut self) -> Result<char, Halt> {
        self.rest = self.rest.trim_start();
        self.rest.chars().next().ok_or(Halt::Incomplete)
    }

    pub fn next_char(&mut self) -> Result<char, Halt> {
        let next = self.rest.chars().next().ok_or(Halt::Incomplete)?;
        self.take(next.len_utf8());
        Ok(next)
    }

    /// Takes the longest of these tags that comes next, if any does.
    pub fn accept_any<'t>(
        &mut self,
        tags: impl IntoIterator<Item = &'t str>,
    ) -> Result<bool, Halt> {
        self.peek()?;
        let len = tag_len(self.rest, tags)?;
        self.take(len);
        Ok(len > 0)
    }

    pub fn accept(&mut self, tag: &str) -> Result<bool, Halt> {
        self.accept_any([tag])
    }

    pub fn expect(&mut self, tag: &str) -> Result<(), Halt> {
        self.accept(tag)?.then_some(()).ok_or(Halt::Mismatch)
    }

    /// Whether one of these tags comes next. It is not taken.
    pub fn sees<'t>(mut self, tags: impl IntoIterator<Item = &'t str>) -> Result<bool, Halt> {
        self.accept_any(tags)
    }

    /// A name or a number.
    pub fn word(&mut self) -> Result<&'a str, Halt> {
        self.run(|it| it.is_alphanumeric() || "_-+.$".contains(it))
    }

    /// The text up to `closer`, which is taken too.
    pub fn until(&mut self, closer: &str) -> Result<&'a str, Halt> {
        let inside;
        (inside, self.rest) = self.rest.split_once(closer).ok_or(Halt::Incomplete)?;
        Ok(inside)
    }

    /// The rest of a tag, up to `closer`. It is short, and has no line break.
    pub fn rest_of_tag(&mut self, closer: &str) -> Result<&'a str, Halt> {
        self.peek()?;
        for (at, character) in self.rest.char_indices() {
            if tag_len(&self.rest[at..], [closer])? > 0 {
                return self.until(closer).map(str::trim_end);
            } else if at > TAG_BYTES_MAX || character == '\n' {
                return Err(Halt::Mismatch);
            }
        }
        Err(Halt::Incomplete)
    }

    /// A JSON object or array, which need not be valid. Markup ends one that lacks a bracket.
    pub fn json(&mut self) -> Result<&'a str, Halt> {
        if !matches!(self.peek()?, '{' | '[') {
            return Err(Halt::Mismatch);
        }
        let (mut depth, mut in_string) = (0usize, false);
        let mut bytes = self.rest.bytes().enumerate();
        while let Some((at, byte)) = bytes.next() {
            match byte {
                b'"' => in_string = !in_string,
                b'\\' if in_string => _ = bytes.next(),
                _ if in_string => {}
                b'{' | b'[' => depth += 1,
                b'}' | b']' if depth == 1 => return Ok(self.take(at + 1)),
                b'}' | b']' => depth -= 1,
                b'<' | b'`' => return Ok(self.take(at)),
                _ => {}
            }
        }
        Err(Halt::Incomplete)
    }

    /// What may be a JSON value of any type. A number or a word ends where the text does so far.
    pub fn json_value(&mut self) -> Result<&'a str, Halt> {
        let first = self.peek()?;
        if !SCALAR_STARTS.contains(first) {
            return self.json();
        }
        let mut ahead = *self;
        if ahead.next_char()? == '"' {
            loop {
                match ahead.next_char()? {
                    '"' => break,
                    '\\' => _ = ahead.next_char()?,
                    _ => {}
                }
            }
        } else {
            let is_inside = |it: char| it.is_ascii_alphanumeric() || "+-.".contains(it);
            ahead.rest = ahead.rest.trim_start_matches(is_inside);
        }
        Ok(self.take(self.rest.len() - ahead.rest.len()))
    }

    /// One or more characters of a kind.
    pub fn run(&mut self, belongs: impl Fn(char) -> bool) -> Result<&'a str, Halt> {
        self.peek()?;
        let mut characters = self.rest.char_indices();
        match characters.find(|&(at, it)| at > TAG_BYTES_MAX || !belongs(it)) {
            Some((len @ 1..=TAG_BYTES_MAX, _)) => Ok(self.take(len)),
            Some(_) => Err(Halt::Mismatch),
            None => Err(Halt::Incomplete),
        }
    }

    fn take(&mut self, len: usize) -> &'a str {
        let taken;
        (taken, self.rest) = self.rest.split_at(len);
        taken
    }
}

/// The length of the longest tag that `text` starts with, or 0. It is incomplete while the text could
/// still become a longer one.
pub fn tag_len<'t>(text: &str, tags: impl IntoIterator<Item = &'t str>) -> Result<usize, Halt> {
    let mut longest = 0;
    for tag in tags {
        if text.starts_with(tag) {
            longest = longest.max(tag.len());
        } else if tag.starts_with(text) {
            return Err(Halt::Incomplete);
        }
    }
    Ok(longest)
}
