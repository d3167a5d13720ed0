//! Cuts an answer at its first stop string, and lets no part of one leak.

use std::collections::VecDeque;

use crate::json::{Escaped, Text};

/// Matches on escaped text as it streams, in linear time and without allocating for a token.
///
/// The stop string that is completed first wins, and of those the longest, so the result does not
/// depend on how the text was split.
#[derive(Clone, Default)]
pub struct Stop {
    matchers: Vec<Matcher>,
    /// Escaped text that may be the start of a stop string.
    held: Vec<u8>,
    /// The escaped length of each held character.
    widths: VecDeque<u8>,
    matched: bool,
}

impl Stop {
    pub fn new(stops: &[Text]) -> Self {
        let stops = stops.iter().filter(|stop| !stop.is_empty());
        Self {
            matchers: stops.map(|stop| Matcher::new(&stop.decode())).collect(),
            ..Self::default()
        }
    }

    /// Emits the text that is known to precede any stop string. After a match, nothing more is.
    pub fn push(&mut self, text: Escaped<'_>, emit: &mut impl FnMut(Escaped<'_>)) -> bool {
        if self.matched || text.is_empty() {
            return self.matched;
        }
        if self.matchers.is_empty() {
            emit(text);
            return false;
        }
        let mut rest = str::from_utf8(text.as_bytes()).unwrap_or_default();
        let mut suspect = 0;
        while let Some((character, width)) = first_character(rest).filter(|_| !self.matched) {
            let (escaped, tail) = rest.split_at(width);
            rest = tail;
            self.held.extend_from_slice(escaped.as_bytes());
            self.widths.push_back(width as u8);
            self.matchers
                .iter_mut()
                .for_each(|it| it.advance(character));
            self.matched = self.matchers.iter().any(Matcher::is_complete);
            let deciding = self
                .matchers
                .iter()
                .filter(|it| it.is_complete() == self.matched);
            suspect = deciding.map(|matcher| matcher.depth).max().unwrap_or(0);
        }
        let cleared = self.widths.len().saturating_sub(suspect);
        let cleared: usize = self.widths.drain(..cleared).map(usize::from).sum();
        if cleared > 0 {
            emit(Escaped::trusted(&self.held[..cleared]));
            self.held.drain(..cleared);
        }
        self.matched
    }

    /// Whether some text is waiting to be told from a stop string.
    pub fn is_holding(&self) -> bool {
        !self.held.is_empty()
    }

    /// The answer has ended, so what was held is no stop string.
    pub fn flush(&mut self, emit: &mut impl FnMut(Escaped<'_>)) {
        if self.matched {
            return;
        }
        if !self.held.is_empty() {
            emit(Escaped::trusted(&self.held));
        }
        self.held.clear();
        self.widths.clear();
        self.matchers.iter_mut().for_each(|it| it.depth = 0);
    }
}

/// Knuth-Morris-Pratt over the characters of one stop string.
#[derive(Clone)]
struct Matcher {
    pattern: Vec<char>,
    /// For each matched length less one, the length that still matches after a mismatch.
    fallback: Vec<usize>,
    depth: usize,
}

impl Matcher {
    fn new(stop: &str) -> Self {
        let mut matcher = Self {
            pattern: stop.chars().collect(),
            fallback: vec![0],
            depth: 0,
        };
        for character in stop.chars().skip(1) {
            matcher.advance(character);
            matcher.fallback.push(matcher.depth);
        }
        matcher.depth = 0;
        matcher
    }

    fn advance(&mut self, character: char) {
        while self.pattern.get(self.depth) != Some(&character) {
            if self.depth == 0 {
                return;
            }
            self.depth = self.fallback[self.depth - 1];
        }
        self.depth += 1;
    }

    fn is_complete(&self) -> bool {
        self.depth == self.pattern.len()
    }
}

/// The first character of escaped text, and how many bytes spell it.
fn first_character(escaped: &str) -> Option<(char, usize)> {
    let mut characters = escaped.chars();
    let first = characters.next()?;
    if first != '\\' {
        return Some((first, first.len_utf8()));
    }
    let character = match characters.next()? {
        'b' => '\u{8}',
        'f' => '\u{c}',
        'n' => '\n',
        'r' => '\r',
        't' => '\t',
        'u' => {
            let unit = |at: usize| u16::from_str_radix(escaped.get(at..at + 4)?, 16).ok();
            let character = char::decode_utf16([2, 8].into_iter().map_while(unit))
                .next()?
                .ok()?;
            return Some((character, 6 * character.len_utf16()));
        }
        itself => itself,
    };
    Some((character, 1 + character.len_utf8()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(stops: &[&str], escaped_pieces: &[&str]) -> (String, bool) {
        let stops: Vec<_> = stops.iter().map(|stop| Text::encode(stop)).collect();
        let (mut stop, mut out, mut matched) = (Stop::new(&stops), String::new(), false);
        let mut emit = |text: Escaped<'_>| out.push_str(&text.decode());
        for piece in escaped_pieces {
            matched = stop.push(Escaped::check(piece.as_bytes()).unwrap(), &mut emit);
        }
        stop.flush(&mut emit);
        (out, matched)
    }

    #[test]
    fn no_part_of_a_stop_string_leaks() {
        assert_eq!(run(&["END"], &["a EN", "D b", "c"]), ("a ".into(), true));
    }

    #[test]
    fn a_false_start_loses_nothing() {
        assert_eq!(
            run(&["END"], &["a EN", "TRY E"]),
            ("a ENTRY E".into(), false)
        );
    }

    #[test]
    fn escapes_match_by_what_they_mean() {
        assert_eq!(
            run(&["\n"], &[r"a\\n", r"b\u000Ac"]),
            (r"a\nb".into(), true)
        );
        assert_eq!(
            run(&["</🦀"], &[r"é\u003c\/", r"\ud83e\udd80"]),
            ("é".into(), true)
        );
    }

    #[test]
    fn any_split_agrees_with_a_plain_search() {
        let mut rng = fastrand::Rng::with_seed(1);
        let word = |rng: &mut fastrand::Rng, lengths| -> String {
            let letters = ['a', 'b', '\n', 'é', '\\'];
            (0..rng.usize(lengths))
                .map(|_| letters[rng.usize(..5)])
                .collect()
        };
        for _ in 0..3000 {
            let stops = [word(&mut rng, 1..5), word(&mut rng, 2..6)];
            let pieces: Vec<_> = (0..8).map(|_| word(&mut rng, 0..5)).collect();
            let whole = pieces.concat();
            let ends = stops.iter().filter_map(|stop| {
                let start = whole.find(stop.as_str())?;
                Some((start + stop.len(), start))
            });
            let cut = ends.min().map(|(_, start)| start);
            let expected = (
                whole[..cut.unwrap_or(whole.len())].to_owned(),
                cut.is_some(),
            );

            let texts: Vec<_> = pieces.iter().map(|piece| Text::encode(piece)).collect();
            let escaped = texts
                .iter()
                .map(|it| str::from_utf8(it.as_bytes()).unwrap());
            assert_eq!(
                run(&[&stops[0], &stops[1]], &escaped.collect::<Vec<_>>()),
                expected
            );
        }
    }
}
