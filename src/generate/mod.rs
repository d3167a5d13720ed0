//! Generating text: the kind of work behind chat completions, Responses and Messages.
//!
//! A request is one round, or several with web search. The attempts of a round write one
//! transcript, which applies the cap and the stop strings, and is checked when the round ends.

mod attempt;
mod check;
mod choice;
mod fit;
mod json_guard;
mod live_calls;
mod prompt;
mod refusal;
mod review;
mod search_rounds;
mod set_aside;
mod tally;
mod task;
#[cfg(test)]
mod tests;
mod transcript;
mod usage;

use std::mem::{replace, take};
use std::sync::Arc;

use crate::admission::{AdmittedChat, ChatRequest, PromptSize, too_long};
use crate::billing::RoundSize;
use crate::canonical::{
    Abilities, Conventions, Ending, Error, Event, Fault, FinishReason, Money, OutputFormat,
    Refusal, Request, RequestId, SearchOutcome, Tokens,
};
use crate::catalog::{Route, ServedModel};
use crate::engine::{Completion, CountError, Delta, PromptUsage, ReportedUsage};
use crate::exchange::{
    AttemptId, AttemptStart, EventSink, ReplyReview, ResumeFrom, ResumeOptions, RoundEnd,
    RoundResult, Step, Work, WorkStatus,
};
use crate::json::Text;
use crate::memory::prefetch;
use crate::repair::Piece;
use crate::routing::{Prefix, Routable};
use attempt::ChatAttempt;
use check::RoundCheck;
use fit::FitPlan;
use live_calls::LiveRules;
use review::OutputLimits;
use search_rounds::SearchRounds;
use set_aside::SetAside;
use task::{ChatTask, TaskOutput};
use transcript::{Inherited, Shown, Transcript};
use usage::{CacheSource, RoundUsage, RunningPrompt};

/// So many keep-alives take three minutes. Claude Code gives up after five.
const SILENCES_MAX: u8 = 12;

pub struct Generate {
    id: RequestId,
    workspace: u64,
    model: Arc<ServedModel>,
    request: Arc<Request>,
    prompt: PromptSize,
    /// The hashes of the first round's prompt, if admission has made them.
    prefix: Option<Box<Prefix>>,
    is_large: bool,
    stage: Stage,
    /// It is empty while the round's check has it.
    transcript: Transcript,
    running_prompt: Option<RunningPrompt>,
    /// The leading attempt's route, if that attempt's count of the prompt is the one to keep.
    prompt_source: Option<CacheSource>,
    /// The client has seen text that `transcript` no longer tells of.
    has_shown_text: bool,
    /// How many keep-alives the client has been sent.
    silences: u8,
    search: Option<Box<SearchRounds>>,
    set_aside: Option<Box<SetAside>>,
}

/// How far the present round has come.
enum Stage {
    Unfunded,
    /// The searches that the last round asked for run now.
    Funded,
    /// This route has been asked to count the prompt, with this result so far.
    CountingPrompt(Arc<Route>, Result<u32, CountError>),
    /// It holds the engine's figures, once the leading attempt has finished.
    Racing(ReportedUsage),
    Ended(Box<RoundCheck>),
    /// The route has been asked for counts. It holds the result to report should the check be lost.
    CountingRound(Arc<RoundCheck>, RoundResult),
    /// The check runs. It holds the result to report, which the check replaces if it succeeds.
    Checking(RoundResult),
    Reported(Tokens),
    Done,
}

impl Generate {
    fn round_size(&self) -> RoundSize {
        let searches = self.search.as_ref();
        RoundSize {
            other_costs: searches.map_or(Money::ZERO, |search| search.cost_ahead()),
            ..self.prompt.round_size(&self.model, &self.request)
        }
    }

    fn search_or_race(&mut self, client: &mut EventSink) -> Step<ChatTask> {
        if let Some(search) = &mut self.search {
            let request = Arc::make_mut(&mut self.request);
            if let Some(query) = search.next_query(request) {
                client(Event::SearchStarted {
                    query: Text::encode(&query).escaped(),
                });
                self.stage = Stage::Funded;
                return Step::Run(Box::new(search.task(query)));
            }
            self.transcript.start_over(request.max_tokens);
        }
        let PromptSize::Estimated(estimate) = self.prompt else {
            return self.race(false);
        };
        match fit::plan(&self.model, &self.request, estimate, self.search.is_none()) {
            FitPlan::Send { may_overflow } => self.race(may_overflow),
            FitPlan::Count(route) => {
                self.stage = Stage::CountingPrompt(route.clone(), Err(CountError::Failed));
                Step::Run(Box::new(ChatTask::CountPrompt(route, self.request.clone())))
            }
        }
    }

