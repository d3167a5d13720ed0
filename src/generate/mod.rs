//! Generating text: the kind of work behind chat completions and Responses.
//!
//! A request is one round, or several with web search. The attempts of a round write one
//! transcript, which applies the cap and the stop strings, and is checked when the round ends.

mod attempt;
mod check;
mod choice;
mod output_estimate;
mod search_rounds;
mod task;
#[cfg(test)]
mod tests;
mod transcript;

use std::mem::{replace, take};
use std::sync::Arc;

use crate::admission::{AdmittedChat, ChatRequest, PromptSize, too_long};
use crate::billing::RoundSize;
use crate::canonical::{
    Abilities, Ending, Error, ErrorCode, Event, Fault, FinishReason, Money, OutputFormat, Request,
    RequestId, SearchOutcome, Tokens,
};
use crate::catalog::ServedModel;
use crate::engine::{Delta, ReportedUsage};
use crate::exchange::{
    AttemptStart, Client, ResumeFrom, ResumeOptions, RoundEnd, RoundResult, Step, Validity, Work,
    WorkStatus,
};
use crate::json::Text;
use crate::memory::prefetch;
use crate::repair::Piece;
use crate::routing::{AttemptEnd, Routable};
use attempt::ChatAttempt;
use check::RoundCheck;
use search_rounds::SearchRounds;
use task::{ChatTask, TaskOutput};
use transcript::{Shown, Transcript};

pub struct Generate {
    id: RequestId,
    workspace: u64,
    model: Arc<ServedModel>,
    request: Arc<Request>,
    prompt: PromptSize,
    is_large: bool,
    stage: Stage,
    /// It is empty while the round's check has it.
    transcript: Transcript,
    /// The client has seen text that `transcript` no longer tells of.
    has_shown_text: bool,
    search: Option<Box<SearchRounds>>,
}

/// How far the present round has come.
enum Stage {
    Unfunded,
    /// The searches that the last round asked for run now.
    Funded,
    /// It holds the engine's figures, once the leading attempt has finished.
    Racing(ReportedUsage),
    Ended(Box<ChatTask>),
    /// It holds the result to report should the check fail.
    Checking(RoundResult),
    Checked(RoundResult),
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

    fn search_or_race(&mut self, client: &mut Client) -> Step<ChatTask> {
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
        self.stage = Stage::Racing(ReportedUsage::default());
        let demand = self.prompt.demand(&self.model, &self.request);
        let prefix = self.model.routes.prefix(self.workspace, &self.request);
        Step::Race(demand, prefix)
    }

    /// Shows the client what it has not seen of a valid round. True if another round follows.
    fn close_round(&mut self, used: Tokens, client: &mut Client) -> bool {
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

    fn send_citations(&mut self, client: &mut Client) {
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
            id,
            workspace,
            model,
            prompt,
            is_large,
            stage: Stage::Unfunded,
            transcript: Transcript::new(&request, output_copies),
            has_shown_text: false,
            search,
            request: Arc::new(request),
        }
    }

    fn next_step(&mut self, client: &mut Client) -> Step<ChatTask> {
        match replace(&mut self.stage, Stage::Done) {
            Stage::Reported(used) if !self.close_round(used, client) => Step::Done,
            Stage::Unfunded | Stage::Reported(_) => {
                self.stage = Stage::Funded;
                Step::Fund(self.round_size())
            }
            Stage::Funded => self.search_or_race(client),
            Stage::Ended(check) => {
                self.stage = Stage::Checking(RoundResult {
                    validity: Validity::Unchecked,
                    tokens: check.rough_tokens(),
                    estimated: true,
                    attempt_end: AttemptEnd::Abandoned,
                });
                Step::Run(check)
            }
            Stage::Checking(result) | Stage::Checked(result) => {
                self.stage = Stage::Reported(result.tokens);
                Step::Report(result)
            }
            Stage::Racing(_) | Stage::Done => Step::Done,
        }
    }

