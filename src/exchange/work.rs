//! What a kind of work, such as generating text, gives the exchange that runs it.

use std::sync::Arc;

use http::HeaderMap;

use super::race::{AttemptId, AttemptStart, ReplyReview, ResumeFrom, ResumeOptions};
use crate::admission::RequestKind;
use crate::billing::RoundSize;
use crate::canonical::{
    Demand, Error, ErrorReport, Event, Fault, Money, Refusal, Repairs, RequestId, Tokens,
};
use crate::catalog::{Route, ServedModel};
use crate::engine::detect::Path;
use crate::json::Splice;
use crate::routing::{AttemptEnd, Prefix, RouteId};

/// Takes the events of a reply.
pub type EventSink<'a> = dyn FnMut(Event<'_>) + 'a;

pub type ReaderOf<W> = <<W as Work>::Attempt as AttemptSpec>::Reader;

/// What an attempt's reader has found.
pub type Delta<'a, W> = <ReaderOf<W> as ReplyReader>::Delta<'a>;

/// A kind of work. It knows what to ask an engine and what to make of the answer. The exchange
/// does the rest: money, routes, retries, deadlines and the charge.
///
/// Work is done in rounds, usually one. [`Self::next_step`] leads through each round, which is
/// funded, raced and then checked. A round is either one race whose output flows to the client,
/// or many parts that are each answered whole. The methods for the way that a work does not use
/// keep their defaults.
pub trait Work: 'static {
    type Request: RequestKind;
    type Attempt: AttemptSpec;
    type Task: Task;

    fn new(
        id: RequestId,
        workspace: u64,
        request: <Self::Request as RequestKind>::Admitted,
    ) -> Self;

    /// What happens next. It is not called during a race, or while a task or a hold is awaited.
    fn next_step(&mut self, client: &mut EventSink) -> Step<Self::Task>;

    /// Takes a task's result, which is `None` if the task panicked or could not be started.
    fn handle_task(&mut self, output: Option<<Self::Task as Task>::Output>, client: &mut EventSink);

    /// How a new attempt could take over, given what the client has seen.
    fn resume_options(&self) -> ResumeOptions {
        ResumeOptions::FRESH
    }

    /// What an attempt is to be sent.
    fn attempt(&self, start: &AttemptStart) -> Self::Attempt;

    /// Makes way for an attempt that has just won the race, and accepts what was set aside of it.
    fn change_leader(
        &mut self,
        _attempt: AttemptId,
        _from: ResumeFrom,
        _route: &Route,
        _client: &mut EventSink,
    ) {
    }

    /// Keeps the output of a rival on probation. False if there is no room for more.
    fn set_aside(&mut self, _attempt: AttemptId, _delta: Delta<'_, Self>) -> bool {
        false
    }

    /// Looks at the reply that this delta finishes, before the delta is accepted.
    fn review(
        &self,
        _attempt: AttemptId,
        _route: &Route,
        _leads: bool,
        _last: &Delta<'_, Self>,
    ) -> Option<ReplyReview> {
        None
    }

    /// Whether the request has what an engine objected to, if that would make it bad on any route.
    fn could_cause(&self, refusal: Refusal) -> bool {
        !refusal.is_the_requests()
    }

    /// Takes the leading attempt's output. True if the round needs no more.
    fn accept(&mut self, delta: Delta<'_, Self>, client: &mut EventSink) -> bool;

    /// The client has had nothing for a while, and is sent a keep-alive.
    fn note_silence(&mut self) {}

    /// Forgets what only the failed leader had. True if the reply has grown since the last failure.
    fn lose_leader(&mut self) -> bool {
        false
    }

    /// The race is over. The steps that follow must lead to [`Step::Report`].
    /// `route` is the last that worked on the request.
    fn end_round(&mut self, _end: RoundEnd, _route: Option<Arc<Route>>, _client: &mut EventSink) {}

    /// Throws invalid output away for another try. False if the client has already seen it.
    fn reopen_round(&mut self) -> bool {
        false
    }

    /// The next part to race, if one should begin while so many are running.
    fn next_part(&mut self, _running: usize) -> Option<(PartId, Demand)> {
        None
    }

    /// No route would take a part. True if the work will give out smaller parts in its place.
    fn split_part(&mut self, _part: PartId, _fault: Fault) -> bool {
        false
    }

    /// What a part has used on the route that was sent it, and whether that is an estimate.
    fn part_usage(&self, _part: PartId, _route: &Route) -> (Tokens, bool) {
        Default::default()
    }

    /// Sends what had to wait until the charge was durable.
    fn write_ending(&mut self, client: &mut EventSink);

    fn status(&self) -> WorkStatus;

    /// Words an engine's refusal of the request for the client.
    fn refusal(&self, fault: Fault) -> Error;

    fn model(&self) -> &Arc<ServedModel>;

    /// Starts to fetch what the next output will need into the processor's cache.
    fn prefetch(&self) {}
}

