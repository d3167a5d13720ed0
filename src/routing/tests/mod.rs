//! Routing through its public interface, on a virtual clock.

mod affinity;
mod health;
mod hedging;
mod pick;
mod queue;
mod status;

use std::task::Waker;
use std::time::{Duration, Instant};

use super::*;
use crate::canonical::{Abilities, Capability, Fault, Message, Purpose, Request, Role, Tokens};

const MODEL: &str = "model";
const NAMES: [&str; 3] = ["a", "b", "c"];
const CAPABLE: Capability = Capability {
    abilities: Abilities::all(),
    choices_max: 4,
    top_logprobs_max: 20,
    context_length: 200_000,
    truncates: false,
};

/// A learner with one pool, and a clock that moves only when told to.
struct Rig {
    now: Instant,
    learner: Learner,
    pool: RouteSet,
    prompts: u32,
}

impl Rig {
    fn new(routes: usize) -> Self {
        Self::with(routes, |_| {})
    }

    fn with(routes: usize, adjust: impl FnOnce(&mut [RouteSpec])) -> Self {
        let now = Instant::now();
        let mut specs = specs(&NAMES[..routes]);
        adjust(&mut specs);
        let mut learner = Learner::new(now, [7; 32]);
        Self {
            now,
            pool: learner.pool(now, MODEL, specs),
            learner,
            prompts: 0,
        }
    }

    /// Teaches each route its first-token time in milliseconds, on short prompts.
    fn taught(mut self, first_tokens: &[u64]) -> Self {
        for _ in 0..20 {
            self.round(|route| first_tokens[route]);
        }
        self
    }

    /// Serves one short prompt on every route.
    fn round(&mut self, first_token: impl Fn(RouteId) -> u64) {
        for route in 0..self.pool.routes.len() {
            let dispatch = self.send_to(route, 1, 10);
            self.answer(dispatch, first_token(route));
        }
    }

    fn pass(&mut self, milliseconds: u64) {
        self.now += ms(milliseconds);
        self.learner.tick(self.now);
    }

    /// Four bytes count as a token.
    fn place_request(&self, workspace: u64, request: &Request) -> Placement {
        let demand = request.demand(request.prompt_bytes() as u32 / 4);
        self.pool.place(self.now, workspace, demand, request)
    }

    /// Places a prompt that is like no other.
    fn place(&mut self, workspace: u64, tokens: u32) -> Placement {
        self.prompts += 1;
        let request = chat(&[&self.prompts.to_string()]);
        let demand = request.demand(tokens);
        self.pool.place(self.now, workspace, demand, &request)
    }

    fn pick(&self, placement: &mut Placement, ask: &Ask) -> Pick {
        placement.pick(self.now, ask, Waker::noop())
    }

    fn first_pick(&self, placement: &mut Placement) -> Pick {
        self.pick(placement, &Ask::new(Purpose::First))
    }

    fn send(&mut self, workspace: u64, tokens: u32) -> Dispatch {
        let mut placement = self.place(workspace, tokens);
        go(self.first_pick(&mut placement))
    }

    /// Where a short prompt of this workspace would go.
    fn route_for(&mut self, workspace: u64) -> RouteId {
        self.send(workspace, 10).route()
    }

    fn send_to(&mut self, route: RouteId, workspace: u64, tokens: u32) -> Dispatch {
        let mut placement = self.place(workspace, tokens);
        self.force(&mut placement, route)
    }

    fn force(&self, placement: &mut Placement, route: RouteId) -> Dispatch {
        let others: Vec<_> = (0..NAMES.len()).filter(|&id| id != route).collect();
        let ask = Ask {
            barred: &others,
            ..Ask::new(Purpose::First)
        };
        go(self.pick(placement, &ask))
    }

    /// Gives the first token after so many milliseconds, and a second 20 ms later.
    fn answer(&mut self, dispatch: Dispatch, first_token: u64) {
        self.answer_with(dispatch, first_token, finished(10, None));
    }

    fn answer_with(&mut self, mut dispatch: Dispatch, first_token: u64, verdict: AttemptEnd) {
        self.now += ms(first_token);
        dispatch.first_token(self.now);
        self.now += ms(20);
        dispatch.progress(self.now);
        dispatch.end(self.now, verdict);
        self.pass(0);
    }

    /// The learner hears of it only at the next tick.
    fn fail(&mut self, route: RouteId, workspace: u64, fault: Fault) {
        let dispatch = self.send_to(route, workspace, 10);
        dispatch.end(self.now, AttemptEnd::Failed(fault));
    }

    fn eject(&mut self, route: RouteId) {
        self.fail(route, 1, Fault::Unreachable);
        self.fail(route, 2, Fault::Unreachable);
        self.pass(0);
    }

    fn report_load(&mut self, route: RouteId, waiting: u32, running: u32, kv_usage: f32) {
        let load = Load {
            waiting: Some(waiting),
            running: Some(running),
            kv_usage: Some(kv_usage),
        };
        let learner = &mut self.learner;
        learner.observe_load(self.now, MODEL, NAMES[route], load);
    }

    fn status(&self, route: RouteId) -> RouteStatus {
        self.learner.status(self.now).swap_remove(route)
    }

    fn state(&self, route: RouteId) -> RouteState {
        self.status(route).state
    }
}

fn specs(names: &[&str]) -> Vec<RouteSpec> {
    let spec = |&name: &&str| RouteSpec::new(name, CAPABLE);
    names.iter().map(spec).collect()
}

fn chat(turns: &[&str]) -> Request {
    let roles = [Role::User, Role::Assistant].into_iter().cycle();
    let messages = roles.zip(turns).map(|(role, &it)| Message::text(role, it));
    Request::new(MODEL, messages.collect())
}

fn finished(prompt: u32, cached: Option<u32>) -> AttemptEnd {
    AttemptEnd::Finished {
        tokens: Tokens {
            prompt,
            cached: cached.unwrap_or(0),
            completion: 2,
            reasoning: 0,
        },
        cached_reported: cached.is_some(),
    }
}

fn hedge(barred: &[RouteId]) -> Ask<'_> {
    Ask {
        racing: true,
        barred,
        ..Ask::new(Purpose::Hedge)
    }
}

#[track_caller]
fn go(pick: Pick) -> Dispatch {
    match pick {
        Pick::Go(dispatch) => dispatch,
        Pick::Wait { .. } => panic!("told to wait"),
        Pick::Overloaded => panic!("overloaded"),
        Pick::Nowhere => panic!("nowhere to go"),
    }
}

fn waits(pick: Pick) -> bool {
    matches!(pick, Pick::Wait { .. })
}

fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}
