//! Outcomes that may be the request's doing or the route's: a refusal, and a reply that is empty
//! or cut short.
//!
//! Such an outcome is the request's if a second route agrees. With no second route, it is the
//! request's if its own route then serves a trial. It is the route's if another route does better.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::canonical::{Abilities, Fault};
use crate::catalog::{Placement, Route};
use crate::routing::{Routable, RouteId, TrialResult};

/// A trial that takes longer than this counts as failed.
const TRIAL_WAIT_MAX: Duration = Duration::from_secs(30);
/// A route that fails everything fails its trial at once, so a witness's is awaited only this long.
const WITNESS_WAIT_MAX: Duration = Duration::from_secs(2);
/// A stalled attempt has this long to do better, before an empty reply is believed on a trial alone.
const STALLED_ATTEMPT_WAIT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Doubts(Vec<Doubt>);

struct Doubt {
    route: Arc<Route>,
    fault: Fault,
    at: Instant,
    /// The evidence says that the outcome is the request's.
    is_upheld: bool,
}

/// What the live attempts may yet show.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Prospect {
    /// No attempt is live.
    None,
    /// They have stalled in mid-answer, or their routes are failing.
    Poor,
    /// One is merely late, and will give the second opinion.
    Good,
}

/// What the trials of the doubted routes have shown.
pub(super) enum Inquiry {
    NothingToDecide,
    Pending,
    /// A doubt has been upheld or dismissed.
    Decided,
}

impl Doubts {
    pub fn add(&mut self, now: Instant, route: Arc<Route>, fault: Fault) {
        let is_upheld = matches!(fault, Fault::Rejected(cause) if cause.is_the_requests());
        self.0.push(Doubt {
            route,
            fault,
            at: now,
            is_upheld,
        });
    }

    /// Whether a poor reply of this route's agrees with an earlier one that can be believed.
    pub fn confirm_reply(&self, route: RouteId, placement: &Placement) -> bool {
        let mut replies = self.0.iter().filter(|it| !it.is_refusal());
        replies.any(|it| it.is_upheld || it.route.id() != route && it.is_credible(placement))
    }

    /// Upholds the latest refusal if it agrees with an earlier one that can be believed.
    pub fn confirm_refusal(&mut self, now: Instant, placement: &Placement) {
        let mut refusals = self.0.iter_mut().rev().filter(|it| it.is_refusal());
        if let Some(latest) = refusals.next() {
            latest.is_upheld |=
                refusals.any(|it| it.is_credible(placement) && !it.awaits_trial(now, placement));
        }
    }

    /// Whether no further attempt may start until a trial has shown that a witness can be believed.
    /// A second refusal can wait for that. A second reply cannot, since it is judged when it ends.
    pub fn await_witness(&self, now: Instant, placement: &Placement) -> bool {
        let credible = || self.0.iter().filter(|it| it.is_credible(placement));
        let refusals = credible().filter(|it| it.is_refusal()).count();
        credible().any(|it| it.awaits_trial(now, placement) && (refusals > 1 || !it.is_refusal()))
    }

    /// The refusal that the client is to get.
    pub fn upheld_refusal(&self) -> Option<Fault> {
        let upheld = self.0.iter().rfind(|it| it.is_upheld && it.is_refusal());
        upheld.map(|it| it.fault)
    }

    /// The routes whose outcome still needs a second opinion.
    pub fn open_routes(&self) -> impl Iterator<Item = RouteId> {
        let open = self.0.iter().filter(|it| !it.is_upheld);
        open.map(|it| it.route.id())
    }

    /// Decides by trials, since no other route can be asked. A route that fails goes to `bar`.
    pub fn inquire(
        &mut self,
        now: Instant,
        prospect: Prospect,
        placement: &Placement,
        mut bar: impl FnMut(RouteId),
    ) -> Inquiry {
        let is_open = |it: &Doubt| match prospect {
            _ if it.is_upheld => false,
            Prospect::None => true,
            Prospect::Poor => !it.is_refusal() && now >= it.at + STALLED_ATTEMPT_WAIT,
            Prospect::Good => false,
        };
        let Some(place) = self.0.iter().position(is_open) else {
            return Inquiry::NothingToDecide;
        };
        let doubt = &mut self.0[place];
        match placement.trial_result(&doubt.route, doubt.at) {
            TrialResult::Pending if now < doubt.at + TRIAL_WAIT_MAX => return Inquiry::Pending,
            TrialResult::Passed | TrialResult::Unavailable => doubt.is_upheld = true,
            TrialResult::Pending | TrialResult::Failed => {
                bar(doubt.route.id());
                placement.blame(&doubt.route, doubt.fault);
                self.0.remove(place);
            }
        }
        Inquiry::Decided
    }

    /// Another route has accepted the request. The routes that refused it go to `bar`.
    pub fn refute_refusals(&mut self, placement: &Placement, mut bar: impl FnMut(RouteId)) {
        for doubt in self.0.extract_if(.., |it| it.is_refusal()) {
            bar(doubt.route.id());
            if !doubt.is_upheld {
                placement.blame(&doubt.route, doubt.fault);
            }
        }
    }

    /// Another attempt has had more to say.
    pub fn refute_replies(&mut self, placement: &Placement) {
        for doubt in self.0.extract_if(.., |it| !it.is_refusal()) {
            placement.blame(&doubt.route, doubt.fault);
        }
    }

    /// A poor reply stands, so nobody is to blame for those before it.
    pub fn excuse_replies(&mut self) {
        self.0.retain(Doubt::is_refusal);
    }
}

impl Doubt {
    fn is_refusal(&self) -> bool {
        self.fault.is_refusal()
    }

    fn is_credible(&self, placement: &Placement) -> bool {
        placement.trial_result(&self.route, self.at) != TrialResult::Failed
    }

    /// The trial is worth waiting for only if a third route could then be asked.
    fn awaits_trial(&self, now: Instant, placement: &Placement) -> bool {
        now < self.at + WITNESS_WAIT_MAX
            && placement.trial_result(&self.route, self.at) == TrialResult::Pending
            && placement.witnesses_beside(self.route.id(), Abilities::empty()) > 1
    }
}
