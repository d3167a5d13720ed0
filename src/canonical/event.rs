//! What a client is told, whichever API it speaks.

use std::time::Duration;

use super::{Error, RequestId, RetrievalResults, ToolCall, Usage};
use crate::json::{Escaped, Text};

/// One step of a reply.
///
/// A reply is `Admitted`; then text, searches, live calls and keep-alives; then for each choice its
/// citations, the rest of its calls and `Finish`; then `Done`. `Failed` may stand in for the ending at any point.
/// Nothing is ever taken back, and a collected reply is made of the same events.
#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    Admitted {
        id: RequestId,
        /// The canonical id.
        model: &'a str,
    },
    Reasoning {
        choice: u32,
        text: Escaped<'a>,
    },
    Content {
        choice: u32,
        /// This is empty only when there are logprobs to deliver.
        text: Escaped<'a>,
        /// One entry for each token, as the engine reader wrote them; empty for none.
        logprobs: &'a [u8],
    },
    SearchStarted {
        query: Escaped<'a>,
    },
    /// Ends the search that was started last.
    SearchEnded(SearchOutcome<'a>),
    Citations {
        choice: u32,
        citations: &'a [Citation],
    },
    /// A call that is shown while it is written. A choice's calls are numbered from 0.
    CallStarted {
        choice: u32,
        index: usize,
        id: &'a Text,
        name: &'a Text,
    },
    /// More of such a call's arguments. They are whole only at the choice's `Finish`.
    CallArguments {
        choice: u32,
        index: usize,
        text: Escaped<'a>,
    },
    /// The calls that follow those which were started, whole, checked and in order.
    Calls {
        choice: u32,
        calls: &'a [ToolCall],
    },
    Finish {
        choice: u32,
        reason: FinishReason,
        /// The stop string that ended the answer, if the gateway matched it.
        stop: Option<Escaped<'a>>,
    },
    /// The whole answer to a request for embeddings or scores. Only `Done` follows it.
    Results(RetrievalResults<'a>),
    /// A stream has been silent for a while.
    KeepAlive,
    /// The charge is on disk.
    Done {
        usage: &'a Usage,
        /// From admission to the end of the output.
        duration: Duration,
    },
    Failed {
        error: &'a Error,
        /// Present if the failure was charged.
        usage: Option<&'a Usage>,
    },
}

/// How one choice ended.
#[derive(Clone, Debug, PartialEq)]
pub struct Ending {
    pub reason: FinishReason,
    pub calls: Vec<ToolCall>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FinishReason {
    Stop,
    Length,
    ToolCalls,
    ContentFilter,
}

impl FinishReason {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Stop => "stop",
            Self::Length => "length",
            Self::ToolCalls => "tool_calls",
            Self::ContentFilter => "content_filter",
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum SearchOutcome<'a> {
    Found(&'a [SearchResult]),
    Failed,
}

/// One search result.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SearchResult {
    pub url: String,
    pub title: String,
    pub snippet: String,
}

/// A span of the answer that cites a source.
///
/// Offsets count Unicode characters from the start of the choice's content, over all rounds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Citation {
    pub start: usize,
    pub end: usize,
    pub url: String,
    pub title: String,
}
