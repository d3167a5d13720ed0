//! Whether a route's answers agree with a standard's, and what must still be asked to tell.

use super::distance::{Comparison, DistanceTotals, Method};
use super::question::QuestionKind;
use super::sample::Sample;

/// A higher limit decides nothing, since even a different model may stay under it.
const LIMIT_USEFUL_MAX: f64 = 0.6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Relation {
    Agrees,
    Differs,
    /// The distance is over the limit, but not clearly.
    Unclear,
    NoOutput,
    /// There are no logprobs, and one side cannot be made to choose its likeliest token.
    Sampled,
    /// The standard differs too much from itself.
    Noisy,
}

impl Relation {
    pub fn is_comparable(self) -> bool {
        matches!(self, Self::Agrees | Self::Differs | Self::Unclear)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Measurement {
    pub relation: Relation,
    pub comparison: Comparison,
    /// The questions that the comparison covers. `None` means all of them.
    pub kind: Option<QuestionKind>,
}

/// What decides how much two sides may differ.
#[derive(Clone, Copy)]
pub struct Tolerance {
    /// How much the standard differs from itself.
    pub noise: DistanceTotals,
    pub can_be_greedy: bool,
    pub may_penalize: bool,
    /// The standard is the route's own past.
    pub is_own_past: bool,
}

/// The distances between a route and one standard, for each kind of question.
#[derive(Clone, Default)]
pub struct Distances([DistanceTotals; QuestionKind::ALL.len()]);

impl Distances {
    pub fn add(&mut self, kind: QuestionKind, standard: &Sample, own: &Sample, stock_bytes: usize) {
        // An opening counts the first time that these two sides are compared on it.
        let stock_bytes = if self.total().is_empty() {
            0
        } else {
            stock_bytes
        };
        self.0[kind as usize].add(match kind {
            QuestionKind::Story => DistanceTotals::between_endings(standard, own),
            _ => DistanceTotals::between(standard, own, stock_bytes),
        });
    }

    /// The distances of all answers that are compared token by token.
    pub fn total(&self) -> DistanceTotals {
        let mut total = DistanceTotals::default();
        for kind in QuestionKind::ALL {
            if kind != QuestionKind::Story {
                total.add(self.0[kind as usize]);
            }
        }
        total
    }

    pub fn measure(&self, tolerance: &Tolerance) -> Measurement {
        let overall = measure(&self.total(), None, tolerance);
        let parts = [overall].into_iter().chain(self.by_kind(tolerance));
        let mut differing = parts.filter(|it| it.relation == Relation::Differs);
        differing.next().unwrap_or(overall)
    }

    /// Whether another question of this kind would help to tell.
    pub fn wants(&self, kind: QuestionKind, tolerance: &Tolerance) -> bool {
        let overall = self.measure(tolerance);
        if !matches!(overall.relation, Relation::Agrees | Relation::Unclear) {
            return false;
        }
        match kind {
            QuestionKind::Short => !overall.comparison.is_well_under(),
            _ => self.by_kind(tolerance)[kind as usize].relation == Relation::Unclear,
        }
    }

    fn by_kind(&self, tolerance: &Tolerance) -> [Measurement; QuestionKind::ALL.len()] {
        QuestionKind::ALL.map(|kind| measure(&self.0[kind as usize], Some(kind), tolerance))
    }
}

fn measure(
    totals: &DistanceTotals,
    kind: Option<QuestionKind>,
    tolerance: &Tolerance,
) -> Measurement {
    let comparison = Comparison::new(totals, &tolerance.noise, tolerance.may_penalize);
    let is_over = comparison.distance > comparison.limit;
    // A past has one story, as a rule. That suffices, since the route must differ from its peers too.
    let has_no_more_to_ask = tolerance.is_own_past && kind == Some(QuestionKind::Story);
    let relation = if comparison.tokens_compared == 0 {
        Relation::NoOutput
    } else if comparison.method == Method::Greedy && !tolerance.can_be_greedy {
        Relation::Sampled
    } else if comparison.limit > LIMIT_USEFUL_MAX {
        Relation::Noisy
    } else if comparison.is_surely_over() || is_over && has_no_more_to_ask {
        Relation::Differs
    } else if is_over {
        Relation::Unclear
    } else {
        Relation::Agrees
    };
    Measurement {
        relation,
        comparison,
        kind,
    }
}
