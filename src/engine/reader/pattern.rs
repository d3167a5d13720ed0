//! Makes a pattern of a plain chunk that has been parsed.

use super::usage::{FIGURES, FigureValues};
use crate::engine::patterns::{ChunkPattern, PlainEntry};
use crate::json::{Gap, JsonPattern, LenientDocument, LenientValue};

/// A match gives the chunk's figures, and then the indexes of its choice and its call.
pub(super) type ChunkCounts = [Option<u32>; FIGURES + 2];

/// Where a plain entry has its values.
#[derive(Clone, Copy, Default)]
pub(super) struct EntryValues<'a> {
    pub index: LenientValue<'a>,
    pub call_index: LenientValue<'a>,
    pub text: LenientValue<'a>,
    /// The words that the reader has acted on, such as the finish reason.
    pub words: [LenientValue<'a>; 2],
}

/// Every other string is cut out too, since a field that we do not know may quote the prompt.
pub(super) fn pattern_of(
    document: &LenientDocument<'_>,
    figures: FigureValues<'_>,
    entry: Option<(PlainEntry, EntryValues<'_>)>,
) -> Option<ChunkPattern> {
    let (entry, values) = entry.unzip();
    let values = values.unwrap_or_default();
    let counts = || {
        figures
            .0
            .into_iter()
            .chain([values.index, values.call_index])
    };
    if !counts().all(|it| it.is_blank() || it.raw().parse::<u32>().is_ok()) {
        return None;
    }
    let words = [document.root().pick(["object", "model"]), values.words];
    let json = JsonPattern::of(document, |value| {
        Some(match counts().position(|it| it.is(value)) {
            Some(place) => Gap::Count(place as u8),
            None if values.text.is(value) => Gap::Text,
            None if words.as_flattened().iter().any(|it| it.is(value)) => return None,
            None if value.is_number() => Gap::Number,
            None => Gap::String,
        })
    })?;
    Some(ChunkPattern { json, entry })
}
