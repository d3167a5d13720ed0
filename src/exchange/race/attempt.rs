//! The live attempts of a race, and the deadlines of each.

use std::time::{Duration, Instant};

use super::resume::{ResumeFrom, ResumeOptions};
use crate::canonical::{Purpose, Repairs};
use crate::catalog::Dispatch;

/// An overdue attempt is dead once its route has shown no sign of life for this long.
pub(super) const SILENCE_MAX: Duration = Duration::from_secs(60);
/// No model is silent for this long in the middle of an answer that can hold no call.
const ANSWER_SILENCE_MAX: Duration = Duration::from_secs(120);
/// An attempt is dead once it is overdue by this much, unless its engine's metrics account for it.
const UNLISTED_SILENCE_MAX: Duration = Duration::from_secs(1800);
/// How overdue a first token must be before it is raced on its own route. This is long, because a
/// second copy of a long prompt would only slow the first.
const SAME_ROUTE_DELAY_FIRST_TOKEN: Duration = Duration::from_secs(30);
/// How overdue a stalled stream must be before it is raced on its own route.
const SAME_ROUTE_DELAY_STALL: Duration = Duration::from_secs(2);
/// A rival on probation has to get this far past the stalled leader, or finish.
const PROBATION_TOKENS: u32 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AttemptId(pub u32);

/// What only the driver knows of an attempt. It decides nothing, and goes into the request's record.
#[derive(Clone, Copy, Debug, Default)]
pub struct AttemptNotes {
    /// It counts from 0 over all of the request's races.
    pub number: u32,
    /// The reply's status, or the one that an error event names.
    pub status: Option<u16>,
    /// The class of the error that the engine reported.
    pub engine_error: Option<&'static str>,
    pub repairs: Repairs,
}

/// Which attempts are live. The leader is the one whose tokens reach the client.
pub(super) enum State {
    /// No attempt is live, so a route is being looked for.
    Unplaced,
    /// One attempt has not given a token yet.
    Waiting(LiveAttempt),
    /// The first token is late, so a second attempt races for it.
    Hedging {
        first: LiveAttempt,
        rival: Box<LiveAttempt>,
    },
    Streaming(LiveAttempt),
    /// The leader has stalled, so a second attempt races to take over.
    Resuming {
        leader: LiveAttempt,
        rival: Box<LiveAttempt>,
    },
    /// Nothing is read any more. The leader is kept until it is known how well it did.
    Ended {
        leader: Option<LiveAttempt>,
    },
}

impl State {
    /// The attempts that are being read, the older first.
    pub fn live(&self) -> impl Iterator<Item = &LiveAttempt> + Clone {
        let pair = match self {
            Self::Unplaced | Self::Ended { .. } => [None, None],
            Self::Waiting(only) | Self::Streaming(only) => [Some(only), None],
            Self::Hedging { first, rival }
            | Self::Resuming {
                leader: first,
                rival,
            } => [Some(first), Some(&**rival)],
        };
        pair.into_iter().flatten()
    }

    pub fn live_mut(&mut self) -> impl Iterator<Item = &mut LiveAttempt> {
        let pair = match self {
            Self::Unplaced | Self::Ended { .. } => [None, None],
            Self::Waiting(only) | Self::Streaming(only) => [Some(only), None],
            Self::Hedging { first, rival }
            | Self::Resuming {
                leader: first,
                rival,
            } => [Some(first), Some(&mut **rival)],
        };
        pair.into_iter().flatten()
    }

    pub fn leader(&self) -> Option<&LiveAttempt> {
        match self {
            Self::Streaming(leader) | Self::Resuming { leader, .. } => Some(leader),
            Self::Ended { leader } => leader.as_ref(),
            Self::Unplaced | Self::Waiting(_) | Self::Hedging { .. } => None,
        }
    }

    /// Finds a live attempt, or the leader that is kept after the end.
    pub fn find_mut(&mut self, id: AttemptId) -> Option<&mut LiveAttempt> {
        match self {
            Self::Ended { leader } => leader.as_mut().filter(|it| it.id == id),
            _ => self.live_mut().find(|it| it.id == id),
        }
    }

    /// Adds an attempt, and returns the rival that it replaces. The older attempt always stays,
    /// since it may be nearly through a long prompt.
    pub fn add(&mut self, new: LiveAttempt) -> Option<LiveAttempt> {
        if let Self::Hedging { rival, .. } | Self::Resuming { rival, .. } = self {
            return Some(std::mem::replace(rival, new));
        }
        *self = match self.take() {
            Self::Waiting(first) => Self::Hedging {
                first,
                rival: new.into(),
            },
            Self::Streaming(leader) => Self::Resuming {
                leader,
                rival: new.into(),
            },
            _ => Self::Waiting(new),
        };
        None
    }