    fn race_after_count(
        &mut self,
        route: &Route,
        count: Result<u32, CountError>,
    ) -> Step<ChatTask> {
        if let Ok(tokens) = count {
            self.prompt = PromptSize::Counted(tokens);
        }
        match fit::after_count(&self.model, &self.request, self.prompt, route, count) {
            Ok(may_overflow) => self.race(may_overflow),
            Err(error) => Step::Refuse(Box::new(error)),
        }
    }

    fn race(&mut self, may_overflow: bool) -> Step<ChatTask> {
        self.stage = Stage::Racing(ReportedUsage::default());
        let mut demand = self.prompt.demand(&self.model, &self.request);
        demand.may_overflow |= may_overflow;
        let hash = || self.model.routes.prefix(self.workspace, &self.request);
        Step::Race(demand, self.prefix.take().map_or_else(hash, |it| *it))
    }

    fn check(&mut self, check: RoundCheck) -> Step<ChatTask> {
        self.stage = Stage::Checking(check.usage.unchecked_result());
        Step::Run(Box::new(ChatTask::Check(check)))
    }

    /// What may have ended an attempt with `length`.
    fn limits(&self, route: &Route, inherited: Inherited, completion: &Completion) -> OutputLimits {
        let request = &self.request;
        let cap_left = (request.max_tokens).map(|cap| cap.saturating_sub(inherited.tokens));
        let resent = inherited.resent.then_some(inherited.tokens);
        let estimate = self.prompt.tokens().saturating_add(resent.unwrap_or(0));
        let prompt_tokens = completion.usage.prompt.unwrap_or(estimate);
        OutputLimits {
            cap: fit::cap(route, request, self.prompt, resent, cap_left).or(cap_left),
            room: (route.capability().context_length).saturating_sub(prompt_tokens),
        }
    }

    fn accept_prompt(&mut self, usage: PromptUsage) {
        let is_possible = prompt::could_have(&self.model, &self.request, 0, usage.tokens);
        if let Some(source) = self.prompt_source.filter(|_| is_possible) {
            self.running_prompt = Some(RunningPrompt { usage, source });
            self.transcript
                .set_room((self.model.context_length - usage.tokens).max(1));
        }
    }

    /// Shows the client what it has not seen of a valid round. True if another round follows.
    fn close_round(&mut self, used: Tokens, client: &mut EventSink) -> bool {
        let searches = self.search.as_ref().is_some_and(|it| it.has_calls());
        // Remarks on the way to a search would spoil output that has to be JSON.
        if !searches || self.request.stream || self.request.format == OutputFormat::Text {
            self.transcript.replay(client);
            if let Some(search) = &mut self.search {
                search.cite(self.transcript.choices[0].answer());
            }
        }
        if searches {
            self.send_citations(client);
        }
        searches && self.plan_next_round(used)
    }

    fn plan_next_round(&mut self, used: Tokens) -> bool {
        let turn = &mut self.transcript.choices[0];
        // This is the reply's ending unless the next round runs.
        turn.ending = Some(Ending {
            reason: FinishReason::Length,
            calls: Vec::new(),
        });
        let cap = self.request.max_tokens;
        let cap = cap.map(|cap| cap.saturating_sub(used.completion));
        let search = self.search.as_mut().filter(|search| search.can_go_on());
        let (Some(search), None | Some(1..)) = (search, cap) else {
            return false;
        };
        let request = Arc::make_mut(&mut self.request);
        request.max_tokens = cap;
        let so_far = used.prompt.saturating_add(used.completion);
        let context_length = self.model.routes.longest_context(&request.demand(so_far));
        let room = context_length.unwrap_or(0).saturating_sub(so_far);
        self.prompt = PromptSize::Estimated(so_far + search.record_turn(request, turn, room));
        true
    }

