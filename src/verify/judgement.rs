//! Turns a round's measurements into an outcome for each route.

use super::distance::Comparison;
use super::finding::RoundOutcome::{self, Clean, Failed, Undecided};
use super::question::QuestionKind;
use super::relation::{Measurement, Relation};

/// A majority counts only if its members are this many times closer to each other than to the route.
const MAJORITY_CLOSENESS: f64 = 2.0;
const PAST: &str = "its earlier answers";

/// What a round measured of one route that answered all its probes.
pub struct Evidence<'a> {
    pub name: &'a str,
    pub is_voter: bool,
    pub past: Measurement,
    /// The route against each route of the round. `None` for itself, and for one that is no voter.
    pub peers: Vec<Option<Measurement>>,
}

pub struct Judgement {
    pub outcome: RoundOutcome,
    pub reason: String,
    pub comparison: Option<Comparison>,
    pub is_disputed: bool,
    pub past: PastUpdate,
}

/// What becomes of a route's earlier answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PastUpdate {
    Keep,
    /// This round's answers are added.
    Extend,
    /// This round's answers take their place.
    Replace,
    /// They are those of a wrong model, or too unsteady to compare with.
    Forget,
}

impl Judgement {
    pub fn without_comparison(outcome: RoundOutcome, reason: String) -> Self {
        Self {
            outcome,
            reason,
            comparison: None,
            is_disputed: false,
            past: PastUpdate::Keep,
        }
    }

    /// The outcome that follows from one measurement, against the standard with this name.
    pub fn against(standard: &str, measurement: &Measurement) -> Self {
        let (outcome, words) = match measurement.relation {
            Relation::Agrees => (Clean, format!("agrees with {standard}")),
            Relation::Differs => (Failed, format!("differs from {standard}")),
            Relation::Unclear => (Undecided, "too close to the limit to tell".into()),
            Relation::NoOutput => (Undecided, "there was no output to compare".into()),
            Relation::Sampled => (Undecided, "needs logprobs or `temperature`".into()),
            Relation::Noisy => (Undecided, format!("{standard} differs from itself")),
        };
        let questions = match measurement.kind {
            Some(QuestionKind::Long) => " on long prompts",
            Some(QuestionKind::Tools) => " on prompts with tools",
            Some(QuestionKind::Story) => " in where long answers end",
            Some(QuestionKind::Short) | None => "",
        };
        let comparison = measurement.comparison;
        let (method, distance, limit) = (
            comparison.method.as_str(),
            comparison.distance,
            comparison.limit,
        );
        let reason =
            format!("{words}{questions} ({method} distance {distance:.3}, limit {limit:.3})");
        Self {
            comparison: Some(comparison),
            ..Self::without_comparison(outcome, reason)
        }
    }

    fn noting(mut self, outcome: RoundOutcome, note: &str) -> Self {
        self.reason = format!("{}, {note}", self.reason);
        Self { outcome, ..self }
    }

    fn with_past(self, past: PastUpdate) -> Self {
        Self { past, ..self }
    }
}

/// Judges routes that have no reference. `is_everyone` says that no voter of the model is missing.
pub fn judge_peers(routes: &[Evidence<'_>], is_everyone: bool) -> Vec<Judgement> {
    let vote = Vote::new(routes, is_everyone);
    let failures = Vec::from_iter(routes.iter().map(|route| vote.failure(route)));
    let mut remaining = vote.voters.clone();
    remaining.retain(|&voter| failures[voter].is_none());
    let judged = routes.iter().zip(failures);
    let judged = judged.map(|(it, failure)| failure.unwrap_or_else(|| vote.acquit(it, &remaining)));
    judged.collect()
}

impl Evidence<'_> {
    fn has_changed(&self) -> bool {
        self.past.relation == Relation::Differs
    }

    fn relation(&self, other: usize) -> Option<Relation> {
        self.peers[other].map(|it| it.relation)
    }

    /// The first of `others` to which the route has this relation.
    fn find(&self, others: &[usize], relation: Relation) -> Option<(usize, Measurement)> {
        let mut measured = others.iter().filter_map(|&it| Some((it, self.peers[it]?)));
        measured.find(|(_, it)| it.relation == relation)
    }
}

struct Vote<'a> {
    routes: &'a [Evidence<'a>],
    /// The routes that others are judged by. One that has changed is among them only in an upgrade.
    voters: Vec<usize>,
    /// The voters that agree with their earlier answers.
    unchanged: Vec<usize>,
    is_upgrade: bool,
}

