//! Runs traffic through a policy and the fleet, jumping a virtual clock from event to event.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use keln::routing::TICK;

use crate::model::engine::{Attempt, Engine};
use crate::model::outcome::{Fate, Outcome};
use crate::model::parameters::*;
use crate::model::traffic::Turn;
use crate::policy::{Command, Policy};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Arrival { turn: usize },
    Delivery(Attempt),
    StepEnd { route: usize },
    Wake { turn: usize },
    Tick,
    Poll,
}

struct World<'a> {
    now: f64,
    /// By the bits of their times, which sort as the times do.
    events: BinaryHeap<Reverse<(u64, Event)>>,
    turns: &'a [Turn],
    policy: &'a mut dyn Policy,
    engines: Vec<Engine>,
    /// The route of each attempt that has not been cancelled.
    routes: BTreeMap<Attempt, usize>,
    fates: Vec<Fate>,
    unfinished: usize,
}

pub fn run(turns: &[Turn], cache_tokens: u32, policy: &mut dyn Policy) -> Outcome {
    let mut world = World {
        now: 0.0,
        events: BinaryHeap::new(),
        turns,
        policy,
        engines: Engine::fleet(cache_tokens),
        routes: BTreeMap::new(),
        fates: vec![Fate::default(); turns.len()],
        unfinished: turns.len(),
    };
    world.schedule(turns[0].arrival, Event::Arrival { turn: 0 });
    world.schedule(0.0, Event::Tick);
    world.schedule(0.0, Event::Poll);
    while world.unfinished > 0 {
        let Reverse((at, event)) = world.events.pop().expect("ticks never end");
        world.now = f64::from_bits(at);
        world.handle(event);
    }
    Outcome::of(turns, &world.fates)
}

impl World<'_> {
    fn handle(&mut self, event: Event) {
        let now = self.now;
        match event {
            Event::Arrival { turn } => {
                let commands = self.policy.arrive(now, turn, &self.turns[turn]);
                self.obey(turn, commands);
                if let Some(next) = self.turns.get(turn + 1) {
                    self.schedule(next.arrival, Event::Arrival { turn: turn + 1 });
                }
            }
            Event::Delivery(attempt) => {
                if let Some(&route) = self.routes.get(&attempt) {
                    self.engines[route].accept(attempt, &self.turns[attempt.turn]);
                    self.begin_step(route);
                }
            }
            Event::StepEnd { route } => {
                self.end_step(route);
                self.begin_step(route);
            }
            Event::Wake { turn } => {
                let commands = self.policy.wake(now, turn);
                self.obey(turn, commands);
            }
            Event::Tick => {
                self.policy.tick(now);
                self.schedule(now + TICK.as_secs_f64(), Event::Tick);
            }
            Event::Poll => {
                for (route, engine) in self.engines.iter().enumerate() {
                    self.policy.observe(now, route, engine.load());
                }
                self.schedule(now + METRICS_POLL_SECONDS, Event::Poll);
            }
        }
    }

    fn begin_step(&mut self, route: usize) {
        if let Some(seconds) = self.engines[route].begin_step() {
            self.schedule(self.now + seconds, Event::StepEnd { route });
        }
    }

    fn end_step(&mut self, route: usize) {
        for token in self.engines[route].end_step() {
            let Some(commands) = self.policy.hear(self.now, route, &token) else {
                continue;
            };
            let fate = &mut self.fates[token.attempt.turn];
            fate.first_token.get_or_insert(self.now);
            if token.is_last {
                (fate.finished, fate.cached_tokens) = (Some(self.now), token.usage.cached);
                self.unfinished -= 1;
            }
            self.obey(token.attempt.turn, commands);
        }
    }

    fn obey(&mut self, turn: usize, commands: Vec<Command>) {
        for command in commands {
            match command {
                Command::Start { number, route } => self.start(Attempt { turn, number }, route),
                Command::Cancel { number } => {
                    let attempt = Attempt { turn, number };
                    if let Some(route) = self.routes.remove(&attempt) {
                        self.engines[route].cancel(attempt);
                    }
                }
                Command::WakeAt(at) => self.schedule(at, Event::Wake { turn }),
            }
        }
    }

    fn start(&mut self, attempt: Attempt, route: usize) {
        let delay = self.turns[attempt.turn].delivery_seconds(attempt.number, HANG_SHARE);
        self.schedule(self.now + delay, Event::Delivery(attempt));
        self.routes.insert(attempt, route);
        self.fates[attempt.turn].attempts += 1;
    }

    fn schedule(&mut self, at: f64, event: Event) {
        self.events.push(Reverse((at.to_bits(), event)));
    }
}
