//! Web search across rounds: what each round is offered, and what the next one is told.

use std::collections::VecDeque;

use super::choice::ChoiceOutput;
use super::task::ChatTask;
use crate::canonical::{
    Citation, FinishReason, Message, Money, Part, Request, Role, SearchOptions, SearchResult, Tool,
    ToolCall, ToolChoice,
};
use crate::catalog::SearchService;
use crate::json::{Escaped, Text};
use crate::search;

/// After this many rounds the model is offered no search, so it has to answer.
const SEARCHING_ROUNDS_MAX: u32 = 4;
const SEARCHES_MAX: u32 = 10;
const RESULT_BYTES_MAX: usize = 12 * 1024;
/// Results are trimmed at a pessimistic rate, to half of the room that the context has left.
const RESULT_BYTES_PER_TOKEN: usize = 2;

pub struct SearchRounds {
    options: SearchOptions,
    service: SearchService,
    succeeded: u32,
    tool: Tool,
    /// The next round is offered the search function.
    offered: bool,
    /// A call of the withdrawn function has been answered with a refusal.
    refused: bool,
    rounds: u32,
    searches_left: u32,
    /// The last round's calls that still need a result.
    waiting: VecDeque<ToolCall>,
    result_bytes_max: usize,
    sources: Vec<SearchResult>,
    /// The number of characters in the content of earlier rounds.
    answer_chars: usize,
    /// The citations in the last round's content that have not been sent.
    pub citations: Vec<Citation>,
}

impl SearchRounds {
    /// Adds the search function to a request that asks for it.
    pub fn begin(
        request: &mut Request,
        service: SearchService,
        can_force: bool,
    ) -> Option<Box<Self>> {
        let options = request.search.take()?;
        let tool = search::tool(&request.tools);
        request.tools.push(tool.clone());
        if options.forced && can_force {
            request.tool_choice = ToolChoice::Named(tool.name.clone());
        }
        Some(Box::new(Self {
            searches_left: options
                .searches_max
                .map_or(SEARCHES_MAX, |n| n.min(SEARCHES_MAX)),
            options,
            service,
            succeeded: 0,
            tool,
            offered: true,
            refused: false,
            rounds: 0,
            waiting: VecDeque::new(),
            result_bytes_max: 0,
            sources: Vec::new(),
            answer_chars: 0,
            citations: Vec::new(),
        }))
    }

    /// Takes the calls of our function out of a turn. True if they are to be answered: a turn that
    /// also calls a client's tool, or was cut short, runs none.
    pub fn take_calls(&mut self, choice: &mut ChoiceOutput) -> bool {
        let Some(ending) = &mut choice.ending else {
            return false;
        };
        let ours = ending
            .calls
            .extract_if(.., |call| call.name == self.tool.name);
        self.waiting = ours.collect();
        if !ending.calls.is_empty() || ending.reason != FinishReason::ToolCalls {
            self.waiting.clear();
        }
        !self.waiting.is_empty()
    }

    pub fn tool_name(&self) -> &Text {
        &self.tool.name
    }

    pub fn has_calls(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Whether the last turn's calls can be given another round.
    pub fn can_go_on(&self) -> bool {
        !self.refused
    }

    /// Finds the citations in a round's content.
    pub fn cite(&mut self, content: Escaped<'_>) {
        let content = content.decode();
        self.citations = search::citations(&content, &self.sources);
        for citation in &mut self.citations {
            citation.start += self.answer_chars;
            citation.end += self.answer_chars;
        }
        self.answer_chars += content.chars().count();
    }

    /// Adds the turn that searched to the conversation, and settles what the next is offered.
    /// Returns the most tokens that the results will add.
    pub fn record_turn(
        &mut self,
        request: &mut Request,
        turn: &ChoiceOutput,
        room_tokens: u32,
    ) -> u32 {
        let prefill = request.messages.pop_if(|last| last.role == Role::Assistant);
        let mut message = prefill.unwrap_or_else(|| Message::new(Role::Assistant, Vec::new()));
        let said: Vec<_> = message.texts().map(Text::as_bytes).collect();
        let said = [&said.concat(), turn.answer().as_bytes()].concat();
        let text = |bytes: &[u8]| (!bytes.is_empty()).then(|| Escaped::trusted(bytes).into());
        message.content = text(&said).map(Part::Text).into_iter().collect();
        message.reasoning = text(&turn.trace[turn.trace_start..]);
        message.calls = self.waiting.iter().cloned().collect();
        request.messages.push(message);

        let calls = self.waiting.len();
        let room_bytes = room_tokens as usize / 2 * RESULT_BYTES_PER_TOKEN;
        self.result_bytes_max = (room_bytes / calls).min(RESULT_BYTES_MAX);
        self.rounds += 1;
        if !self.offered {
            (self.refused, self.searches_left) = (true, 0);
        }
        request.tool_choice = ToolChoice::Auto;
        if self.rounds == SEARCHING_ROUNDS_MAX || self.searches_left as usize <= calls {
            self.offered = false;
            request.tools.retain(|tool| tool.name != self.tool.name);
        }
        (self.result_bytes_max * calls / RESULT_BYTES_PER_TOKEN) as u32
    }

    /// The next query to run. Calls that cannot be run are answered on the way.
    pub fn next_query(&mut self, request: &mut Request) -> Option<String> {
        loop {
            match search::query(&self.waiting.front()?.arguments) {
                _ if self.searches_left == 0 => self.answer(request, search::NO_MORE.into()),
                Some(query) => {
                    self.searches_left -= 1;
                    return Some(query);
                }
                None => self.record_result(request, None),
            }
        }
    }

    /// Answers the oldest waiting call; `None` stands for a search that failed.
    pub fn record_result(&mut self, request: &mut Request, found: Option<Vec<SearchResult>>) {
        let mut output = search::render(found.as_deref(), self.result_bytes_max);
        // A model goes by its earlier calls, and seldom notices that a function has gone.
        if !self.offered && self.waiting.len() == 1 {
            output = Text::encode(&format!("{}\n\n{}", output.decode(), search::NO_MORE));
        }
        self.answer(request, output);
        self.succeeded += u32::from(found.is_some());
        self.sources.extend(found.into_iter().flatten());
    }

    pub fn task(&self, query: String) -> ChatTask {
        ChatTask::Search(self.service.backend.clone(), query, self.options.clone())
    }

    /// The searches that succeeded, and the price of a thousand.
    pub fn bill(&self) -> (u32, Money) {
        (self.succeeded, self.service.price)
    }

    /// The cost of the searches so far, if all that are waiting succeed too.
    pub fn cost_ahead(&self) -> Money {
        let waiting = (self.waiting.len() as u32).min(self.searches_left);
        self.service.price.per_thousand(self.succeeded + waiting)
    }

    fn answer(&mut self, request: &mut Request, output: Text) {
        request.messages.push(Message {
            call_id: self.waiting.pop_front().map(|call| call.id),
            ..Message::text(Role::Tool, output)
        });
    }
}
