//! What decides where attempts go: keln's own race and routing, or a baseline.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use bytes::Bytes;
use keln::canonical::{Abilities, Capability, Message, Request, Role};
use keln::catalog::{Route, RouteSet};
use keln::engine::{Engine, Target};
use keln::exchange::{AttemptId, AttemptStart, Lead, Race, RaceCommand, ResumeOptions};
use keln::json::Text;
use keln::net::Endpoint;
use keln::routing::{AttemptEnd, Learner, Load, Routable, RouteId, RouteSpec};

use crate::model::engine::{Attempt, Token};
use crate::model::parameters::*;
use crate::model::traffic::Turn;

const MODEL: &str = "fleet";

pub enum Command {
    Start { number: u32, route: usize },
    Cancel { number: u32 },
    WakeAt(f64),
}

pub trait Policy {
    fn arrive(&mut self, now: f64, index: usize, turn: &Turn) -> Vec<Command>;
    /// `None` if the attempt had been cancelled.
    fn hear(&mut self, now: f64, route: usize, token: &Token) -> Option<Vec<Command>>;
    fn wake(&mut self, _now: f64, _turn: usize) -> Vec<Command> {
        Vec::new()
    }
    fn tick(&mut self, _now: f64) {}
    fn observe(&mut self, _now: f64, _route: usize, _load: Load) {}
}

pub struct RoundRobin;

impl Policy for RoundRobin {
    fn arrive(&mut self, _now: f64, index: usize, _turn: &Turn) -> Vec<Command> {
        let route = index % SPEEDS.len();
        vec![Command::Start { number: 0, route }]
    }

    fn hear(&mut self, _now: f64, _route: usize, _token: &Token) -> Option<Vec<Command>> {
        Some(Vec::new())
    }
}

#[derive(Default)]
pub struct LeastInFlight([u32; SPEEDS.len()]);

impl Policy for LeastInFlight {
    /// Ties go round.
    fn arrive(&mut self, _now: f64, index: usize, _turn: &Turn) -> Vec<Command> {
        let routes = (index..index + SPEEDS.len()).map(|route| route % SPEEDS.len());
        let route = routes.min_by_key(|&route| self.0[route]).expect("routes");
        self.0[route] += 1;
        vec![Command::Start { number: 0, route }]
    }

    fn hear(&mut self, _now: f64, route: usize, token: &Token) -> Option<Vec<Command>> {
        self.0[route] -= u32::from(token.is_last);
        Some(Vec::new())
    }
}

pub struct Keln {
    epoch: Instant,
    learner: Learner,
    routes: RouteSet,
    races: BTreeMap<usize, Race>,
    trials: BTreeSet<RouteId>,
    errors: Vec<(f64, f64)>,
    /// Without it, the router is shown a prompt that shares nothing with any other.
    pub affinity: bool,
    /// Without it, a race is never woken.
    pub hedging: bool,
}

impl Keln {
    pub fn new() -> Self {
        let epoch = Instant::now();
        let capability = Capability {
            abilities: Abilities::all(),
            choices_max: 1,
            top_logprobs_max: 0,
            context_length: 2 * PROMPT_TOKENS_MAX,
            truncates: false,
        };
        let mut learner = Learner::new(epoch, [0; 32]);
        let routes = learner.route_set(MODEL);
        let url = "http://simulated".parse().expect("a URL");
        let endpoint = Arc::new(Endpoint::new(&url, None, None).expect("an endpoint"));
        let route = |index: usize| {
            let spec = RouteSpec::new(MODEL, &index.to_string(), capability);
            Arc::new(Route {
                core: learner.upsert(epoch, &routes, None, spec),
                target: Target::new(MODEL, Engine::Vllm.dialect()),
                retrieval: Arc::default(),
                endpoint: endpoint.clone(),
            })
        };
        routes.replace((0..SPEEDS.len()).map(route).collect());
        Self {
            epoch,
            routes,
            learner,
            races: BTreeMap::new(),
            trials: BTreeSet::new(),
            errors: Vec::new(),
            affinity: true,
            hedging: true,
        }
    }

    /// The routes' own medians, averaged over the run and weighted by their traffic.
    pub fn prediction_error(&self) -> f64 {
        let weighted = self.errors.iter().map(|(error, weight)| error * weight);
        weighted.sum::<f64>() / self.errors.iter().map(|(_, weight)| weight).sum::<f64>()
    }

    fn sample_errors(&mut self, now: Instant) {
        let routes = self.routes.current();
        let status = |route: &Arc<Route>| self.learner.status(now, route.id());
        let statuses: Vec<_> = routes.iter().filter_map(status).collect();
        let finished: u64 = statuses.iter().map(|it| it.totals.finished).sum();
        self.errors.extend(statuses.iter().filter_map(|it| {
            let share = it.totals.finished as f64 / finished as f64;
            Some((it.prediction_error?.p50, share))
        }));
    }

    fn instant(&self, now: f64) -> Instant {
        self.epoch + Duration::from_secs_f64(now)
    }