    fn send_citations(&mut self, client: &mut EventSink) {
        let citations = self.search.as_mut().map(|it| take(&mut it.citations));
        if let Some(citations @ [_, ..]) = citations.as_deref() {
            client(Event::Citations {
                choice: 0,
                citations,
            });
        }
    }
}

impl Work for Generate {
    type Request = ChatRequest;
    type Attempt = ChatAttempt;
    type Task = ChatTask;

    fn new(id: RequestId, workspace: u64, admitted: AdmittedChat) -> Self {
        let AdmittedChat {
            model,
            mut request,
            mut prompt,
            prefix,
            search,
            is_large,
            output_copies,
        } = admitted;
        let search = search.and_then(|service| {
            let can_force = model.routes.abilities().contains(Abilities::FORCED_TOOL);
            SearchRounds::begin(&mut request, service, can_force)
        });
        if search.is_some() {
            // The count left out our own function.
            prompt = PromptSize::Estimated(prompt.tokens());
        }
        Self {
            transcript: Transcript::new(&request, model.context_length, output_copies),
            id,
            workspace,
            model,
            prompt,
            is_large,
            stage: Stage::Unfunded,
            running_prompt: None,
            prompt_source: None,
            has_shown_text: false,
            silences: 0,
            prefix: prefix.filter(|_| search.is_none()).map(Box::new),
            search,
            set_aside: None,
            request: Arc::new(request),
        }
    }

    fn next_step(&mut self, client: &mut EventSink) -> Step<ChatTask> {
        match replace(&mut self.stage, Stage::Done) {
            Stage::Reported(used) if !self.close_round(used, client) => Step::Done,
            Stage::Unfunded | Stage::Reported(_) => {
                self.stage = Stage::Funded;
                Step::Fund(self.round_size())
            }
            Stage::Funded => self.search_or_race(client),
            Stage::CountingPrompt(route, count) => self.race_after_count(&route, count),
            Stage::Ended(check) if check.usage.needs_route_count() => {
                let (unchecked, check) = (check.usage.unchecked_result(), Arc::from(check));
                self.stage = Stage::CountingRound(Arc::clone(&check), unchecked);
                Step::Run(Box::new(ChatTask::CountRound(check)))
            }
            Stage::Ended(check) => self.check(*check),
            Stage::CountingRound(check, unchecked) => match Arc::into_inner(check) {
                Some(check) => self.check(check),
                None => Step::Report(unchecked),
            },
            Stage::Checking(result) => {
                self.stage = Stage::Reported(result.tokens);
                Step::Report(result)
            }
            Stage::Racing(_) | Stage::Done => Step::Done,
        }
    }

    fn handle_task(&mut self, output: Option<TaskOutput>, client: &mut EventSink) {
        let found = match output {
            Some(TaskOutput::Checked(transcript, result)) => {
                (self.transcript, self.stage) = (transcript, Stage::Checking(result));
                return;
            }
            Some(TaskOutput::PromptCounted(result)) => {
                if let Stage::CountingPrompt(_, count) = &mut self.stage {
                    *count = result;
                }
                return;
            }
            Some(TaskOutput::RoundCounted(counts)) => {
                if let Stage::CountingRound(check, _) = &mut self.stage
                    && let Some(check) = Arc::get_mut(check)
                {
                    check.counts = Some(counts);
                }
                return;
            }
            Some(TaskOutput::Found(results)) => Some(results),
            Some(TaskOutput::Failed) | None => None,
        };
        if let (Stage::Funded, Some(search)) = (&self.stage, &mut self.search) {
            let outcome = found.as_deref().map(SearchOutcome::Found);
            client(Event::SearchEnded(outcome.unwrap_or(SearchOutcome::Failed)));
            search.record_result(Arc::make_mut(&mut self.request), found);
        }
    }

    fn resume_options(&self) -> ResumeOptions {
        use ResumeFrom::{Answer, AnswerAfterTrace, Fresh};
        let mut options = self.transcript.resume_options();
        // An engine would apply a grammar from its start again, and nothing could check the result.
        if let ([Answer, others @ ..], Some(_)) = (options.points, self.request.constraint()) {
            options.points = others;
        }
        if (self.transcript.choices.first()).is_some_and(|it| !it.current_trace().is_empty()) {
            options.points = match options.points {
                [Answer] => &[AnswerAfterTrace],
                [Answer, Fresh] => &[AnswerAfterTrace, Fresh],
                points => points,
            };
        }
        options
    }

