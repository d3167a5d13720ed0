//! What a route's refusals for lack of capacity teach: a pause, and how many attempts it takes.
//!
//! A refusal may be due to one request, so it binds only that request's workspace. What two
//! workspaces have both been told binds everyone, but only a trial can give everyone a long pause.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use arc_swap::ArcSwap;

use super::time::{Micros, micros};

const PAUSE_MIN: Micros = 50_000;
const PAUSE_MAX: Duration = Duration::from_secs(600);
/// A pause longer than this is put to a trial, since it may be meant for some requests alone.
pub(super) const UNTRIED_PAUSE_MAX: Duration = Duration::from_secs(10);
/// An engine that names no pause, and runs nothing of ours, is asked again at doubling intervals.
const GUESSED_PAUSE_FIRST: Micros = 500_000;
const GUESSED_PAUSE_MAX: Micros = 4_000_000;
/// A limit rises after each such interval with no refusal, each time by twice as much.
const RISE_INTERVAL: Micros = 2_000_000;
/// A refusal of our only attempt says little of the limit, so that limit rises sooner.
const GUESSED_RISE_INTERVAL: Micros = 250_000;
/// After this many rises a limit is forgotten.
const RISES_MAX: u64 = 10;

#[derive(Default)]
pub(super) struct LearnedCapacity {
    /// Nothing binds from this time on, so the ordinary pick reads only this.
    ends: AtomicU64,
    restrictions: ArcSwap<Restrictions>,
}

/// Whom a question about capacity concerns.
#[derive(Clone, Copy)]
pub(super) enum Asker {
    Workspace(u64),
    /// What binds any workspace counts.
    Anyone,
}

#[derive(Clone, Copy, Default)]
pub(super) struct RouteAllowance {
    pub paused_until: Option<Micros>,
    pub limit: Option<u32>,
}

#[derive(Clone, Copy, Default)]
struct Restrictions {
    /// The last refusal, and its workspace.
    latest: Option<(u64, Restriction)>,
    shared: Option<Restriction>,
    /// The end of the pause that a trial was told.
    trials_paused_until: Micros,
}

#[derive(Clone, Copy)]
struct Restriction {
    pause: Micros,
    paused_until: Micros,
    limit: u32,
    rise_interval: Micros,
}

impl LearnedCapacity {
    pub fn allowance(&self, now: Micros, asker: Asker) -> RouteAllowance {
        if now >= self.ends.load(Relaxed) {
            return RouteAllowance::default();
        }
        let Restrictions { latest, shared, .. } = **self.restrictions.load();
        let own = latest.filter(|&(refused, _)| match asker {
            Asker::Workspace(workspace) => workspace == refused,
            Asker::Anyone => true,
        });
        let binding = || own.map(|(_, it)| it).into_iter().chain(shared);
        let paused_until = binding().map(|it| it.paused_until).max();
        RouteAllowance {
            paused_until: paused_until.filter(|&until| until > now),
            limit: binding().filter_map(|it| it.limit_at(now)).min(),
        }
    }

    /// Notes a refusal that came while the route ran `others` of our attempts. A trial has no
    /// workspace, and speaks for all.
    pub fn note_refusal(
        &self,
        now: Micros,
        workspace: Option<u64>,
        others: u32,
        retry_after: Option<Duration>,
    ) {
        self.restrictions.rcu(|known| {
            let former = known.latest.filter(|(_, it)| now < it.ends_at());
            let previous = former.map(|(_, it)| it).or(known.shared);
            let new = Restriction::new(now, others, retry_after, previous);
            self.ends.fetch_max(new.ends_at(), Relaxed);
            let agreed = match (workspace, former) {
                (None, _) => Some(new),
                (Some(this), Some((other, former))) if this != other => {
                    Some(new.milder(former, now))
                }
                _ => None,
            };
            let shared = agreed.map(|it| it.with_pause_of(known.shared));
            Restrictions {
                latest: workspace.map(|it| (it, new)).or(known.latest),
                shared: shared.or(known.shared),
                trials_paused_until: match workspace {
                    Some(_) => known.trials_paused_until,
                    None => new.paused_until,
                },
            }
        });
    }

    pub fn pauses_trials(&self, now: Micros) -> bool {
        now < self.restrictions.load().trials_paused_until
    }

    /// The route has served a trial, so a pause was meant only for the requests that were told it.
    pub fn lift_pause(&self, now: Micros) {
        if self.allowance(now, Asker::Anyone).paused_until.is_some() {
            self.restrictions.store(Default::default());
        }
    }
}

impl Restriction {
    fn new(now: Micros, others: u32, retry_after: Option<Duration>, former: Option<Self>) -> Self {
        let repeated = former.filter(|it| now < it.paused_until + GUESSED_PAUSE_MAX);
        let pause = match (retry_after, repeated) {
            (Some(asked), _) => micros(asked.min(PAUSE_MAX)).max(PAUSE_MIN),
            // The end of one of the others will show that there is room.
            (None, _) if others > 0 => 0,
            (None, Some(it)) if now >= it.paused_until => {
                (2 * it.pause).clamp(GUESSED_PAUSE_FIRST, GUESSED_PAUSE_MAX)
            }
            (None, _) => GUESSED_PAUSE_FIRST,
        };
        Self {
            pause,
            paused_until: now + pause,
            limit: others.max(1),
            rise_interval: match others {
                0 => GUESSED_RISE_INTERVAL,
                _ => RISE_INTERVAL,
            },
        }
    }

    fn ends_at(self) -> Micros {
        self.paused_until + RISES_MAX * self.rise_interval
    }

    fn limit_at(self, now: Micros) -> Option<u32> {
        let rises = now.saturating_sub(self.paused_until) / self.rise_interval;
        (rises < RISES_MAX).then(|| self.limit.saturating_add((1 << rises) - 1))
    }

    fn milder(self, other: Self, now: Micros) -> Self {
        let paused_until = self.paused_until.min(other.paused_until);
        Self {
            paused_until: paused_until.clamp(now, now + micros(UNTRIED_PAUSE_MAX)),
            limit: self.limit.max(other.limit_at(now).unwrap_or(u32::MAX)),
            ..self
        }
    }

    /// A pause that has begun is never cut short.
    fn with_pause_of(self, other: Option<Self>) -> Self {
        let paused_until = other.map_or(0, |it| it.paused_until).max(self.paused_until);
        Self {
            paused_until,
            ..self
        }
    }
}
