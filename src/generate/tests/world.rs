//! Plays the shard's part: carries out an exchange's actions against modelled engines.

use std::collections::BTreeMap;
use std::mem::take;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use super::engine::{Conduct, Story, Wire};
use crate::admission::{Admitted, AdmittedChat, PromptSize, Quota, RequestMemory};
use crate::canonical::{
    Abilities, Error, ErrorCode, Event, Fault, FinishReason, Message, Money, Prices, Request,
    RequestId, Role, Tool, Usage,
};
use crate::catalog::ServedModel;
use crate::engine::Engine;
use crate::exchange::{
    Action, AttemptId, AttemptSpec, ClientBacklog, Exchange, ReplyReader, Task, TaskCost, Work,
};
use crate::generate::Generate;
use crate::generate::attempt::ChatReader;
use crate::routing::{Learner, Load, Routable, RouteSpec, RouteStatus};
use crate::store::Charge;
use crate::testing::{MODEL, served_model};
use crate::tokens::estimate_prompt;

const STEPS_MAX: usize = 100_000;

pub const CONTINUES: Abilities = Abilities::CONTINUATION.union(Abilities::CONTINUATION_AFTER_TRACE);
pub const CONTINUES_ALL: Abilities = CONTINUES.union(Abilities::TRACE_CONTINUATION);

/// One nano-dollar for a cached token, ten for a prompt token, a hundred for one of output.
pub const PRICES: Prices = Prices {
    input: Money(10_000_000),
    cached: Money(1_000_000),
    output: Money(100_000_000),
};

pub struct World {
    now: Instant,
    learner: Learner,
    ticked_at: Instant,
    model: Arc<ServedModel>,
    pub memory: &'static Quota,
    /// How each route's trials fail, if they do.
    pub trial_faults: Vec<Option<Fault>>,
    draining: Option<usize>,
    /// What every engine's metrics show.
    pub load: Option<Load>,
    /// Routes answer health checks.
    pub alive: bool,
    /// Routes accept connections.
    pub connects: bool,
    /// Cancelled attempts go on delivering what they had queued.
    pub late_events: bool,
    /// The gateway gives up on the request during the next check that leaves the shard.
    pub stops_in_check: bool,
    pub checks_panic: bool,
    pub attempt_bytes: usize,
    pub balance: Money,
    pub receipt: Option<Result<(), Error>>,
    /// The process is paused for this long between a charge and its receipt.
    pub pause_before_receipt: Option<Duration>,
    pub client: Behaviour,
}

/// What the client does, in milliseconds from the request.
#[derive(Clone, Copy, Default)]
pub struct Behaviour {
    pub leaves_at: Option<u64>,
    pub stops_reading: Option<(u64, u64)>,
}

/// All that happened to one request.
#[derive(Debug, Default)]
pub struct Report {
    pub starts: Vec<Started>,
    /// When, and which attempt.
    pub cancels: Vec<(u64, u32)>,
    pub trace: String,
    pub content: String,
    pub calls: Vec<String>,
    /// The content and the calls of a second choice.
    pub second_choice: String,
    pub holds: usize,
    pub keep_alives: usize,
    /// The arguments of a live call, each piece with the number of keep-alives before it.
    pub live_arguments: Vec<(usize, String)>,
    pub finish: Option<FinishReason>,
    /// The error, if it failed, and the usage that the client was told.
    pub endings: Vec<(Option<ErrorCode>, Option<Usage>)>,
    pub charges: Vec<Charge>,
    pub took_ms: u64,
}

#[derive(Debug)]
pub struct Started {
    pub at_ms: u64,
    pub route: usize,
    /// The trace and content that it was sent.
    pub prefill: Option<(String, String)>,
    pub cap: Option<u32>,
}

pub fn request(stream: bool) -> Request {
    let mut request = Request::new(MODEL, vec![Message::text(Role::User, "Tell me a story.")]);
    request.stream = stream;
    request.tools.push(Tool {
        name: "f".into(),
        description: None,
        parameters: None,
        strict: false,
    });
    request
}