    fn attempt(&self, start: &AttemptStart) -> ChatAttempt {
        let (route, resume) = (&start.route, self.transcript.resume_text(start.from));
        let resent = (resume.as_ref()).map(|_| self.resume_options().resent_tokens(start.from));
        let cap_left = self.transcript.cap_left(start.from);
        let cap = fit::cap(route, &self.request, self.prompt, resent, cap_left);
        let salt = route.target.dialect.cache_salt;
        let round_and_attempt = (self.request.messages.len() as u64) << 8 | u64::from(start.id.0);
        let is_plain = self.request.tools.is_empty() && self.request.format == OutputFormat::Text;
        ChatAttempt {
            route: route.clone(),
            request: self.request.clone(),
            is_large: self.is_large,
            max_tokens: cap.filter(|_| start.sends_cap),
            resume,
            cache_salt: salt.map(|_| self.model.routes.cache_salt(self.workspace)),
            tokens_per_chunk: None,
            memo: (!is_plain).then(|| (self.model.memo.clone(), self.workspace)),
            call_id_seed: self.id.0 as u64 ^ round_and_attempt << 32,
        }
    }

    fn change_leader(
        &mut self,
        attempt: AttemptId,
        from: ResumeFrom,
        route: &Route,
        client: &mut EventSink,
    ) {
        if self.transcript.is_discarded_by(from) {
            self.running_prompt = None;
            self.transcript.set_room(match self.prompt {
                PromptSize::Counted(tokens) => {
                    self.model.context_length.saturating_sub(tokens).max(1)
                }
                _ => self.model.context_length,
            });
        }
        let counts_prompt = from == ResumeFrom::Fresh && self.running_prompt.is_none();
        self.prompt_source = counts_prompt.then(|| CacheSource::of(route));
        self.transcript
            .change_leader(from, route.token_rates().output());
        if let Some(output) = self.set_aside.take().filter(|it| it.attempt == attempt) {
            for delta in output.deltas() {
                self.accept(delta, client);
            }
        }
    }

    fn set_aside(&mut self, attempt: AttemptId, delta: Delta<'_>) -> bool {
        self.set_aside.take_if(|it| it.attempt != attempt);
        let new = || Box::new(SetAside::new(attempt));
        self.set_aside.get_or_insert_with(new).push(delta)
    }

    fn could_cause(&self, refusal: Refusal) -> bool {
        refusal::could_cause(&self.request, refusal)
    }

    fn review(
        &self,
        attempt: AttemptId,
        route: &Route,
        leads: bool,
        last: &Delta<'_>,
    ) -> Option<ReplyReview> {
        let Delta::Finished(completion) = last else {
            return None;
        };
        let set_aside = self.set_aside.as_deref().filter(|it| it.attempt == attempt);
        let transcript = &self.transcript;
        let limits = |inherited| move || self.limits(route, inherited, completion);
        Some(match leads {
            true => review::of_leader(transcript, completion, limits(transcript.inherited())),
            false => review::of_rival(
                transcript,
                set_aside,
                completion,
                limits(Inherited::default()),
            ),
        })
    }

    fn accept(&mut self, delta: Delta<'_>, client: &mut EventSink) -> bool {
        let (transcript, tokenizer) = (&mut self.transcript, self.model.tokenizer.as_deref());
        match delta {
            Delta::Reasoning {
                choice,
                text,
                tokens,
            } => transcript.push(choice, Piece::Trace(text), tokens, tokenizer, client),
            Delta::Content {
                choice,
                text,
                logprobs,
                tokens,
            } => {
                let piece = Piece::Answer(text, logprobs);
                transcript.push(choice, piece, tokens, tokenizer, client);
            }
            Delta::Held {
                choice,
                output,
                tokens,
            } => transcript.push_held(choice, output, tokens),
            Delta::Calls { choice, calls } => {
                let has_idle_limit = self.request.conventions.contains(Conventions::IDLE_LIMIT);
                let rules = LiveRules {
                    request: &self.request,
                    is_overdue: has_idle_limit && self.silences >= SILENCES_MAX,
                    search_tool: self.search.as_deref().map(SearchRounds::tool_name),
                    id_seed: !(self.id.0 as u64),
                };
                transcript.show_calls(choice, calls, &rules, client);
            }
            Delta::Prompt(usage) => self.accept_prompt(usage),
            Delta::Finished(completion) => {
                self.stage = Stage::Racing(completion.usage);
                transcript.finish(completion, client);
            }
            Delta::AwaitingUsage | Delta::Failed(_) => {}
        }
        self.transcript.is_over()
    }

