//! The route that every gateway of a cluster prefers for a conversation, with no word between them.
//!
//! This is rendezvous hashing, so a route that joins or leaves moves only its own conversations.

use twox_hash::XxHash3_64;

use super::id::RouteId;
use super::index::PrefixMatch;
use super::prefix::Prefix;
use super::route::RouteCore;

#[derive(Clone, Copy)]
pub(super) struct Home {
    pub route: RouteId,
    /// The previous turn's tokens, if another gateway served it and so most likely sent it here.
    pub presumed_tokens: u32,
}

impl Home {
    /// A route with a cost is a home only if all are, since a hash is no reason to pay.
    pub fn among<'a>(
        routes: impl Iterator<Item = &'a RouteCore>,
        prefix: &Prefix,
        prompt_tokens: u32,
        matches: &[PrefixMatch],
    ) -> Option<Self> {
        let opening = prefix.opening?;
        let home = routes.filter(|it| !it.spec.overflow).max_by_key(|it| {
            let score = XxHash3_64::oneshot_with_seed(opening, it.spec.name.as_bytes());
            (it.spec.cost.is_none(), score)
        })?;
        let is_known = matches.iter().any(|it| it.bytes >= prefix.previous_bytes);
        Some(Self {
            route: home.counters.id,
            presumed_tokens: match is_known {
                true => 0,
                false => prefix.tokens_within(prefix.previous_bytes, prompt_tokens),
            },
        })
    }
}
