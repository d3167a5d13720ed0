//! Routing through its public interface, on a virtual clock.

mod affinity;
mod capacity;
mod health;
mod hedging;
mod output;
mod pick;
mod queue;
mod reload;
mod sharing;
mod status;

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

use super::*;
use crate::canonical::{Abilities, Capability, Fault, Message, Purpose, Request, Role, Tokens};

type Dispatch = super::Dispatch<RouteCore>;
type Pick = super::Pick<RouteCore>;
type Placement = super::Placement<RouteCore>;

const MODEL: &str = "model";
const NAMES: [&str; 3] = ["a", "b", "c"];
const CAPABLE: Capability = Capability {
    abilities: Abilities::all(),
    choices_max: 4,
    top_logprobs_max: 20,
    context_length: 200_000,
    truncates: false,
};

/// A learner with one model, and a clock that moves only when told to.
struct Rig {
    now: Instant,
    learner: Learner,
    routes: RouteSet<RouteCore>,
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
        let mut rig = Self {
            now,
            routes: learner.route_set(MODEL),
            learner,
            prompts: 0,
        };
        rig.reload(specs);
        rig
    }

    /// Sets the model's routes. One that keeps its name keeps its id.
    fn reload(&mut self, specs: Vec<RouteSpec>) {
        let mut former = self.routes.current().to_vec();
        let routes = specs.into_iter().map(|spec| {
            let known = former.extract_if(.., |it| *it.name() == spec.name).next();
            let known = known.map(|route| route.id());
            Arc::new(self.learner.upsert(self.now, &self.routes, known, spec))
        });
        self.routes.replace(routes.collect());
        former.iter().for_each(|it| self.learner.remove(it.id()));
    }

    fn change(&mut self, route: usize, change: impl FnOnce(&mut RouteSpec)) {
        let routes = self.routes.current();
        let mut specs: Vec<_> = routes.iter().map(|it| (*it.spec).clone()).collect();
        change(&mut specs[route]);
        self.reload(specs);
    }

    /// Teaches each route its first-token time in milliseconds, on short prompts.
    fn taught(mut self, first_tokens: &[u64]) -> Self {
        for _ in 0..20 {
            self.round(|route| first_tokens[route]);
        }
        self
    }

    /// Serves one short prompt on every route.
    fn round(&mut self, first_token: impl Fn(usize) -> u64) {
        for route in 0..self.routes.current().len() {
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
        let prefix = self.routes.prefix(workspace, request);
        self.routes.place(self.now, workspace, demand, prefix)
    }

    /// Places a prompt that is like no other.
    fn place(&mut self, workspace: u64, tokens: u32) -> Placement {
        self.prompts += 1;
        let request = chat(&[&self.prompts.to_string()]);
        let (demand, prefix) = (
            request.demand(tokens),
            self.routes.prefix(workspace, &request),
        );
        self.routes.place(self.now, workspace, demand, prefix)
    }

    fn pick(&self, placement: &mut Placement, options: &PickOptions) -> Pick {
        placement.pick(self.now, options, Waker::noop())
    }

    fn first_pick(&self, placement: &mut Placement) -> Pick {
        self.pick(placement, &PickOptions::new(Purpose::First))
    }

    fn send(&mut self, workspace: u64, tokens: u32) -> Dispatch {
        let mut placement = self.place(workspace, tokens);
        go(self.first_pick(&mut placement))
    }

    /// Where a short prompt of this workspace would go.
    fn route_for(&mut self, workspace: u64) -> usize {
        self.send(workspace, 10).index()
    }

    fn send_to(&mut self, route: usize, workspace: u64, tokens: u32) -> Dispatch {
        let mut placement = self.place(workspace, tokens);
        self.force(&mut placement, route)
    }

    fn force(&self, placement: &mut Placement, route: usize) -> Dispatch {
        let others: Vec<_> = (0..NAMES.len()).filter(|&it| it != route).map(id).collect();
        let options = PickOptions {
            barred: &others,
            ..PickOptions::new(Purpose::First)
        };
        go(self.pick(placement, &options))
    }

    /// Gives the first token after so many milliseconds, and a second 20 ms later.
    fn answer(&mut self, dispatch: Dispatch, first_token: u64) {
        self.answer_with(dispatch, first_token, finished(10, None));
    }

    fn answer_with(&mut self, mut dispatch: Dispatch, first_token: u64, end: AttemptEnd) {
        self.now += ms(first_token);
        dispatch.first_token(self.now);
        self.now += ms(20);
        dispatch.progress(self.now, 2);
        dispatch.end(self.now, end);
        self.pass(0);
    }

    /// The learner hears of it only at the next tick.
    fn fail(&mut self, route: usize, workspace: u64, fault: Fault) {
        let dispatch = self.send_to(route, workspace, 10);
        dispatch.end(self.now, AttemptEnd::Failed(fault));
    }

    fn eject(&mut self, route: usize) {
        self.fail(route, 1, Fault::Unreachable);
        self.fail(route, 2, Fault::Unreachable);
        self.pass(0);
    }

    fn report_load(&mut self, route: usize, waiting: u32, running: u32, kv_usage: f32) {
        let load = Load {
            waiting: Some(waiting),
            running: Some(running),
            kv_usage: Some(kv_usage),
        };
        self.learner.observe_load(self.now, id(route), load);
    }

    fn status(&self, route: usize) -> RouteStatus {
        self.learner.status(self.now, id(route)).unwrap()
    }

    fn state(&self, route: usize) -> RouteState {
        self.status(route).state
    }
}

impl Dispatch {
    /// Tests number the routes from 0, in the order in which they were added.
    fn index(&self) -> usize {
        usize::from(self.route().id().0) - 1
    }
}

#[derive(Default)]
struct WakeCount(AtomicU32);

impl Wake for WakeCount {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, SeqCst);
    }
}

/// Routes of one slot each, all taken.
fn full(routes: usize) -> (Rig, Vec<Dispatch>) {
    let mut rig = Rig::with(routes, |specs| {
        specs.iter_mut().for_each(|it| it.max_concurrent = Some(1));
    });
    let held = (0..routes).map(|route| rig.send_to(route, 0, 10)).collect();
    (rig, held)
}

fn waiter(rig: &mut Rig, workspace: u64) -> Placement {
    let mut placement = rig.place(workspace, 10);
    assert!(waits(rig.first_pick(&mut placement)));
    placement
}

fn id(index: usize) -> RouteId {
    RouteId(index as u16 + 1)
}

fn specs(names: &[&str]) -> Vec<RouteSpec> {
    let spec = |&name: &&str| RouteSpec::new(MODEL, name, CAPABLE);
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

fn hedge(barred: &[RouteId]) -> PickOptions<'_> {
    PickOptions {
        racing: true,
        barred,
        ..PickOptions::new(Purpose::Hedge)
    }
}

#[track_caller]
fn go(pick: Pick) -> Dispatch {
    match pick {
        Pick::Go(dispatch) => dispatch,
        Pick::Wait { .. } => panic!("told to wait"),
        Pick::Overloaded => panic!("overloaded"),
        Pick::NoRoute => panic!("nowhere to go"),
    }
}

fn waits(pick: Pick) -> bool {
    matches!(pick, Pick::Wait { .. })
}

fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}