pub enum Step<T> {
    /// Hold money for a round of this size.
    Fund(RoundSize),
    /// Run a task, and bring its result to [`Work::handle_task`].
    Run(Box<T>),
    /// Race attempts on the routes that meet the demand.
    Race(Demand, Prefix),
    /// Race each of [`Work::next_part`]. The next step is asked for when all have been answered and
    /// counted, so the round needs no report.
    RaceParts,
    /// The request cannot be served.
    Refuse(Box<Error>),
    /// The round that has ended used this much.
    Report(RoundResult),
    /// There are no more rounds, so the request can be charged.
    Done,
}

/// A part of a round. The ids of its attempts say which part they are for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PartId(pub usize);

impl PartId {
    /// This is more attempts than any race makes.
    const ATTEMPT_IDS: u32 = 1024;

    pub fn of(attempt: AttemptId) -> Self {
        Self((attempt.0 / Self::ATTEMPT_IDS) as usize)
    }

    /// The id by which the driver knows an attempt of this part's race.
    pub(super) fn outer_id(self, attempt: AttemptId) -> AttemptId {
        AttemptId(self.0 as u32 * Self::ATTEMPT_IDS + attempt.0)
    }

    /// The id by which an attempt is known in its part's race.
    pub(super) fn inner_id(attempt: AttemptId) -> AttemptId {
        AttemptId(attempt.0 % Self::ATTEMPT_IDS)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RoundEnd {
    /// The leading attempt ended its reply.
    Finished,
    /// The gateway ended the reply, and the output so far stands.
    Cut,
    /// The reply fails, so its output is only counted.
    Failed,
}

#[derive(Clone, Copy, Debug)]
pub struct RoundResult {
    pub validity: Validity,
    pub tokens: Tokens,
    /// The route whose cache `tokens.cached` tells of.
    pub cache_route: Option<RouteId>,
    /// That route would have given a cached count if its reply had not been cut.
    pub lacks_cached: bool,
    /// Some figure was judged by size, since nothing had counted it.
    pub estimated: bool,
    /// What the router is to learn of the leading attempt if the round succeeds.
    pub attempt_end: AttemptEnd,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Validity {
    Valid,
    Invalid,
    /// The check itself failed, which is a bug of ours.
    Unchecked,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct WorkStatus {
    /// The output of this round that the hold has to cover before one more token.
    pub output_tokens: u32,
    /// The prompt of this round, once an engine has counted it.
    pub prompt_tokens: Option<u32>,
    /// The client has seen output, so the request is charged however it ends.
    pub has_shown_output: bool,
    /// The memory that the output so far takes, or will take on its way to the client.
    pub memory_bytes: usize,
    /// The searches that succeeded and the price of a thousand, if search was offered.
    pub searches: Option<(u32, Money)>,
}

/// One attempt's request. It owns what it reads, so that a large one can be written off the shard.
pub trait AttemptSpec: Send + 'static {
    type Reader: ReplyReader + Send + 'static;

    /// Where the request is posted.
    fn path(&self) -> Path;

    /// Whether [`Self::write`] would hold up a shard.
    fn is_large(&self) -> bool;

    /// Asks the engine for fewer and larger chunks, of at most so many tokens. False if it will not.
    fn ask_for_joined_tokens(&mut self, _tokens_max: u32) -> bool {
        false
    }

    /// Whether the reply will come in many pieces, of which only the first and the last are urgent.
    fn is_worth_batching(&self) -> bool {
        false
    }

    /// The request's body, and the reader of its reply.
    fn write(&self) -> (Splice, Self::Reader);
}

/// Reads one attempt's reply, however its bytes are cut. Its last delta finishes or fails it.
pub trait ReplyReader {
    type Delta<'a>;

    fn head(&mut self, status: u16, headers: &HeaderMap);
    fn feed(&mut self, body: &[u8], sink: &mut impl FnMut(Self::Delta<'_>));
    /// The body has ended (`clean`), or it broke off, or we have stopped waiting for its usage.
    fn end(&mut self, clean: bool, sink: &mut impl FnMut(Self::Delta<'_>));
    fn is_over(&self) -> bool;
    /// Whether the reply could be charged by the engine's figures if it ended now.
    fn has_usage(&self) -> bool;
    /// The error that the engine reported, if the reply failed for one.
    fn error_report(&self) -> Option<ErrorReport>;
    fn progress(delta: &Self::Delta<'_>) -> AttemptProgress;

    /// What has been repaired in the reply so far.
    fn repairs(&self) -> Repairs {
        Repairs::empty()
    }

    /// Starts to fetch what the next bytes will need into the processor's cache.
    fn prefetch(&self) {}
}

/// What a delta means for the race.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AttemptProgress {
    /// The engine has counted the prompt, and output follows at once.
    PromptCounted,
    Output {
        tokens: u32,
    },
    /// The output is complete, and only the usage figures are still to come.
    AwaitingUsage,
    Finished,
    Failed(Fault),
}

/// Something that blocks or computes. It owns what it reads, so that it can leave the shard.
pub trait Task: Send + 'static {
    type Output: Send + 'static;

    fn cost(&self) -> TaskCost;
    fn run(self) -> Self::Output;
}

/// What a task takes, which decides where it runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TaskCost {
    /// It is too quick to hold up a shard.
    Trivial,
    Computes,
    WaitsOnNetwork,
}
