//! The one record that each request with a valid key leaves. No field can hold a client's text.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::trace::TraceContext;
use crate::api::Api;
use crate::billing::Caller;
use crate::canonical::{ErrorCode, Purpose, RequestId, RequestOutcome, Usage};
use crate::exchange::{EndedAttempt, ExchangeSummary};
use crate::store::RecordKind;

/// A request that waits this long for its first attempt is not an ordinary one.
const ORDINARY_WAIT_MAX: Duration = Duration::from_secs(1);

pub struct RequestRecord {
    pub id: RequestId,
    pub api: Api,
    pub workspace: u64,
    pub workspace_name: Arc<str>,
    pub key: u64,
    pub trace: Option<TraceContext>,
    /// It is a served model's id, and never the name that the client wrote.
    pub model: Option<Arc<str>>,
    pub is_admitted: bool,
    /// When the whole request had arrived, or its head if it was not admitted.
    pub arrived: Instant,
    pub first_token: Option<Instant>,
    pub ended: Instant,
    pub outcome: RequestOutcome,
    pub error: Option<ErrorCode>,
    /// It is present if the request was charged.
    pub usage: Option<Usage>,
    /// They are in the order in which they started.
    pub attempts: Vec<EndedAttempt>,
}

impl RequestRecord {
    pub fn begin(
        now: Instant,
        id: RequestId,
        api: Api,
        caller: &Caller,
        trace: Option<TraceContext>,
    ) -> Box<Self> {
        Box::new(Self {
            id,
            api,
            workspace: caller.workspace(),
            workspace_name: caller.workspace_name().clone(),
            key: caller.key(),
            trace,
            model: None,
            is_admitted: false,
            arrived: now,
            first_token: None,
            ended: now,
            outcome: RequestOutcome::Completed,
            error: None,
            usage: None,
            attempts: Vec::new(),
        })
    }

    pub fn note_refusal(&mut self, code: ErrorCode) {
        (self.outcome, self.error) = (RequestOutcome::of(code), Some(code));
    }

    pub fn note_exchange(&mut self, summary: ExchangeSummary) {
        self.is_admitted = true;
        (self.arrived, self.first_token) = (summary.arrived, summary.first_token);
        (self.outcome, self.error) = (summary.outcome, summary.error);
        (self.usage, self.attempts) = (summary.usage, summary.attempts);
        self.attempts.sort_unstable_by_key(|it| it.notes.number);
    }

    pub(super) fn duration(&self) -> Duration {
        self.ended - self.arrived
    }

    pub(super) fn time_to_first_token(&self) -> Option<Duration> {
        Some(self.first_token? - self.arrived)
    }

    /// How long an admitted request waited for its first attempt, or in vain.
    pub(super) fn wait(&self) -> Option<Duration> {
        let first = self.attempts.first();
        let until = first.map_or(self.ended, |attempt| attempt.pick.started);
        self.is_admitted.then(|| until - self.arrived)
    }

    pub(super) fn kind(&self) -> RecordKind {
        let is_plain =
            |it: &EndedAttempt| it.purpose == Purpose::First && it.notes.repairs.is_empty();
        let went_well = self.attempts.iter().all(is_plain) && self.wait() < Some(ORDINARY_WAIT_MAX);
        match self.outcome {
            RequestOutcome::Completed if went_well => RecordKind::Ordinary,
            _ if self.is_admitted => RecordKind::Troubled,
            _ => RecordKind::Refused,
        }
    }
}
