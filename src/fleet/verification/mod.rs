//! Decides when routes are verified, and puts the verdicts into effect.

mod inquiry;
mod live;
mod once;
mod report;
mod sharing;

use std::collections::HashMap;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use tracing::info;

pub use once::{Progress, Verified, verify};
pub use report::{Verdict, Verification};
pub use sharing::reconcile;

use super::link::Link;
use super::lock;
use super::plan::{Member, Plan};
use super::registry::Fleet;
use crate::store::Store;
use crate::tokens::TokenizerSource;
use crate::verify::{ProbeBudget, VerificationRecord, VerifySettings};
use live::Live;

const TICK: Duration = Duration::from_millis(250);
/// Other gateways and `keln verify` write verdicts too.
const SHARING_INTERVAL: Duration = Duration::from_secs(2);

/// What verification keeps of a route.
#[derive(Clone, Default)]
pub struct VerificationState {
    record: Option<VerificationRecord>,
    /// Why the latest round said nothing, or cannot begin.
    obstacle: Option<String>,
    due_at: Option<Instant>,
    /// Live output has failed validation since the last round.
    is_provoked: bool,
    provoked_at: Option<Instant>,
    budget: ProbeBudget,
    rounds: u64,
    tokens: u64,
}

impl VerificationState {
    pub fn call_for_a_round(&mut self, at: Instant) {
        self.due_at = Some(self.due_at.map_or(at, |due| due.min(at)));
    }

    fn adopt(&mut self, record: VerificationRecord) {
        if record.standing.awaits_confirmation() {
            self.call_for_a_round(Instant::now());
        }
        (self.record, self.obstacle) = (Some(record), None);
    }

    /// Whether a round begins now. The reference's budget must allow it too.
    fn take_turn(
        &mut self,
        now: Instant,
        reference: ProbeBudget,
        settings: &VerifySettings,
    ) -> bool {
        let budgets = [self.budget, reference];
        let is_rested = |at| now >= at + settings.short_pause();
        let is_extra = self.is_provoked
            && self.provoked_at.is_none_or(is_rested)
            && budgets.iter().all(|it| it.allows_an_extra_round(now));
        if !is_extra && self.due_at.is_none_or(|at| now < at) {
            return false;
        }
        if !budgets.iter().all(|it| it.allows_a_round(now)) {
            self.obstacle = Some("`tokens_per_hour` is spent".into());
            return false;
        }
        if std::mem::take(&mut self.is_provoked) {
            self.provoked_at = Some(now);
        }
        self.due_at = None;
        true
    }
}

/// The gateway's hold on the thread that schedules rounds.
pub struct Verifier {
    is_retired: Arc<AtomicBool>,
}

impl Verifier {
    /// Begins no more rounds, since a successor's config may differ. Its verdicts still apply.
    pub fn retire(&self) {
        self.is_retired.store(true, Ordering::Relaxed);
    }
}

pub fn start(fleet: &Arc<Fleet>, store: Store) -> io::Result<Verifier> {
    let is_retired = Arc::new(AtomicBool::new(false));
    let mut scheduler = Scheduler {
        is_retired: is_retired.clone(),
        fleet: fleet.clone(),
        store: Arc::new(Mutex::new(store)),
        share_at: Instant::now(),
        timetables: HashMap::new(),
    };
    let named = thread::Builder::new().name("keln-verify".into());
    let run = move || {
        loop {
            thread::sleep(TICK);
            scheduler.tick();
        }
    };
    named.spawn(run).map(|_| Verifier { is_retired })
}

struct Scheduler {
    is_retired: Arc<AtomicBool>,
    fleet: Arc<Fleet>,
    store: Arc<Mutex<Store>>,
    share_at: Instant,
    /// For the models that have something to be compared with.
    timetables: HashMap<String, Timetable>,
}