impl World {
    /// One route for each set of continuation abilities.
    pub fn new(routes: &[Abilities]) -> Self {
        let now = Instant::now();
        let mut learner = Learner::new(now, [7; 32]);
        let specs = routes.iter().enumerate().map(|(index, &continues)| {
            let mut capability = Engine::Vllm.dialect().capability(8192);
            capability.abilities = (capability.abilities - CONTINUES_ALL) | continues;
            RouteSpec {
                salted: true,
                cost: Some(PRICES),
                ..RouteSpec::new(MODEL, &index.to_string(), capability)
            }
        });
        let model = served_model(now, &mut learner, PRICES, specs);
        Self {
            now,
            learner,
            ticked_at: now,
            model: Arc::new(model),
            memory: Quota::new(1 << 30, 1),
            trial_faults: vec![None; routes.len()],
            draining: None,
            load: None,
            alive: true,
            connects: true,
            late_events: true,
            stops_in_check: false,
            checks_panic: false,
            attempt_bytes: 0,
            balance: Money::MAX,
            receipt: Some(Ok(())),
            pause_before_receipt: None,
            client: Behaviour::default(),
        }
    }

    /// Takes a route out of rotation for good.
    pub fn eject(&mut self, route: usize) {
        self.trial_faults[route] = Some(Fault::Unreachable);
        let route = self.model.routes.current()[route].id();
        self.learner.observe_unreachable(route, "refused".into());
        self.advance(self.now + Duration::from_secs(1));
    }

    /// From now on the health page of this route, and of no other, says that it is not ready.
    pub fn drain(&mut self, route: Option<usize>) {
        self.draining = route;
        self.advance(self.now + Duration::from_secs(1));
    }

    pub fn status(&mut self, route: usize) -> RouteStatus {
        self.learner.tick(self.now);
        let route = self.model.routes.current()[route].id();
        self.learner.status(self.now, route).unwrap()
    }

    /// Attempts go as listed, in the order in which they start, and after that well.
    pub fn play(&mut self, request: Request, story: &Story, script: &[Conduct]) -> Report {
        let mut script = script.iter().cloned();
        self.run(request, story, |_| {
            script.next().unwrap_or_else(Conduct::healthy)
        })
    }

