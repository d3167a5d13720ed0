//! What generating text does beside its attempts: counting, checking a round, and searching.

use std::sync::Arc;

use super::check::RoundCheck;
use super::transcript::Transcript;
use super::usage::ExactCounts;
use crate::canonical::{Request, SearchOptions, SearchResult};
use crate::catalog::Route;
use crate::engine::{CountError, CountMoment, RemoteTokenizer};
use crate::exchange::{RoundResult, Task, TaskCost};
use crate::search::Backend;

#[expect(clippy::large_enum_variant, reason = "a task is always boxed")]
pub enum ChatTask {
    CountPrompt(Arc<Route>, Arc<Request>),
    /// The check is only lent, since this task may be refused a thread.
    CountRound(Arc<RoundCheck>),
    Check(RoundCheck),
    Search(Arc<Backend>, String, SearchOptions),
}

#[expect(clippy::large_enum_variant, reason = "it is moved once, and not kept")]
pub enum TaskOutput {
    PromptCounted(Result<u32, CountError>),
    RoundCounted(ExactCounts),
    Checked(Transcript, RoundResult),
    Found(Vec<SearchResult>),
    Failed,
}

impl Task for ChatTask {
    type Output = TaskOutput;

    fn cost(&self) -> TaskCost {
        match self {
            Self::Check(check) if check.is_slow() => TaskCost::Computes,
            Self::Check(_) => TaskCost::Trivial,
            Self::CountPrompt(..) | Self::CountRound(_) | Self::Search(..) => {
                TaskCost::WaitsOnNetwork
            }
        }
    }

    fn run(self) -> TaskOutput {
        match self {
            Self::CountPrompt(route, request) => {
                let remote = RemoteTokenizer::new(
                    &route.target,
                    &route.endpoint,
                    CountMoment::BeforeSending,
                );
                let remote = remote.ok_or(CountError::Unsupported);
                TaskOutput::PromptCounted(remote.and_then(|it| it.count_prompt(&request)))
            }
            Self::CountRound(check) => {
                let counts = check.usage.count_by_route();
                counts.map_or(TaskOutput::Failed, TaskOutput::RoundCounted)
            }
            Self::Check(mut check) => {
                let result = check.run();
                TaskOutput::Checked(check.usage.transcript, result)
            }
            Self::Search(backend, query, options) => match backend.search(&query, &options) {
                Ok(results) => TaskOutput::Found(results),
                Err(error) => {
                    tracing::warn!(%error, "a search failed");
                    TaskOutput::Failed
                }
            },
        }
    }
}