    /// Takes out a live attempt. The other one, if there is one, goes on as it was.
    pub fn remove(&mut self, id: AttemptId) -> Option<LiveAttempt> {
        let (removed, rest) = match self.take() {
            Self::Waiting(only) | Self::Streaming(only) if only.id == id => (only, Self::Unplaced),
            Self::Hedging { first, rival } if rival.id == id => (*rival, Self::Waiting(first)),
            Self::Resuming { leader, rival } if rival.id == id => (*rival, Self::Streaming(leader)),
            Self::Hedging { first, rival }
            | Self::Resuming {
                leader: first,
                rival,
            } if first.id == id => (first, Self::Waiting(*rival)),
            unchanged => {
                *self = unchanged;
                return None;
            }
        };
        *self = rest;
        Some(removed)
    }

    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self::Unplaced)
    }
}

pub(super) struct LiveAttempt {
    pub id: AttemptId,
    pub dispatch: Dispatch,
    pub purpose: Purpose,
    pub notes: AttemptNotes,
    pub from: ResumeFrom,
    pub has_cap: bool,
    /// All of its request has been written to the engine.
    pub is_sent: bool,
    pub has_answered: bool,
    /// The leader's silence may be the model's own, so this attempt's first token proves nothing.
    pub is_on_probation: bool,
    /// The output of earlier attempts that it was sent to go on from.
    pub tokens_resent: u32,
    pub tokens_received: u32,
    /// When it started, or gave its last token.
    pub active_at: Instant,
    /// How long it may be silent before it is raced. `None` once its output is complete.
    pub window: Option<Duration>,
}

impl LiveAttempt {
    pub fn overdue_at(&self) -> Option<Instant> {
        Some(self.active_at + self.window?)
    }

    /// Counts output. False if it came in the same read as the last.
    #[inline]
    pub fn note_tokens(&mut self, now: Instant, tokens: u32, stall_factor: u32) -> bool {
        self.tokens_received = self.tokens_received.saturating_add(tokens);
        let is_same_read = std::mem::replace(&mut self.active_at, now) == now;
        match std::mem::replace(&mut self.has_answered, true) {
            false => self.dispatch.first_token(now),
            true if is_same_read => return false,
            true => self.dispatch.progress(now, self.tokens_received),
        }
        let stall_window = |_| self.dispatch.stall_window() * stall_factor;
        self.window = self.window.map(stall_window);
        true
    }

    /// How many tokens of the reply it has got to.
    pub fn position(&self) -> u32 {
        self.tokens_resent.saturating_add(self.tokens_received)
    }

    /// Whether it would still be on probation with so many more tokens.
    pub fn stays_behind(&self, leader: &Self, tokens: u32) -> bool {
        let goal = leader.position().saturating_add(PROBATION_TOKENS);
        self.is_on_probation && self.position().saturating_add(tokens) < goal
    }

    /// Whether an overdue attempt's route shows no life, or its engine is not working on it.
    pub fn is_dead(&self, now: Instant, options: ResumeOptions) -> bool {
        let alive_at = self.active_at.max(self.dispatch.last_sign_of_life());
        now >= alive_at + SILENCE_MAX
            || self.is_sent && self.dispatch.is_forgotten(self.active_at)
            || self.is_unaccounted_for(now, options)
    }

    /// Whether neither the model nor its engine's load can explain so long a silence.
    fn is_unaccounted_for(&self, now: Instant, options: ResumeOptions) -> bool {
        let listed_at = self.dispatch.last_listed();
        let doubted_at = listed_at.max(self.active_at) + ANSWER_SILENCE_MAX;
        let is_too_late = |overdue_at| now >= listed_at.max(overdue_at) + UNLISTED_SILENCE_MAX;
        let should_flow = options.is_in_plain_answer && self.tokens_received > 0;
        self.overdue_at().is_some_and(is_too_late)
            || should_flow && now >= doubted_at && self.dispatch.is_passed_over_since(doubted_at)
    }

    /// When a rival may be started on this attempt's own route.
    pub fn own_route_open_at(&self) -> Option<Instant> {
        let delay = match self.from {
            ResumeFrom::Fresh if !self.has_answered => {
                SAME_ROUTE_DELAY_FIRST_TOKEN.max(4 * self.window?)
            }
            _ => SAME_ROUTE_DELAY_STALL.max(self.window?),
        };
        Some(self.overdue_at()? + delay)
    }
}