    fn note_silence(&mut self) {
        self.silences = self.silences.saturating_add(1);
    }

    fn lose_leader(&mut self) -> bool {
        self.transcript.lose_leader()
    }

    fn end_round(&mut self, end: RoundEnd, route: Option<Arc<Route>>, client: &mut EventSink) {
        self.set_aside = None;
        if end == RoundEnd::Cut {
            self.transcript.cut();
        }
        let stands = end != RoundEnd::Failed;
        if stands {
            self.transcript.flush(client);
        }
        let search = self.search.as_mut().filter(|_| stands);
        let searches = search.is_some_and(|it| it.take_calls(&mut self.transcript.choices[0]));
        self.has_shown_text |= self.transcript.shown() != Shown::Nothing;
        self.stage = Stage::Ended(Box::new(RoundCheck {
            usage: RoundUsage {
                model: self.model.clone(),
                request: self.request.clone(),
                prompt: self.prompt,
                transcript: take(&mut self.transcript),
                route,
                running_prompt: self.running_prompt.take(),
                reported: match (end, &self.stage) {
                    (RoundEnd::Finished, Stage::Racing(reported)) => *reported,
                    _ => ReportedUsage::default(),
                },
            },
            counts: None,
            validates: stands && !searches,
        }));
    }

    /// Streamed JSON reaches the client before its check. So does a live call, which leaves no
    /// point to resume from. Only a continuation
    /// of it is stopped while it can still become valid.
    fn reopen_round(&mut self) -> bool {
        let answers_in_json = self.request.format != OutputFormat::Text
            && (self.transcript.choices.iter()).any(|choice| !choice.has_calls());
        let was_seen = answers_in_json && self.transcript.shown() == Shown::Answer;
        let was_guarded = self.transcript.inherited().content_bytes > 0;
        if (was_seen && !was_guarded) || self.resume_options().points.is_empty() {
            return false;
        }
        self.transcript.reopen();
        self.stage = Stage::Racing(ReportedUsage::default());
        true
    }

    fn write_ending(&mut self, client: &mut EventSink) {
        self.send_citations(client);
        for (choice, ended) in (0..).zip(&self.transcript.choices) {
            let Some(Ending { reason, calls }) = &ended.ending else {
                continue;
            };
            ended.live_calls.write_ending(choice, calls, client);
            client(Event::Finish {
                choice,
                reason: *reason,
                stop: ended.matched_stop(&self.request.stop),
            });
        }
    }

    #[inline]
    fn status(&self) -> WorkStatus {
        WorkStatus {
            output_tokens: self.transcript.tokens_to_hold(),
            prompt_tokens: self.running_prompt.map(|it| it.usage.tokens),
            has_shown_output: self.has_shown_text || self.transcript.shown() != Shown::Nothing,
            memory_bytes: self.transcript.memory_bytes()
                + self.set_aside.as_ref().map_or(0, |it| it.bytes),
            searches: self.search.as_ref().map(|search| search.bill()),
        }
    }

    fn refusal(&self, fault: Fault) -> Error {
        match fault {
            Fault::ContextOverflow {
                prompt_tokens,
                context_length,
            } => {
                let context_length = context_length.unwrap_or(self.model.context_length);
                too_long(&self.request, prompt_tokens, context_length)
            }
            Fault::Rejected(cause) => refusal::explain(&self.request, cause),
            _ => refusal::explain(&self.request, Refusal::Unknown),
        }
    }

    fn model(&self) -> &Arc<ServedModel> {
        &self.model
    }

    fn prefetch(&self) {
        if let Some(choice) = self.transcript.choices.first() {
            prefetch(choice);
        }
    }
}
