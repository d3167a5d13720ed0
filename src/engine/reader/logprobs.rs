//! Rewrites an engine's logprobs in the one shape, without the fields that would tell the engine.

use std::borrow::Cow;
use std::iter;

use crate::canonical::Fault;
use crate::json::{LenientValue, List, Quoted, put};

/// What OpenAI reports for a token too unlikely to measure.
const LOGPROB_MIN: f64 = -9999.0;
/// The entries of one event or plain answer. An entry can be far longer than what it was read from.
const ENTRIES_BYTES_MAX: usize = 32 << 20;

struct TokenEntry<'a> {
    token: Cow<'a, str>,
    logprob: f64,
    /// The engine's own list, which differs from the token's where that is part of a character.
    bytes: LenientValue<'a>,
}

/// The parts of a chunk's choice that its logprobs are read from.
pub(super) struct ChunkLogprobs<'a> {
    pub logprobs: LenientValue<'a>,
    pub top_logprobs: LenientValue<'a>,
    pub text: LenientValue<'a>,
}

impl ChunkLogprobs<'_> {
    /// Comma-separated entries with at most `top` alternatives each. The last is left out if its token
    /// `is_end`.
    pub fn canonical(&self, top: u32, is_end: impl Fn(&str) -> bool) -> Result<Vec<u8>, Fault> {
        let names = ["content", "tokens", "token_logprobs", "top_logprobs"];
        let [content, tokens, values, maps] = self.logprobs.pick(names);
        let listed = content.items().map(|entry| {
            let alternatives = entry.get("top_logprobs").items().map(TokenEntry::read);
            (TokenEntry::read(entry), most_likely(alternatives, top))
        });
        // The older shape has parallel arrays.
        let maps = maps.items().chain(iter::repeat(LenientValue::default()));
        let parallel = tokens.items().zip(values.items()).zip(maps);
        let parallel = parallel.take_while(|_| content.is_blank());
        // Together streams one number for the chunk's token, with the alternatives beside it.
        let is_single = self.logprobs.number().is_some() && !self.text.is_blank();
        let single = is_single.then_some(((self.text, self.logprobs), self.top_logprobs));
        let mapped = parallel.chain(single).map(|((token, logprob), map)| {
            let alternatives = map.entries();
            let alternatives = alternatives.map(|(token, it)| TokenEntry::new(token.into(), it));
            let entry = TokenEntry::new(token.lossy_string(), logprob);
            (entry, most_likely(alternatives, top))
        });

        let (mut entries, mut out) = (
            listed.chain(mapped).peekable(),
            Vec::with_capacity(content.raw().len()),
        );
        while let Some((entry, alternatives)) = entries.next() {
            if entries.peek().is_some() || !is_end(&entry.token) {
                write(&mut out, &entry, &alternatives)?;
            }
        }
        Ok(out)
    }
}

fn most_likely<'a>(all: impl Iterator<Item = TokenEntry<'a>>, top: u32) -> Vec<TokenEntry<'a>> {
    let mut best: Vec<TokenEntry> = Vec::with_capacity(top as usize + 1);
    for entry in all {
        let place = best.partition_point(|it| it.logprob.total_cmp(&entry.logprob).is_ge());
        best.insert(place, entry);
        best.truncate(top as usize);
    }
    best
}

fn write(out: &mut Vec<u8>, entry: &TokenEntry, alternatives: &[TokenEntry]) -> Result<(), Fault> {
    if !out.is_empty() {
        out.push(b',');
    }
    entry.open(out)?;
    put!(out, r#","top_logprobs":["#);
    for (position, alternative) in alternatives.iter().enumerate() {
        put!(out, if position == 0 { "" } else { "," });
        alternative.open(out)?;
        put!(out, "}");
    }
    put!(out, "]}");
    Ok(())
}

/// Whether valid JSON is a list of bytes, written just as we would write it.
fn is_plain_byte_list(json: &str) -> bool {
    let [b'[', items @ .., b']'] = json.as_bytes() else {
        return false;
    };
    let read = |number: u32, &byte: &u8| match byte {
        b',' => Some(0),
        b'0'..=b'9' => Some(10 * number + u32::from(byte - b'0')).filter(|&it| it <= 255),
        _ => None,
    };
    items.iter().try_fold(0, read).is_some()
}

impl<'a> TokenEntry<'a> {
    fn new(token: Cow<'a, str>, logprob: LenientValue<'_>) -> Self {
        Self {
            token,
            logprob: logprob
                .number()
                .map_or(LOGPROB_MIN, |it| it.max(LOGPROB_MIN)),
            bytes: LenientValue::default(),
        }
    }

    fn read(entry: LenientValue<'a>) -> Self {
        let [token, logprob, bytes] = entry.pick(["token", "logprob", "bytes"]);
        Self {
            bytes,
            ..Self::new(token.lossy_string(), logprob)
        }
    }

    /// Writes the entry without its closing brace.
    fn open(&self, out: &mut Vec<u8>) -> Result<(), Fault> {
        // A byte of the token is written once as text, and once as up to three digits and a comma.
        if out.len() + 5 * self.token.len() > ENTRIES_BYTES_MAX {
            return Err(Fault::Broken);
        }
        put!(out, r#"{"token":"#, Quoted(&self.token));
        put!(out, r#","logprob":"#, self.logprob, r#","bytes":"#);
        let own = self.bytes.items().map(|byte| byte.raw().parse::<u8>().ok());
        if is_plain_byte_list(self.bytes.raw()) {
            put!(out, self.bytes.raw());
        } else if self.bytes.is_array() && own.clone().all(|byte| byte.is_some()) {
            put!(out, List(own));
        } else {
            put!(out, List(self.token.bytes()));
        }
        Ok(())
    }
}
