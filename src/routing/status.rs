//! What operators are shown of a route.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct RouteStatus {
    pub model: String,
    pub route: String,
    pub state: RouteState,
    /// Why the route is in that state; empty for a healthy one.
    pub reason: String,
    pub overflow: bool,
    pub in_flight: u32,
    pub max_concurrent: Option<u32>,
    /// The engine's own figures, while they are fresh.
    pub load: Option<Load>,
    /// The share of recent attempts that failed.
    pub error_rate: f64,
    pub ttft_ms: Option<Quantiles>,
    pub tokens_per_second: Option<Quantiles>,
    /// How far predicted first-token times were off, as a share of the true time.
    pub prediction_error: Option<Quantiles>,
    /// This is unknown until a reply has finished.
    pub reports_cached_tokens: Option<bool>,
    pub totals: Totals,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum RouteState {
    Healthy,
    /// The route is new or has recovered, and is given traffic so that its speed becomes known.
    Measuring,
    /// The route is at `max_concurrent`, or at the limit that its refusals have shown.
    Full,
    /// The engine has asked us to wait.
    Cooling,
    /// The route failed for one workspace, missed a health check, or has served nothing since it failed.
    Suspected,
    /// The route awaits verification, and serves only if no other can.
    Checking,
    /// The route is a member that has yet to answer its probes.
    Joining,
    Ejected,
    Drained,
    Excluded,
}

impl RouteState {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Healthy => "healthy",
            Self::Measuring => "measuring",
            Self::Full => "full",
            Self::Cooling => "cooling",
            Self::Suspected => "suspected",
            Self::Checking => "checking",
            Self::Joining => "joining",
            Self::Ejected => "ejected",
            Self::Drained => "drained",
            Self::Excluded => "excluded",
        }
    }

    /// Whether the route is in rotation, even if it has no room just now.
    pub fn serves(self) -> bool {
        !matches!(
            self,
            Self::Joining | Self::Ejected | Self::Drained | Self::Excluded
        )
    }
}

/// What an engine says of its own load, other clients' requests included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Load {
    pub waiting: Option<u32>,
    pub running: Option<u32>,
    /// The share of the KV cache that is in use, from 0 to 1.
    pub kv_usage: Option<f32>,
}

/// Quantiles of the last five to ten minutes.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub struct Quantiles {
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    /// The count and the sum of all samples since the route was added.
    #[serde(default)]
    pub count: u64,
    #[serde(default)]
    pub sum: f64,
}

/// Counts since the route was added.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct Totals<Count = u64> {
    /// Attempts of every purpose, including retries, hedges, failovers and redos.
    pub attempts: Count,
    pub retries: Count,
    pub hedges: Count,
    /// Streams that this route was asked to take over.
    pub failovers: Count,
    pub redos: Count,
    pub finished: Count,
    /// Races lost.
    pub lost: Count,
    pub errors: Count,
    /// Refusals for lack of capacity.
    pub busy: Count,
    pub invalid_outputs: Count,
    pub ejections: Count,
    pub prompt_tokens: Count,
    pub cached_tokens: Count,
    pub completion_tokens: Count,
}

impl<Count> Totals<Count> {
    pub(super) fn read(&self, read: impl Fn(&Count) -> u64) -> Totals {
        Totals {
            attempts: read(&self.attempts),
            retries: read(&self.retries),
            hedges: read(&self.hedges),
            failovers: read(&self.failovers),
            redos: read(&self.redos),
            finished: read(&self.finished),
            lost: read(&self.lost),
            errors: read(&self.errors),
            busy: read(&self.busy),
            invalid_outputs: read(&self.invalid_outputs),
            ejections: read(&self.ejections),
            prompt_tokens: read(&self.prompt_tokens),
            cached_tokens: read(&self.cached_tokens),
            completion_tokens: read(&self.completion_tokens),
        }
    }
}
