//! Writes a batch for an engine. Long texts go to the socket from where they are in the client's body.

use super::target::RetrievalTarget;
use crate::canonical::Batch;
use crate::json::{ObjectWriter, Splice, Text};

/// Room for all but the texts.
const ENVELOPE_BYTES: usize = 256;

/// `extra` is one more input, after those of the batch.
pub fn write_batch(target: &RetrievalTarget, batch: Batch<'_>, extra: Option<&Text>) -> Splice {
    let (dialect, mut body) = (&target.dialect, Splice::default());
    let inputs = batch.inputs.iter().chain(extra);
    let copied = inputs.clone().map(|it| Splice::copied(it.len()) + 3);
    body.tail().reserve(ENVELOPE_BYTES + copied.sum::<usize>());
    ObjectWriter::write(&mut body, |request| {
        request.value("model", &target.model);
        if let Some(query) = batch.query {
            request.text("query", query);
        }
        request.array(dialect.inputs_field, |list| {
            inputs.for_each(|input| list.text(input));
        });
        for (name, json) in dialect.fixed {
            request.raw(name, json.as_bytes());
        }
    });
    body
}
