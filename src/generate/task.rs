//! What generating text does beside its attempts: checking a round, and searching the web.

use std::sync::Arc;

use super::check::RoundCheck;
use super::transcript::Transcript;
use crate::canonical::{SearchOptions, SearchResult, Tokens};
use crate::exchange::{RoundResult, Task, TaskCost};
use crate::search::Backend;

#[expect(clippy::large_enum_variant, reason = "a task is always boxed")]
pub enum ChatTask {
    Check(RoundCheck),
    Search(Arc<Backend>, String, SearchOptions),
}

#[expect(clippy::large_enum_variant, reason = "it is moved once, and not kept")]
pub enum TaskOutput {
    Checked(Transcript, RoundResult),
    Found(Vec<SearchResult>),
    SearchFailed,
}

impl ChatTask {
    /// What to charge for a round if its check cannot be run.
    pub(super) fn rough_tokens(&self) -> Tokens {
        match self {
            Self::Check(check) => Tokens {
                prompt: check.prompt.tokens(),
                completion: check.transcript.tokens(),
                ..Tokens::default()
            },
            Self::Search(..) => Tokens::default(),
        }
    }
}

impl Task for ChatTask {
    type Output = TaskOutput;

    fn cost(&self) -> TaskCost {
        match self {
            Self::Check(check) if check.is_slow() => TaskCost::Computes,
            Self::Check(_) => TaskCost::Trivial,
            Self::Search(..) => TaskCost::WaitsOnNetwork,
        }
    }

    fn run(self) -> TaskOutput {
        match self {
            Self::Check(mut check) => {
                let result = check.run();
                TaskOutput::Checked(check.transcript, result)
            }
            Self::Search(backend, query, options) => match backend.search(&query, &options) {
                Ok(results) => TaskOutput::Found(results),
                Err(error) => {
                    tracing::warn!(%error, "a search failed");
                    TaskOutput::SearchFailed
                }
            },
        }
    }
}