#[derive(Default)]
struct Timetable {
    /// The reference, tokenizer and settings under which `regular_at` was set.
    basis: Option<(Option<String>, Option<TokenizerSource>, VerifySettings)>,
    regular_at: Option<Instant>,
    /// A model has a thread for its round, so that a route that hangs delays no other model.
    round: Option<JoinHandle<()>>,
}

impl Scheduler {
    fn tick(&mut self) {
        let plan = self.fleet.plan();
        let mut former = std::mem::take(&mut self.timetables);
        for (index, model) in plan.config.models.iter().enumerate() {
            if model.is_verifiable() {
                let mut timetable = former.remove(&model.id).unwrap_or_default();
                self.advance(&plan, index, &mut timetable);
                self.timetables.insert(model.id.clone(), timetable);
            }
        }
        if !self.timetables.is_empty() && Instant::now() >= self.share_at {
            self.share(&plan);
            self.share_at = Instant::now() + SHARING_INTERVAL;
        }
    }

    fn advance(&self, plan: &Arc<Plan>, index: usize, timetable: &mut Timetable) {
        let is_running = timetable.round.as_ref().is_some_and(|it| !it.is_finished());
        if is_running || self.is_retired.load(Ordering::Relaxed) {
            return;
        }
        let (now, model, settings) = (
            Instant::now(),
            &plan.config.models[index],
            plan.config.verify,
        );
        let reference = model.reference().map(|route| route.name.clone());
        let basis = Some((reference, model.tokenizer.clone(), settings));
        let is_regular = timetable.basis != basis || timetable.regular_at <= Some(now);
        if is_regular {
            timetable.basis = basis;
            timetable.regular_at = Some(now + settings.pause(fastrand::f64()));
        }
        for Member { link, .. } in plan.members_of(index) {
            let mut state = self.fleet.state();
            let invalid = state.learner.take_invalid_outputs(link.id());
            let dossier = &mut link.knowledge().dossier;
            dossier.is_provoked |= invalid > 0;
            if is_regular {
                dossier.call_for_a_round(now);
            }
        }

        let due = take_due_routes(plan, index, now);
        timetable.round = None;
        if due.is_empty() {
            return;
        }
        let host = Live::new(&self.fleet, &self.store, settings);
        let plan = plan.clone();
        let is_due = move |member: &Member| due.iter().any(|it| Arc::ptr_eq(it, member.link));
        let round = move || inquiry::run(&plan, index, is_due, &host);
        // If no thread can be had, the next regular round makes up for it.
        let named = thread::Builder::new().name("keln-round".into());
        timetable.round = named.spawn(round).ok();
    }

    fn share(&self, plan: &Plan) {
        // The ledger reports a database that is down.
        let news = reconcile(&mut lock(&self.store), plan).unwrap_or_default();
        for member in news {
            self.fleet.refresh(member.link);
            let (model, route) = (&*member.link.model, &*member.link.route);
            let Verification {
                verdict, reason, ..
            } = member.profile().verification();
            info!(
                model,
                route,
                verdict = verdict.as_str(),
                reason,
                "verified elsewhere"
            );
        }
    }
}

fn take_due_routes(plan: &Plan, index: usize, now: Instant) -> Vec<Arc<Link>> {
    let is_ready = |member: &Member| {
        let is_studied = member.link.knowledge().findings.is_some();
        member.route.probe && !member.route.drain && is_studied && !member.link.is_down()
    };
    let reference = inquiry::reference(plan, index);
    let is_reference_ready = reference.is_none_or(|it| is_ready(&it));
    let budget = reference.map(|it| it.link.knowledge().dossier.budget);
    let due = plan.members_of(index).filter(is_ready).filter(|member| {
        let dossier = &mut member.link.knowledge().dossier;
        if !is_reference_ready && dossier.due_at.is_some_and(|at| at <= now) {
            dossier.obstacle = Some("the reference is not ready".into());
        }
        is_reference_ready
            && dossier.take_turn(now, budget.unwrap_or_default(), &plan.config.verify)
    });
    due.map(|member| member.link.clone()).collect()
}