    fn poll(&mut self, now: Instant, turn: usize) -> Vec<Command> {
        let mut commands = Vec::new();
        let Some(race) = self.races.get_mut(&turn) else {
            return commands;
        };
        while let Some(step) = race.poll(now, || ResumeOptions::FRESH, Waker::noop()) {
            commands.push(match step {
                RaceCommand::Start(AttemptStart {
                    id: attempt, route, ..
                }) => Command::Start {
                    number: attempt.0,
                    route: route.name().parse().expect("routes are named by index"),
                },
                RaceCommand::Cancel(attempt) => Command::Cancel { number: attempt.0 },
                RaceCommand::GiveUp(_) => unreachable!("no route of the fleet ever fails"),
            });
        }
        if let Some(at) = race
            .wake_at()
            .filter(|_| self.hedging && race.leader().is_none())
        {
            // A little late, so that rounding cannot make it early.
            commands.push(Command::WakeAt((at - self.epoch).as_secs_f64() + 1e-6));
        }
        commands
    }
}

impl Policy for Keln {
    fn arrive(&mut self, now: f64, index: usize, turn: &Turn) -> Vec<Command> {
        let now = self.instant(now);
        if index >= WARM_UP_REQUESTS && index.is_multiple_of(WARM_UP_REQUESTS) {
            self.sample_errors(now);
        }
        let request = &match self.affinity {
            true => request_of(turn),
            false => Request::new(MODEL, vec![Message::text(Role::User, &*index.to_string())]),
        };
        let demand = request.demand(turn.prompt_tokens);
        let prefix = self.routes.prefix(turn.workspace(), request);
        let placement = self.routes.place(now, turn.workspace(), demand, prefix);
        self.races.insert(index, Race::new(placement));
        self.poll(now, index)
    }

    fn hear(&mut self, now: f64, _route: usize, token: &Token) -> Option<Vec<Command>> {
        let (now, Attempt { turn, number }) = (self.instant(now), token.attempt);
        let race = self.races.get_mut(&turn)?;
        let commands = match race.handle_tokens(now, AttemptId(number), 1) {
            Lead::Stale => return None,
            Lead::Taken(_) => self.poll(now, turn),
            Lead::Kept | Lead::Behind => Vec::new(),
        };
        if token.is_last {
            let verdict = AttemptEnd::Finished {
                tokens: token.usage,
                cached_reported: true,
            };
            self.races.remove(&turn)?.conclude(now, verdict);
        }
        Some(commands)
    }

    /// The fleet's streams never stall, so only a race with no token yet is woken.
    fn wake(&mut self, now: f64, turn: usize) -> Vec<Command> {
        match self.races.get(&turn) {
            Some(race) if race.leader().is_none() => self.poll(self.instant(now), turn),
            _ => Vec::new(),
        }
    }

    fn tick(&mut self, now: f64) {
        self.learner.tick(self.instant(now));
    }

    fn observe(&mut self, now: f64, route: usize, load: Load) {
        let (now, route) = (self.instant(now), self.routes.current()[route].id());
        self.learner.observe_alive(now, route);
        self.learner.observe_load(now, route, load);
        // A trial is a request like any other, so it passes once its engine has no queue.
        self.trials.extend(self.learner.trials_due(now));
        if load.waiting == Some(0) && self.trials.remove(&route) {
            self.learner.trial_ended(now, route, Ok(()));
        }
    }
}

/// One byte stands for one token.
fn request_of(turn: &Turn) -> Request {
    static FILLER: [u8; PROMPT_TOKENS_MAX as usize] = [b'x'; _];
    let message = |(role, &tokens): (Role, &u32)| {
        let text = Text::from_parsed(Bytes::from_static(&FILLER[..tokens as usize]));
        Message::text(role, text.expect("plain letters"))
    };
    let roles = [Role::User, Role::Assistant].into_iter().cycle();
    let mut messages = vec![Message::text(Role::System, &*turn.conversation.to_string())];
    messages.extend(roles.zip(&turn.message_tokens).map(message));
    Request::new(MODEL, messages)
}

/// Several gateways behind a balancer that gives them requests in turn.
pub struct Cluster(Vec<Keln>);

impl Cluster {
    /// Unless they are `aware` of each other, each routes as if it were alone.
    pub fn new(aware: bool) -> Self {
        let gateways = Vec::from_iter((0..GATEWAYS).map(|_| Keln::new()));
        for gateway in gateways.iter().filter(|_| aware) {
            gateway.learner.gateways().set(GATEWAYS, GATEWAYS);
        }
        Self(gateways)
    }

    fn gateway_of(&mut self, turn: usize) -> &mut Keln {
        &mut self.0[turn % GATEWAYS as usize]
    }
}

impl Policy for Cluster {
    fn arrive(&mut self, now: f64, index: usize, turn: &Turn) -> Vec<Command> {
        self.gateway_of(index).arrive(now, index, turn)
    }

    fn hear(&mut self, now: f64, route: usize, token: &Token) -> Option<Vec<Command>> {
        self.gateway_of(token.attempt.turn).hear(now, route, token)
    }

    fn wake(&mut self, now: f64, turn: usize) -> Vec<Command> {
        self.gateway_of(turn).wake(now, turn)
    }

    fn tick(&mut self, now: f64) {
        self.0.iter_mut().for_each(|it| it.tick(now));
    }

    fn observe(&mut self, now: f64, route: usize, load: Load) {
        (self.0.iter_mut()).for_each(|it| it.observe(now, route, load));
    }
}