    pub fn run(
        &mut self,
        request: Request,
        story: &Story,
        mut conduct: impl FnMut(usize) -> Conduct,
    ) -> Report {
        let began = self.now;
        let at = |ms: u64| began + Duration::from_millis(ms);
        let mut exchange = self.admit(request);
        let mut report = Report::default();
        let mut attempts: BTreeMap<u32, Attempt> = BTreeMap::new();
        let mut client = self.client;

        for _ in 0..STEPS_MAX {
            let (now, elapsed_ms) = (self.now, (self.now - began).as_millis() as u64);
            if client.leaves_at.take_if(|ms| *ms <= elapsed_ms).is_some() {
                exchange.handle_departure(now);
            }
            client
                .stops_reading
                .take_if(|(_, until)| *until <= elapsed_ms);
            let is_behind = client
                .stops_reading
                .is_some_and(|(from, _)| from <= elapsed_ms);
            let backlog = ClientBacklog {
                sending_bytes: 0,
                waiting_bytes: usize::from(is_behind) << 20,
            };
            exchange.handle_backlog(now, backlog, &mut |it| report.see(it));

            while let Some(action) =
                exchange.poll_action(now, Waker::noop(), &mut |it| report.see(it))
            {
                match action {
                    Action::Hold(target) => {
                        let held = match target.need.amount <= self.balance {
                            true => Ok(target.want.min(self.balance)),
                            false => Err(Error::new(ErrorCode::InsufficientQuota, "")),
                        };
                        report.holds += 1;
                        exchange.handle_hold(now, held, &mut |it| report.see(it));
                    }
                    Action::Start(id, route, attempt) => {
                        let route = route.name().parse().unwrap();
                        let sent = attempt.upstream_request();
                        report.starts.push(Started {
                            at_ms: elapsed_ms,
                            route,
                            prefill: sent.resume.map(|it| {
                                (it.reasoning.decode().into(), it.content.decode().into())
                            }),
                            cap: sent.max_tokens,
                        });
                        let wire = conduct(route).perform(story, &sent);
                        let (_, reader) = attempt.write();
                        if self.connects {
                            exchange.handle_sent(id);
                        }
                        attempts.insert(id.0, Attempt::new(now, wire, reader));
                        let live = attempts
                            .values()
                            .filter(|it| !it.cancelled && !it.wire.is_empty());
                        assert!(live.count() <= 2, "more than two live attempts");
                    }
                    Action::Cancel(AttemptId(id)) => {
                        report.cancels.push((elapsed_ms, id));
                        let attempt = attempts.get_mut(&id).unwrap();
                        attempt.cancelled = true;
                        attempt.wire.retain(|_| self.late_events);
                    }
                    Action::Settle(charge) => {
                        report.charges.push(*charge);
                        assert!(
                            report.finish.is_none() && report.calls.is_empty(),
                            "ended unpaid"
                        );
                        if let Some(pause) = self.pause_before_receipt {
                            self.advance(self.now + pause);
                            let waker = Waker::noop();
                            exchange.poll_action(self.now, waker, &mut |it| report.see(it));
                        }
                        if let Some(receipt) = self.receipt.clone() {
                            exchange.handle_receipt(receipt, &mut |it| report.see(it));
                        }
                    }
                    Action::Run(check) => {
                        if check.cost() == TaskCost::Computes && take(&mut self.stops_in_check) {
                            exchange.fail(now, Error::overloaded(), &mut |it| report.see(it));
                        }
                        // The modelled engines have no tokenize endpoint.
                        let runs = !self.checks_panic && check.cost() != TaskCost::WaitsOnNetwork;
                        let result = runs.then(|| check.run());
                        exchange.handle_task(result, &mut |it| report.see(it));
                    }
                }
            }
            if exchange.is_over() {
                report.took_ms = elapsed_ms;
                return report;
            }

            let reading = attempts
                .iter_mut()
                .filter(|_| exchange.read_allowance() > 0);
            let next = reading.filter_map(|(&id, it)| Some((it.wire.last()?.0, id, it)));
            let mut next_at = None;
            if let Some((due, id, attempt)) = next.min_by_key(|&(due, ..)| due) {
                if due <= now {
                    attempt.deliver(now, AttemptId(id), &mut exchange, &mut report);
                    continue;
                }
                next_at = Some(due);
            }
            let pause = client
                .stops_reading
                .map(|(from, until)| if from > elapsed_ms { from } else { until });
            let due = [
                next_at,
                exchange.wake_at(),
                client.leaves_at.map(at),
                pause.map(at),
            ];
            self.advance(
                due.into_iter()
                    .flatten()
                    .min()
                    .expect("something to wait for"),
            );
        }
        panic!("the request never ended: {report:?}");
    }

    fn admit(&self, request: Request) -> Exchange<Generate> {
        let mut memory = RequestMemory::new(self.memory.share(1));
        memory.plan_attempts(self.attempt_bytes);
        let admitted = Admitted {
            arrived: self.now,
            workspace: 1,
            has_neighbours: true,
            streams: request.stream,
            memory,
        };
        let chat = AdmittedChat {
            model: self.model.clone(),
            prompt: PromptSize::Estimated(estimate_prompt(&request)),
            request,
            prefix: None,
            search: None,
            is_large: false,
            output_copies: 0,
        };
        Exchange::new(RequestId(1), admitted, Generate::new(RequestId(1), 1, chat))
    }

