//! A route's latest sample beside its model's fingerprint, and the verdict that follows.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::sample::{RouteSample, SampleError};
use crate::canonical::{Fault, ModelKind};
use crate::config::{RouteConfig, VerdictOverride};
use crate::engine::retrieval::{Canary, CanaryState, RetrievalTarget};
use crate::fleet::verdict::{Verdict, VerificationReport};
use crate::verify::{Comparison, Fingerprint, FingerprintMatch, Method};

/// A route that does not match is tried again after a second, and then half as often each time.
const BACK_OFF_DOUBLINGS_MAX: u32 = 7;

#[derive(Clone, Default)]
pub struct FingerprintState {
    fingerprint: Option<Arc<Fingerprint>>,
    sample: Option<Arc<RouteSample>>,
    /// Why the latest try gave no sample.
    error: Option<SampleError>,
    /// It is `None` if the route has not been tried since its engine or its fingerprint changed.
    tried_at: Option<(Instant, Timestamp)>,
    /// The tries since the route last matched.
    misses: u32,
    rounds: u64,
    tokens: u64,
    /// Something has changed that requests have yet to see.
    is_unpublished: bool,
    /// Why the route got no traffic when it was last published.
    published_exclusion: Option<String>,
}

impl FingerprintState {
    pub fn fingerprint(&self) -> Option<&Arc<Fingerprint>> {
        self.fingerprint.as_ref()
    }

    pub fn sample(&self) -> Option<&Arc<RouteSample>> {
        self.sample.as_ref()
    }

    pub fn canary(&self) -> Option<&Arc<Canary>> {
        self.sample.as_ref()?.canary.as_ref()
    }

    /// Has the next batches carry the canary, until one of them shows the right vector for it.
    pub fn make_canary_due(&self) {
        if let Some(canary) = self.canary() {
            canary.make_due();
        }
    }

    pub fn tried_at(&self) -> Option<Instant> {
        Some(self.tried_at?.0)
    }

    pub fn request_sample(&mut self) {
        self.tried_at = None;
    }

    /// The engine may come back with other weights, which only a canary would show in time.
    pub fn note_absence(&mut self) {
        if self.sample.take_if(|it| it.canary.is_none()).is_some() {
            self.error = Some(SampleError::Unanswered(Fault::Unreachable));
            self.is_unpublished = true;
        }
    }

    /// A route that matches is tried again after `interval`.
    pub fn is_due(&self, now: Instant, target: &RetrievalTarget, interval: Duration) -> bool {
        let back_off = Duration::from_secs(1 << self.misses.min(BACK_OFF_DOUBLINGS_MAX));
        let is_outdated = |length| target.dialect.may_truncate && length != target.context_length;
        let pause = match self.sample().and_then(|it| it.cut_tested_for) {
            Some(length) if is_outdated(length) && self.misses == 0 => Duration::ZERO,
            Some(_) if self.is_sound() => interval,
            _ => back_off.min(interval),
        };
        (self.tried_at()).is_none_or(|at| now.duration_since(at) >= pause)
    }

    pub fn set_fingerprint(&mut self, fingerprint: Option<Arc<Fingerprint>>) {
        if self.fingerprint == fingerprint {
            return;
        }
        if self.fingerprint.is_some() {
            self.request_sample();
        }
        (self.fingerprint, self.is_unpublished) = (fingerprint, true);
    }

    /// A route that does not answer keeps its sample, since its health is judged elsewhere.
    pub fn record(&mut self, result: Result<RouteSample, SampleError>) {
        self.tried_at = Some((Instant::now(), Timestamp::now()));
        self.is_unpublished = true;
        self.error = result.as_ref().err().cloned();
        match result {
            Ok(sample) => {
                self.rounds += 1;
                self.tokens += u64::from(sample.tokens);
                self.sample = Some(Arc::new(sample));
            }
            Err(SampleError::Unusable(_)) => self.sample = None,
            Err(SampleError::Unanswered(_)) => {}
        }
        let is_tested = self.sample().is_some_and(|it| it.cut_tested_for.is_some());
        self.misses = match self.is_sound() && is_tested {
            true => 0,
            false => self.misses.saturating_add(1),
        };
    }

    /// If anything has changed since the last call, gives why the route was excluded then.
    pub fn take_unpublished(&mut self, route: &RouteConfig) -> Option<Option<String>> {
        std::mem::take(&mut self.is_unpublished).then(|| {
            let exclusion = self.exclusion(route);
            std::mem::replace(&mut self.published_exclusion, exclusion)
        })
    }

    /// Why the route gets no traffic.
    pub fn exclusion(&self, route: &RouteConfig) -> Option<String> {
        let (verdict, reason) = self.verdict(route);
        matches!(verdict, Verdict::Fail | Verdict::Unverified).then_some(reason)
    }

    /// Fills in the report of a route on which no round of chat verification runs.
    pub fn report(
        &self,
        kind: ModelKind,
        route: &RouteConfig,
        blank: VerificationReport,
    ) -> VerificationReport {
        let (verdict, reason) = self.verdict(route);
        let distance = self.compare().and_then(|it| it.distance);
        VerificationReport {
            verdict,
            reason,
            comparison: distance.map(|(distance, limit)| Comparison {
                method: Method::Fingerprint,
                distance,
                noise: 0.0,
                limit,
                prompts: Fingerprint::texts(kind).inputs.len() as u32,
                tokens_compared: self.sample.as_ref().map_or(0, |it| it.tokens),
            }),
            tokens: self.sample.as_ref().map(|it| it.tokens),
            checked_at: self.tried_at.map(|(_, at)| at),
            obstacle: self.error.as_ref().map(SampleError::to_string),
            rounds_total: self.rounds,
            tokens_total: self.tokens,
            ..blank
        }
    }

    fn verdict(&self, route: &RouteConfig) -> (Verdict, String) {
        let mismatch = self.compare().map(|it| it.mismatch);
        let (verdict, reason) = match (route.verdict, self.sample(), &self.error) {
            (Some(VerdictOverride::Fail), ..) => {
                (Verdict::Fail, "its `verdict` in the config is \"fail\"")
            }
            (_, None, Some(error @ SampleError::Unusable(_))) => {
                return (Verdict::Fail, error.to_string());
            }
            (_, None, Some(error)) => {
                return (
                    Verdict::Unverified,
                    format!("it cannot be verified: {error}"),
                );
            }
            (_, None, None) => (Verdict::Unverified, "it has not been verified yet"),
            (overridden, Some(_), _) => match mismatch {
                None => (Verdict::Unverified, "the model has no fingerprint yet"),
                Some(Some(mismatch)) if overridden.is_none() => return (Verdict::Fail, mismatch),
                Some(Some(_)) => (Verdict::Pass, "its `verdict` in the config is \"pass\""),
                Some(None) if route.reference => (Verdict::Reference, ""),
                Some(None) => (Verdict::Pass, "it matches the fingerprint"),
            },
        };
        (verdict, reason.into())
    }

    fn compare(&self) -> Option<FingerprintMatch> {
        Some((self.fingerprint.as_ref()?).compare(&self.sample.as_ref()?.answers))
    }

    /// Whether nothing speaks against the route.
    fn is_sound(&self) -> bool {
        let canary = self.canary().map(|it| it.state.load());
        self.error.is_none()
            && canary != Some(CanaryState::Mismatched)
            && self.compare().is_none_or(|it| it.mismatch.is_none())
    }
}
