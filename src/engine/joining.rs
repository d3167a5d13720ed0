//! Has an engine join several tokens in each chunk of a reply that nobody is watching.

use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use super::dialect::Dialect;
use crate::canonical::Request;

pub(super) const FIELD: &str = "stream_interval";
/// How long a chunk should take to write, at the route's usual speed.
const CHUNK_SECONDS: f32 = 0.5;
/// Fewer tokens to a chunk would save too little, and could not be told from single ones.
const CHUNK_TOKENS_MIN: u32 = 4;
const CHUNK_TOKENS_MAX: u32 = 128;
/// A reply that goes wrong adds this much doubt, and one that goes well takes 1 away.
const DOUBT_PER_MISS: u8 = 4;
const DOUBT_MAX: u8 = 4 * DOUBT_PER_MISS;

/// How a choice's output was divided.
#[derive(Clone, Copy)]
pub(super) struct ChunkSizes {
    pub chunks: u32,
    pub tokens: u32,
    pub first_chunk_tokens: u32,
}

/// Whether joining works on a route. All clones share what they have seen.
#[derive(Clone, Debug, Default)]
pub struct JoiningEvidence(Arc<AtomicU8>);

impl JoiningEvidence {
    pub(super) fn tokens_per_chunk(
        &self,
        dialect: &Dialect,
        request: &Request,
        token_seconds: f32,
    ) -> Option<u32> {
        let is_able = dialect.joins_tokens
            && !dialect.extra_body.fields.contains_key(FIELD)
            && self.0.load(Relaxed) < DOUBT_MAX;
        // An engine's tool parser may lose part of a long chunk.
        let is_plain = !request.offers_tools()
            && request.choices == 1
            && request.logprobs.is_none()
            && request.extensions.is_none();
        let tokens = ((CHUNK_SECONDS / token_seconds) as u32).min(CHUNK_TOKENS_MAX);
        (is_able && is_plain && tokens >= CHUNK_TOKENS_MIN).then_some(tokens)
    }

    /// An older engine ignores the field. A first token with no text, such as a tag that the
    /// engine hides, makes the route seem to start a whole chunk late.
    pub(super) fn note(&self, reply: ChunkSizes) {
        if reply.tokens < CHUNK_TOKENS_MIN {
            return;
        }
        let is_miss = reply.chunks > 1 + reply.tokens / 2 || reply.first_chunk_tokens > 2;
        let next = |doubt: u8| match is_miss {
            true => doubt.checked_add(DOUBT_PER_MISS),
            false => doubt.checked_sub(1),
        };
        // At either end of the range there is nothing to change.
        let _ = self.0.fetch_update(Relaxed, Relaxed, next);
    }
}

/// Evidence is no setting, so it does not make two routes differ.
impl PartialEq for JoiningEvidence {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::{self, Api};
    use crate::engine::Engine;

    #[test]
    fn a_route_is_asked_until_many_of_its_replies_go_wrong() {
        let reply = |chunks, first_chunk_tokens| ChunkSizes {
            chunks,
            tokens: 101,
            first_chunk_tokens,
        };
        let (joined, ignored, late) = (reply(3, 1), reply(101, 1), reply(2, 51));
        let body = r#"{"model":"m","messages":[{"role":"user","content":"Hi"}]}"#;
        let (request, _) = api::decode(Api::Chat, body.into()).unwrap();
        for (replies, expected) in [
            (vec![joined; 20], Some(50)),
            ([&[late][..], &[joined; 9]].concat().repeat(20), Some(50)),
            (vec![ignored; 4], None),
            (vec![late; 4], None),
        ] {
            let (evidence, dialect) = (JoiningEvidence::default(), Engine::Vllm.dialect());
            replies.into_iter().for_each(|it| evidence.note(it));
            let asked = evidence.tokens_per_chunk(&dialect, &request, 0.00999);
            assert_eq!(asked, expected);
        }
    }
}