    fn advance(&mut self, to: Instant) {
        assert!(
            to > self.now,
            "a deadline that has passed would spin the shard"
        );
        self.now = to;
        if to < self.ticked_at + Duration::from_secs(1) {
            return;
        }
        self.ticked_at = to;
        let routes = self.model.routes.current();
        for (index, route) in routes.iter().enumerate().filter(|_| self.alive) {
            self.learner.observe_alive(to, route.id());
            if self.draining == Some(index) {
                self.learner.observe_not_ready(route.id(), "503".into());
            }
            if let Some(load) = self.load {
                self.learner.observe_load(to, route.id(), load);
            }
        }
        self.learner.tick(to);
        for trial in self.learner.trials_due(to) {
            let route = routes.iter().position(|route| route.id() == trial);
            let fault = self.trial_faults[route.unwrap()];
            self.learner
                .trial_ended(to, trial, fault.map_or(Ok(()), Err));
        }
    }
}

struct Attempt {
    /// The next part last.
    wire: Vec<(Instant, Wire)>,
    reader: ChatReader,
    cancelled: bool,
}

impl Attempt {
    fn new(now: Instant, wire: Vec<(u64, Wire)>, reader: ChatReader) -> Self {
        let timed = |(ms, part)| (now + Duration::from_millis(ms), part);
        Self {
            wire: wire.into_iter().rev().map(timed).collect(),
            reader,
            cancelled: false,
        }
    }

    fn deliver(
        &mut self,
        now: Instant,
        id: AttemptId,
        exchange: &mut Exchange<Generate>,
        report: &mut Report,
    ) {
        let mut client = |event: Event<'_>| report.see(event);
        let sink = &mut |delta: crate::engine::Delta<'_>| {
            exchange.handle_delta(now, id, delta, &mut client)
        };
        match self.wire.pop().unwrap().1 {
            Wire::Head(status) => self.reader.head(status, &http::HeaderMap::new()),
            Wire::Bytes(bytes) => self.reader.feed(bytes.as_bytes(), sink),
            Wire::Stale => exchange.handle_stale_connection(now, id),
            Wire::End { clean } => self.reader.end(clean, sink),
        }
        if self.reader.is_over() {
            self.wire.clear();
        }
    }
}

impl Report {
    /// The one ending's error.
    pub fn error(&self) -> Option<ErrorCode> {
        assert_eq!(self.endings.len(), 1, "{self:?}");
        self.endings[0].0
    }

    /// The one charge, which is what the client was told.
    pub fn charge(&self) -> &Charge {
        assert_eq!(self.charges.len(), 1, "{self:?}");
        assert_eq!(self.endings[0].1, Some(self.charges[0].usage));
        &self.charges[0]
    }

    fn see(&mut self, event: Event<'_>) {
        assert!(self.endings.is_empty(), "an event after the ending");
        match event {
            Event::Content {
                choice: 1, text, ..
            } => self.second_choice += &text.decode(),
            Event::Calls { choice: 1, calls } => {
                (self.second_choice).extend(calls.iter().map(|call| call.arguments.decode()));
            }
            Event::Reasoning { choice: 1, .. } | Event::Finish { choice: 1, .. } => {}
            Event::Reasoning { text, .. } => self.trace += &text.decode(),
            Event::Content { text, .. } => self.content += &text.decode(),
            Event::Calls { calls, .. } => {
                self.calls
                    .extend(calls.iter().map(|call| call.arguments.decode().into()));
            }
            Event::Finish { reason, .. } => assert_eq!(self.finish.replace(reason), None),
            Event::CallArguments { text, .. } => {
                (self.live_arguments).push((self.keep_alives, text.decode().into()));
            }
            Event::KeepAlive => self.keep_alives += 1,
            Event::Done { usage, .. } => self.endings.push((None, Some(*usage))),
            Event::Failed { error, usage } => self.endings.push((Some(error.code), usage.copied())),
            _ => {}
        }
    }
}
