//! How much a tokenizer's normalizer can lengthen a text, and so add to its tokens.

use serde::Deserialize;
use serde_json::Value;

/// The most bytes that one byte outside ASCII can become.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Growth(usize);

impl Growth {
    /// `vocabulary` is the text of a `tokenizer.json`.
    pub fn of(vocabulary: &str) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct File {
            #[serde(default)]
            normalizer: Value,
        }
        let file: File = serde_json::from_str(vocabulary)?;
        Ok(Self(factor(&file.normalizer)))
    }

    /// The most bytes that normalizing adds to these escaped texts.
    pub fn added_bytes<'a>(self, texts: impl Iterator<Item = &'a [u8]>) -> usize {
        match self.0 {
            1 => 0,
            factor => (factor - 1) * texts.map(changeable_bytes).sum::<usize>(),
        }
    }
}

/// The factors of the normal forms are Unicode's worst cases in UTF-8.
fn factor(normalizer: &Value) -> usize {
    match normalizer["type"].as_str() {
        None | Some("Prepend" | "Replace" | "Strip" | "StripAccents") => 1,
        Some("Lowercase") => 2,
        Some("NFC" | "NFD") => 3,
        Some("Sequence") => {
            let steps = normalizer["normalizers"].as_array().into_iter().flatten();
            steps.map(factor).product()
        }
        Some(_) => 11,
    }
}

/// The bytes of the characters that normalizing might change. Each `\u` escape counts as three.
fn changeable_bytes(escaped: &[u8]) -> usize {
    let width = |&byte: &u8| match byte {
        // These begin the unified ideographs, which are the same in every normal form.
        ..0xc0 | 0xe4..=0xe9 => 0,
        0xc0..0xe0 => 2,
        0xe0..0xf0 => 3,
        0xf0.. => 4,
    };
    let plain = match escaped.is_ascii() {
        true => 0,
        false => escaped.iter().map(width).sum(),
    };
    plain + 3 * memchr::memmem::find_iter(escaped, br"\u").count()
}