impl<'a> Vote<'a> {
    fn new(routes: &'a [Evidence<'a>], is_everyone: bool) -> Self {
        let mut voters = Vec::from_iter((0..routes.len()).filter(|&it| routes[it].is_voter));
        let with_past = |relation| {
            let voters = voters.iter().copied();
            Vec::from_iter(voters.filter(|&it| routes[it].past.relation == relation))
        };
        let [unchanged, unclear, changed] =
            [Relation::Agrees, Relation::Unclear, Relation::Differs].map(with_past);
        // A voter that is missing may be unchanged, so then one route's change is not enough.
        let is_shared = (routes.iter())
            .any(|it| it.has_changed() && it.find(&changed, Relation::Agrees).is_some());
        let is_upgrade = unchanged.is_empty() && unclear.is_empty() && (is_everyone || is_shared);
        voters.retain(|voter| is_upgrade || !changed.contains(voter));
        Self {
            routes,
            voters,
            unchanged,
            is_upgrade,
        }
    }

    fn failure(&self, route: &Evidence<'_>) -> Option<Judgement> {
        if route.has_changed()
            && let Some(&witness) = self.unchanged.first()
            && route.find(&self.unchanged, Relation::Agrees).is_none()
        {
            let note = format!("while `{}` has not changed", self.routes[witness].name);
            return Some(Judgement::against(PAST, &route.past).noting(Failed, &note));
        }
        let measurement = self.opposing_majority(route)?;
        let past = if route.has_changed() && !self.is_upgrade {
            PastUpdate::Keep
        } else {
            PastUpdate::Forget
        };
        Some(Judgement::against("most of the model's routes", &measurement).with_past(past))
    }

    /// The route against one member of a majority that agrees, and that the route differs from.
    fn opposing_majority(&self, route: &Evidence<'_>) -> Option<Measurement> {
        let voters_that = |holds: fn(Relation) -> bool| {
            let voters = self.voters.iter().copied();
            Vec::from_iter(voters.filter(|&it| route.relation(it).is_some_and(holds)))
        };
        let electorate = voters_that(Relation::is_comparable).len() + 1;
        let opponents = voters_that(|it| it == Relation::Differs);
        opponents.iter().find_map(|&centre| {
            let against = route.peers[centre]?;
            let members = opponents
                .iter()
                .filter_map(|&it| self.routes[it].peers[centre]);
            let close = members.filter(|it| {
                it.relation == Relation::Agrees
                    && it.comparison.distance * MAJORITY_CLOSENESS < against.comparison.distance
            });
            ((close.count() + 1) * 2 > electorate).then_some(against)
        })
    }

    /// The outcome for a route that has not failed. `remaining` are the voters that have not either.
    fn acquit(&self, route: &Evidence<'_>, remaining: &[usize]) -> Judgement {
        let against = |(peer, measurement): (usize, Measurement)| {
            Judgement::against(&format!("`{}`", self.routes[peer].name), &measurement)
        };
        let ally = route.find(remaining, Relation::Agrees);
        let past = match route.past.relation {
            Relation::Agrees => PastUpdate::Extend,
            // The next round measures its noise afresh.
            Relation::Noisy if route.is_voter => PastUpdate::Forget,
            _ if ally.is_some() => PastUpdate::Replace,
            Relation::Differs if self.is_upgrade && route.is_voter => PastUpdate::Replace,
            Relation::Differs => {
                let note = "but no other route shows whether that is an upgrade";
                return Judgement::against(PAST, &route.past).noting(Undecided, note);
            }
            _ if !route.is_voter => {
                let reason = "agrees with no route that serves".into();
                return Judgement::without_comparison(Undecided, reason);
            }
            Relation::Unclear => PastUpdate::Keep,
            Relation::NoOutput | Relation::Sampled | Relation::Noisy => PastUpdate::Replace,
        };
        let any_peer = remaining
            .iter()
            .find_map(|&it| Some((it, route.peers[it]?)));
        let judgement = if let Some(opponent) = route.find(remaining, Relation::Differs) {
            Judgement {
                is_disputed: true,
                ..against(opponent).noting(Clean, "and nothing shows which is right")
            }
        } else if route.has_changed() && self.is_upgrade {
            let note = "which counts as an upgrade, since no route is unchanged";
            Judgement::against(PAST, &route.past).noting(Clean, note)
        } else if let Some(ally) = ally {
            against(ally)
        } else if route.past.comparison.prompts > 0 {
            Judgement::against(PAST, &route.past)
        } else {
            let nothing = "there is nothing to compare it with yet".into();
            any_peer.map_or(Judgement::without_comparison(Undecided, nothing), against)
        };
        judgement.with_past(past)
    }
}
