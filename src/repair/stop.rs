//! Cuts an answer at its first stop string, and lets no part of one leak.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::json::{Escaped, Text};

/// A character takes up to this many bytes when it is escaped.
const ESCAPED_CHAR_BYTES_MAX: usize = 12;

/// Matches on escaped text as it streams, in linear time and without allocating for a token.
/// Clones share the tables, so each choice of a request adds little.
///
/// The stop string that is completed first wins, and of those the longest, so the result does not
/// depend on how the text was split.
#[derive(Clone, Default)]
pub struct Stop {
    patterns: Arc<[Pattern]>,
    /// For each pattern, how many of its characters the text so far ends with.
    depths: Vec<u32>,
    /// Escaped text that may be the start of a stop string.
    held: Vec<u8>,
    /// The escaped length of each held character.
    widths: VecDeque<u8>,
    matched: bool,
}

impl Stop {
    pub fn new(stops: &[Text]) -> Self {
        let stops = stops.iter().filter(|stop| !stop.is_empty());
        let patterns: Arc<[_]> = stops.map(Pattern::new).collect();
        Self {
            depths: vec![0; patterns.len()],
            patterns,
            held: Vec::new(),
            widths: VecDeque::new(),
            matched: false,
        }
    }

    /// The most memory that matching these stop strings takes, for so many choices.
    pub fn memory_bytes(stops: &[Text], choices: usize) -> usize {
        let lengths = stops.iter().map(Text::len);
        let tables = lengths.clone().sum::<usize>() * (size_of::<char>() + size_of::<u32>());
        let held = lengths.max().unwrap_or(0) * (ESCAPED_CHAR_BYTES_MAX + 1);
        tables + choices * (held + stops.len() * size_of::<u32>())
    }

    /// Emits the text that is known to precede any stop string. After a match, nothing more is.
    pub fn push(&mut self, text: Escaped<'_>, emit: &mut impl FnMut(Escaped<'_>)) -> bool {
        if self.matched || text.is_empty() {
            return self.matched;
        }
        if self.patterns.is_empty() {
            emit(text);
            return false;
        }
        // The first `cleared` bytes of the held text and this text together precede any match.
        let (mut cleared, mut read) = (0, 0);
        for (character, width) in text.chars() {
            read += width;
            self.widths.push_back(width as u8);
            let (mut longest, mut longest_complete) = (0, 0);
            for (pattern, depth) in self.patterns.iter().zip(&mut self.depths) {
                *depth = pattern.advance(*depth, character);
                longest = longest.max(*depth);
                if *depth as usize == pattern.characters.len() {
                    longest_complete = longest_complete.max(*depth);
                }
            }
            self.matched = longest_complete > 0;
            let kept = if self.matched {
                longest_complete
            } else {
                longest
            };
            let freed = self.widths.drain(..self.widths.len() - kept as usize);
            cleared += freed.map(usize::from).sum::<usize>();
            if self.matched {
                break;
            }
        }
        let of_held = cleared.min(self.held.len());
        let (passed, suspect) = text.as_bytes()[..read].split_at(cleared - of_held);
        for part in [&self.held[..of_held], passed] {
            if !part.is_empty() {
                emit(Escaped::trusted(part));
            }
        }
        self.held.drain(..of_held);
        self.held.extend_from_slice(suspect);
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
        self.depths.fill(0);
    }
}

/// The Knuth-Morris-Pratt table of one stop string.
struct Pattern {
    characters: Vec<char>,
    /// For each matched length less one, the length that still matches after a mismatch.
    fallback: Vec<u32>,
}

impl Pattern {
    fn new(stop: &Text) -> Self {
        let mut characters = Vec::with_capacity(stop.len());
        characters.extend(stop.escaped().chars().map(|(character, _)| character));
        let mut pattern = Self {
            fallback: vec![0; characters.len()],
            characters,
        };
        for at in 1..pattern.characters.len() {
            pattern.fallback[at] =
                pattern.advance(pattern.fallback[at - 1], pattern.characters[at]);
        }
        pattern
    }

    /// How many characters match after `character`, if `depth` did before it.
    fn advance(&self, mut depth: u32, character: char) -> u32 {
        while self.characters.get(depth as usize) != Some(&character) {
            match depth {
                0 => return 0,
                _ => depth = self.fallback[depth as usize - 1],
            }
        }
        depth + 1
    }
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
