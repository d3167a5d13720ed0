//! Looks for a route for a race's next attempt.

use std::task::Waker;
use std::time::Instant;

use super::doubts::Doubts;
use super::failures::{Failures, RouteMark};
use super::resume::{ResumeFrom, ResumeOptions};
use crate::canonical::{Capability, Purpose};
use crate::catalog::{Dispatch, Pick, Placement};
use crate::routing::{PickOptions, Reach, RouteId};

pub(super) struct RouteSearch<'a> {
    pub purpose: Purpose,
    pub options: ResumeOptions,
    /// The routes of the live attempts.
    pub live: Vec<RouteId>,
    pub may_race_on_own_routes: bool,
    /// The route that wrote the output so far.
    pub writer: Option<Capability>,
    pub failures: &'a Failures,
    pub doubts: &'a Doubts,
}

pub(super) enum SearchEnd {
    Found(Dispatch, ResumeFrom),
    RetryAt(Instant),
    Hopeless,
}

impl RouteSearch<'_> {
    /// A route that this request has not tried comes first if it has room, wherever it would have to
    /// resume from. Only then, and after a pause, is a route given another chance, or waited for.
    pub fn run(&self, now: Instant, placement: &mut Placement, waker: &Waker) -> SearchEnd {
        let failed = || self.failures.routes(RouteMark::Failed);
        let tried = failed().chain(self.failures.routes(RouteMark::Full));
        let tried: Vec<_> = tried.chain(self.live.iter().copied()).collect();
        let mut pick = |reach, avoided: &[RouteId]| {
            let mut points = self.options.points.iter();
            points.find_map(|&from| {
                let barred = self.barred(from, avoided);
                let options = self.pick_options(from, reach, &tried, &barred);
                match placement.pick(now, &options, waker) {
                    Pick::Go(dispatch) => Some(SearchEnd::Found(dispatch, from)),
                    Pick::Wait { until } => Some(SearchEnd::RetryAt(until)),
                    Pick::Overloaded | Pick::NoRoute => None,
                }
            })
        };
        let has_choice = !tried.is_empty() || self.options.points.len() > 1;
        if has_choice && let Some(end) = pick(Reach::Free, &tried) {
            return end;
        }

        let is_spent = self.live.is_empty() && self.failures.are_too_many_repeats();
        let pause_end = (self.failures.back_off_ends_at()).filter(|&at| now < at && !is_spent);
        let mut avoided = Vec::new();
        if is_spent || pause_end.is_some() {
            avoided.extend(failed());
        }
        if !self.may_race_on_own_routes {
            avoided.extend(&self.live);
        }
        // A failing route is no witness, and no better than a short pause.
        let reach = match pause_end.is_some() || self.doubts.open_routes().next().is_some() {
            true => Reach::Trusted,
            false => Reach::Any,
        };
        match (pick(reach, &avoided), pause_end) {
            (Some(SearchEnd::RetryAt(at)), Some(end)) => SearchEnd::RetryAt(at.min(end)),
            (Some(found), _) => found,
            (None, Some(end)) => SearchEnd::RetryAt(end),
            (None, None) => SearchEnd::Hopeless,
        }
    }

    fn barred(&self, from: ResumeFrom, avoided: &[RouteId]) -> Vec<RouteId> {
        let mut barred = avoided.to_vec();
        barred.extend(self.failures.routes(RouteMark::Barred));
        barred.extend(self.doubts.open_routes());
        if from != ResumeFrom::Fresh {
            barred.extend(self.failures.routes(RouteMark::RefusesResume));
        }
        barred
    }

    fn pick_options<'a>(
        &self,
        from: ResumeFrom,
        reach: Reach,
        failed: &'a [RouteId],
        barred: &'a [RouteId],
    ) -> PickOptions<'a> {
        let resent_tokens = self.options.resent_tokens(from);
        PickOptions {
            purpose: self.purpose,
            racing: !self.live.is_empty(),
            reach,
            needs: from.needs(),
            extra_tokens: self.failures.unseen_tokens.saturating_add(resent_tokens),
            writer: self.writer,
            failed,
            barred,
        }
    }
}
