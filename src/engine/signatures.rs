//! Gemini's thought signatures, which must come back with the calls that they were given with.
//!
//! They stay in the gateway, since a client that saw one could tell which route had served it.

use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::canonical::ToolCall;
use crate::json::{LenientValue, ObjectWriter, Text};

/// What Google documents for a call that its model did not make.
static STAND_IN: Text = Text::from_static("skip_thought_signature_validator");
const SIGNATURE_BYTES_MAX: usize = 256 << 10;
/// Past this the oldest signatures of a route are forgotten.
const KEPT_BYTES_MAX: usize = 32 << 20;
/// What an entry takes beside its signature.
const ENTRY_BYTES: usize = 256;

/// One route's recent signatures, by the ids that we gave their calls. Clones share them.
#[derive(Clone, Default)]
pub struct CallSignatures(Arc<Mutex<Kept>>);

#[derive(Default)]
struct Kept {
    by_call: HashMap<Text, Text>,
    oldest_first: VecDeque<Text>,
    bytes: usize,
}

/// The signature of the turn that is being read. Only a turn's first call has one.
pub(super) struct TurnSignature {
    store: CallSignatures,
    signature: Option<Text>,
}

impl CallSignatures {
    pub(super) fn begin_turn(&self) -> Box<TurnSignature> {
        Box::new(TurnSignature {
            store: self.clone(),
            signature: None,
        })
    }

    /// Signs the first call of a replayed turn.
    pub(super) fn write(&self, entry: &mut ObjectWriter<'_>, call: &ToolCall) {
        let kept = self.lock().by_call.get(&call.id).cloned();
        entry.object("extra_content", |extra| {
            extra.object("google", |google| {
                google.text("thought_signature", kept.as_ref().unwrap_or(&STAND_IN));
            });
        });
    }

    fn keep(&self, call_id: Text, signature: Text) {
        let kept = &mut *self.lock();
        if kept.by_call.contains_key(&call_id) {
            return;
        }
        kept.bytes += signature.len() + ENTRY_BYTES;
        kept.by_call.insert(call_id.clone(), signature);
        kept.oldest_first.push_back(call_id);
        while kept.bytes > KEPT_BYTES_MAX
            && let Some(oldest) = kept.oldest_first.pop_front()
        {
            let forgotten = kept.by_call.remove(&oldest).unwrap_or_default();
            kept.bytes -= forgotten.len() + ENTRY_BYTES;
        }
    }

    fn lock(&self) -> MutexGuard<'_, Kept> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl TurnSignature {
    /// `call` is an element of a delta's `tool_calls`.
    pub fn read(&mut self, call: LenientValue<'_>) {
        let google = call.get("extra_content").get("google");
        let signature = google.get("thought_signature").inside();
        if self.signature.is_none() && (1..=SIGNATURE_BYTES_MAX).contains(&signature.len()) {
            self.signature = Text::from_parsed(signature.to_owned().into());
        }
    }

    pub fn keep_for(self, calls: &[ToolCall]) {
        if let (Some(signature), Some(first)) = (self.signature, calls.first()) {
            self.store.keep(first.id.clone(), signature);
        }
    }
}

/// What a route has been told is no part of how it is spoken to.
impl PartialEq for CallSignatures {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl fmt::Debug for CallSignatures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("CallSignatures")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_signatures_make_room_for_new_ones() {
        let store = CallSignatures::default();
        let signature = Text::encode(&"s".repeat(SIGNATURE_BYTES_MAX));
        let count = KEPT_BYTES_MAX / SIGNATURE_BYTES_MAX;
        for number in 1..=count {
            store.keep(Text::encode(&number.to_string()), signature.clone());
        }
        let is_kept = |id: &str| store.lock().by_call.contains_key(&Text::encode(id));
        assert_eq!(
            ["1", "2", &count.to_string()].map(is_kept),
            [false, true, true]
        );
    }
}
