//! Cuts a request's inputs into the parts that are sent to routes.

use std::ops::Range;

use crate::canonical::Batch;
use crate::catalog::RouteSet;
use crate::routing::Routable;

/// A larger part would take long to retry, and its reply would hold up the shard that reads it.
const PART_INPUTS_MAX: usize = 256;
const PART_BYTES_MAX: usize = 256 << 10;
/// Fewer inputs than this are not worth a request to another route.
const SPREAD_INPUTS_MIN: usize = 16;
/// A route works on one part while its next is on the way.
const PARTS_PER_ROUTE: usize = 2;
const RUNNING_PARTS_MAX: usize = 64;
/// An input has at most one token for each byte, and so many that the engine adds.
pub(super) const ADDED_TOKENS_MAX: usize = 128;

pub(super) struct PartPlan {
    part_inputs: usize,
    pub running_max: usize,
    /// A route would cut an input of this size unseen. Only its own count of tokens can show that.
    alone_from_bytes: usize,
    /// The inputs that are in no part yet. The last range goes first.
    waiting: Vec<Range<usize>>,
}

impl PartPlan {
    /// Parts are as large as the largest route takes. A smaller route takes what fits of one.
    pub fn new(routes: &RouteSet, inputs: usize) -> Self {
        let routes = routes.current();
        let serving = routes.iter().filter(|it| it.is_in_rotation()).count();
        let routes = routes
            .iter()
            .filter(|it| it.is_in_rotation() || (serving == 0 && !it.is_joining()));
        let targets = routes.map(|it| &it.retrieval);
        let room = targets.clone().map(|it| it.inputs_max()).max();
        let share = inputs.div_ceil(serving.max(1)).max(SPREAD_INPUTS_MIN);
        let cuts_at = targets.filter_map(|it| it.traits.cuts_at).min();
        Self {
            part_inputs: share.min(room.unwrap_or(1)).min(PART_INPUTS_MAX),
            running_max: (PARTS_PER_ROUTE * serving.max(1)).min(RUNNING_PARTS_MAX),
            alone_from_bytes: cuts_at.map_or(usize::MAX, bytes_that_may_reach),
            waiting: Vec::from_iter(Some(0..inputs)),
        }
    }

    pub fn next(&mut self, batch: Batch<'_>) -> Option<Range<usize>> {
        let Range { start, end } = self.waiting.pop()?;
        let mut bytes = 0;
        let sizes = batch.part(start..end).sizes().take(self.part_inputs);
        let fitting = sizes.take_while(|&size| {
            bytes += size;
            bytes <= PART_BYTES_MAX && size < self.alone_from_bytes
        });
        let cut = start + fitting.count().max(1);
        self.wait(cut..end);
        Some(start..cut)
    }

    /// Takes back a part that has an input which is too long. Engines do not say which, so the
    /// longest goes next, alone.
    pub fn isolate_longest(&mut self, batch: Batch<'_>, part: Range<usize>) {
        let sizes = part.clone().zip(batch.part(part.clone()).sizes());
        let longest = sizes.min_by_key(|&(_, size)| std::cmp::Reverse(size));
        let longest = longest.map_or(part.start, |(index, _)| index);
        self.wait(longest + 1..part.end);
        self.wait(part.start..longest);
        self.wait(longest..longest + 1);
    }

    pub fn wait(&mut self, inputs: Range<usize>) {
        if !inputs.is_empty() {
            self.waiting.push(inputs);
        }
    }
}

/// The size from which an input may have this many tokens.
pub(super) fn bytes_that_may_reach(tokens: u32) -> usize {
    (tokens as usize).saturating_sub(ADDED_TOKENS_MAX)
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::json::Text;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(100))]

        #[test]
        fn every_input_is_answered_once_in_a_part_within_the_limits(
            sizes in vec(prop_oneof![9 => 1..50usize, 1 => 90_000..300_000usize], 1..60),
            part_inputs in 1..20usize,
            alone_from_bytes in prop_oneof![Just(40), Just(usize::MAX)],
            refusals in vec(any::<bool>(), 0..10),
        ) {
            let inputs: Vec<_> = sizes.iter().map(|&it| Text::trusted(vec![b'a'; it].into())).collect();
            let batch = Batch { query: None, inputs: &inputs };
            let waiting = Vec::from_iter(Some(0..inputs.len()));
            let mut plan = PartPlan { part_inputs, running_max: 1, alone_from_bytes, waiting };
            let (mut refusals, mut answered) = (refusals.into_iter(), Vec::new());
            while let Some(part) = plan.next(batch) {
                let sizes = &sizes[part.clone()];
                prop_assert!((1..=part_inputs).contains(&sizes.len()));
                if sizes.len() > 1 {
                    prop_assert!(sizes.iter().sum::<usize>() <= PART_BYTES_MAX);
                    prop_assert!(sizes.iter().all(|&it| it < alone_from_bytes));
                }
                match sizes.len() > 1 && refusals.next() == Some(true) {
                    true => plan.isolate_longest(batch, part),
                    false => answered.extend(part),
                }
            }
            answered.sort_unstable();
            prop_assert_eq!(answered, Vec::from_iter(0..inputs.len()));
        }
    }
}