    fn handle_task(&mut self, output: Option<TaskOutput>, client: &mut Client) {
        let found = match output {
            Some(TaskOutput::Checked(transcript, result)) => {
                (self.transcript, self.stage) = (transcript, Stage::Checked(result));
                return;
            }
            Some(TaskOutput::Found(results)) => Some(results),
            Some(TaskOutput::SearchFailed) | None => None,
        };
        if let (Stage::Funded, Some(search)) = (&self.stage, &mut self.search) {
            let outcome = found.as_deref().map(SearchOutcome::Found);
            client(Event::SearchEnded(outcome.unwrap_or(SearchOutcome::Failed)));
            search.record_result(Arc::make_mut(&mut self.request), found);
        }
    }

    fn resume_options(&self) -> ResumeOptions {
        self.transcript.resume_options()
    }

    fn attempt(&self, start: &AttemptStart) -> ChatAttempt {
        let (route, resume) = (&start.route, self.transcript.resume_text(start.from));
        let prompt = match resume {
            Some(_) => {
                let resent = self.resume_options().resent_tokens(start.from);
                PromptSize::Estimated(self.prompt.tokens().saturating_add(resent))
            }
            None => self.prompt,
        };
        let context_length = route.capability().context_length;
        let room = context_length.saturating_sub(route.target.prompt_surplus);
        // Engines refuse a cap of 0, or take it for none. The one token is cut when it comes.
        let cap = self.transcript.cap_left().map(|cap| cap.max(1));
        let cap = cap.filter(|_| start.sends_cap);
        let salt = route.target.dialect.cache_salt;
        let round_and_attempt = (self.request.messages.len() as u64) << 8 | u64::from(start.id.0);
        ChatAttempt {
            route: route.clone(),
            request: self.request.clone(),
            is_large: self.is_large,
            max_tokens: cap.and_then(|cap| prompt.fit_cap(cap, room)),
            resume,
            cache_salt: salt.map(|_| self.model.routes.cache_salt(self.workspace)),
            call_id_seed: self.id.0 as u64 ^ round_and_attempt << 32,
        }
    }

    fn change_leader(&mut self, from: ResumeFrom) {
        self.transcript.change_leader(from);
    }

    fn accept(&mut self, delta: Delta<'_>, client: &mut Client) -> bool {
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
            Delta::Held { tokens, bytes } => transcript.push_held(tokens, bytes),
            Delta::Finished(completion) => {
                self.stage = Stage::Racing(completion.usage);
                transcript.finish(completion, client);
            }
            Delta::AwaitingUsage | Delta::Failed(_) => {}
        }
        transcript.is_over()
    }

    fn lose_leader(&mut self) -> bool {
        self.transcript.lose_leader()
    }

    fn end_round(&mut self, end: RoundEnd, client: &mut Client) {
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
        self.stage = Stage::Ended(Box::new(ChatTask::Check(RoundCheck {
            model: self.model.clone(),
            request: self.request.clone(),
            prompt: self.prompt,
            transcript: take(&mut self.transcript),
            reported: match (end, &self.stage) {
                (RoundEnd::Finished, Stage::Racing(reported)) => *reported,
                _ => ReportedUsage::default(),
            },
            validates: stands && !searches,
        })));
    }

    /// Calls never reach the client before their check, but streamed JSON does.
    fn reopen_round(&mut self) -> bool {
        let answers_in_json = self.request.format != OutputFormat::Text
            && (self.transcript.choices.iter()).any(|choice| !choice.has_calls());
        let was_seen = answers_in_json && self.transcript.shown() == Shown::Answer;
        if was_seen || self.resume_options().points.is_empty() {
            return false;
        }
        self.transcript.reopen();
        self.stage = Stage::Racing(ReportedUsage::default());
        true
    }

    fn write_ending(&mut self, client: &mut Client) {
        self.send_citations(client);
        for (choice, ended) in (0..).zip(&self.transcript.choices) {
            let Some(Ending { reason, calls }) = &ended.ending else {
                continue;
            };
            if !calls.is_empty() {
                client(Event::Calls { choice, calls });
            }
            let reason = *reason;
            client(Event::Finish { choice, reason });
        }
    }

    #[inline]
    fn status(&self) -> WorkStatus {
        WorkStatus {
            output_tokens: self.transcript.tokens_to_hold(),
            has_shown_output: self.has_shown_text || self.transcript.shown() != Shown::Nothing,
            memory_bytes: self.transcript.memory_bytes(),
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
            _ => Error::new(
                ErrorCode::InvalidRequest,
                "The model refused this request as invalid. Check the order and roles of the \
                 messages, the tools and any images.",
            ),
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
