//! One round for one model. Each route answers a question once, and that answer is compared with
//! those of the other routes and with the route's own earlier one.

use std::collections::BTreeMap;

use super::distance::DistanceTotals;
use super::finding::{Basis, Finding, PromptCorrection, RoundOutcome};
use super::injection::PromptCounter;
use super::judgement::{Evidence, Judgement, PastUpdate, judge_peers};
use super::participant::{AskAll, Authority, Participant, Participants};
use super::past::PastAnswers;
use super::question::QuestionKind::{self, Long, Short, Story, Tools};
use super::question::{Question, QuestionSource};
use super::relation::{Distances, Measurement, Relation, Tolerance};
use crate::canonical::{Abilities, Fault};
use crate::tokens::Tokenizer;

/// Every round asks one new short question, and then these.
const OPENING: [QuestionKind; 6] = [Short, Short, Short, Long, Tools, Story];
/// A model's first round asks this many more, so that the routes have a past to be compared with.
const FIRST_ROUND_QUESTIONS: usize = 4;
/// A route whose noise is unknown answers this many questions twice, the second time from its cache.
const CALIBRATION_QUESTIONS: usize = 6;
/// These bound the questions that are added while a comparison cannot tell.
const REMEMBERED_QUESTIONS_MAX: usize = 16;
const SHORT_QUESTIONS_MAX: u32 = 36;
const COSTLY_QUESTIONS_MAX: u32 = 6;

pub struct RoundSetup<'a> {
    pub seed: u64,
    pub tokenizer: Option<&'a Tokenizer>,
    /// What the chat template supplies when a request has no system message.
    pub default_system: &'a str,
    /// The model has a voter that takes no part, since it is down or has spent its budget.
    pub lacks_a_voter: bool,
    pub ask_all: AskAll,
}

pub struct RouteResult {
    pub finding: Result<Finding, Interruption>,
    /// What the round cost on this route, in prompt and output tokens.
    pub tokens: u32,
    /// What later rounds compare the route with.
    pub past: PastAnswers,
    /// The route's answers have changed, and the new ones are accepted.
    pub is_upgraded: bool,
}

/// Why a round ended with no finding for a route.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Interruption {
    #[error("a probe failed: {0}")]
    Route(Fault),
    #[error("a probe of the reference failed: {0}")]
    Reference(Fault),
}

/// Returns a result for each participant, or `None` for one that the round did not need.
pub fn run_round(setup: &RoundSetup<'_>, all: Vec<Participant<'_>>) -> Vec<Option<RouteResult>> {
    let mut round = Round::new(setup, all);
    if round.open() {
        round.correct_prompts();
        round.ask_opening_questions();
        round.ask_until_pasts_tell();
        round.ask_until_pairs_tell();
    }
    round.conclude()
}

struct Round<'r, 'a> {
    setup: &'r RoundSetup<'r>,
    participants: Participants<'a>,
    questions: QuestionSource,
    corrections: Vec<PromptCorrection>,
    /// Each route against its own past.
    pasts: Vec<Distances>,
    /// Each route against each standard, by the positions of both.
    pairs: BTreeMap<(usize, usize), Distances>,
}

impl<'r, 'a> Round<'r, 'a> {
    fn new(setup: &'r RoundSetup<'r>, mut all: Vec<Participant<'a>>) -> Self {
        // If only excluded routes are left, they judge each other afresh.
        if !setup.lacks_a_voter && all.iter().all(|it| it.authority == Authority::Excluded) {
            all.iter_mut()
                .for_each(|it| it.authority = Authority::Voter);
        }
        let context_length = all.iter().map(|it| it.route.traits.context_length).min();
        let remembered = all.iter().flat_map(|it| it.past.questions());
        let ask_all = setup.ask_all;
        Self {
            setup,
            questions: QuestionSource::new(setup.seed, context_length.unwrap_or(0), remembered),
            corrections: vec![PromptCorrection::default(); all.len()],
            pasts: vec![Distances::default(); all.len()],
            pairs: BTreeMap::new(),
            participants: Participants { all, ask_all },
        }
    }

    /// Returns whether the round can go on. The routes that it depends on are asked first, so that
    /// the others pay nothing for a round that breaks off at once.
    fn open(&mut self) -> bool {
        let participants = &mut self.participants;
        let needed = match participants.reference() {
            Some(reference) => vec![reference],
            None => participants.select(|it| it.is_due),
        };
        participants.ask(&needed, &self.questions.numbered(Short, 0, None));
        let routes = || participants.all.iter().map(|it| &it.route);
        if !routes().any(|it| it.has_answered()) {
            return false;
        }
        if routes()
            .flat_map(|it| it.samples())
            .any(|(_, it)| it.has_trace)
        {
            self.questions.make_room_for_traces();
        }
        participants.ask(
            &participants.working(),
            &self.questions.numbered(Short, 0, None),
        );
        true
    }

    fn correct_prompts(&mut self) {
        let mut counter = PromptCounter {
            participants: &mut self.participants,
            questions: &self.questions,
            tokenizer: self.setup.tokenizer,
            default_system: self.setup.default_system,
        };
        self.corrections = counter.corrections();
        // If one route needs a system message, all get it, or their answers would differ.
        self.questions.system = self.corrections.iter().find_map(|it| it.system.clone());
    }

    fn ask_opening_questions(&mut self) {
        let (routes, participants) = (self.participants.working(), &self.participants);
        let has_reference = participants.reference().is_some();
        if has_reference && routes.len() == 1 {
            return;
        }
        let is_first = !has_reference && participants.all.iter().all(|it| it.past.is_empty());
        let uncalibrated = participants.select(|it| match it.authority {
            Authority::Reference => true,
            Authority::Voter => !has_reference && it.past.is_empty(),
            Authority::Excluded => false,
        });
        let has_tools = participants
            .all
            .iter()
            .any(|it| it.route.can(Abilities::TOOLS));
        let mut random = fastrand::Rng::with_seed(self.setup.seed);

        let mut questions = vec![self.questions.next_new(Short)];
        let more = [Short; FIRST_ROUND_QUESTIONS]
            .into_iter()
            .filter(|_| is_first);
        for kind in OPENING.into_iter().chain(more) {
            let kind = if kind == Tools && !has_tools {
                Short
            } else {
                kind
            };
            let is_remembered = matches!(kind, Short | Story) || random.bool();
            let remembered = self
                .questions
                .next_remembered(|it| is_remembered && it.kind == kind);
            questions.push(remembered.unwrap_or_else(|| self.questions.next_new(kind)));
        }
        for (number, question) in questions.iter().enumerate() {
            self.ask(&routes, question);
            if number < CALIBRATION_QUESTIONS {
                self.calibrate(&uncalibrated, question);
            }
        }
    }

    fn calibrate(&mut self, routes: &[usize], question: &Question) {
        self.participants.ask_again(routes, question);
        for &index in routes {
            let Participant { route, past, .. } = &mut self.participants.all[index];
            if let [first, second] = Vec::from_iter(route.answers_to(question))[..] {
                let stock_bytes = route.stock_bytes(question, first);
                past.noise
                    .add(DistanceTotals::between(first, second, stock_bytes));
            }
        }
    }

    fn ask_until_pasts_tell(&mut self) {
        for _ in 0..REMEMBERED_QUESTIONS_MAX {
            let wanted = QuestionKind::ALL.map(|kind| {
                let mut routes = self.participants.working();
                routes.retain(|&it| self.pasts[it].wants(kind, &self.tolerance(it, it)));
                routes
            });
            let all = &self.participants.all;
            let askers = |question: &Question| {
                let mut routes = wanted[question.kind as usize].clone();
                routes.retain(|&it| all[it].past.answer(question).is_some());
                routes
            };
            let Some(question) = self.questions.next_remembered(|it| !askers(it).is_empty()) else {
                return;
            };
            let routes = askers(&question);
            self.ask(&routes, &question);
        }
    }

    fn ask_until_pairs_tell(&mut self) {
        while let Some((kind, routes)) = QuestionKind::ALL
            .into_iter()
            .find_map(|it| self.undecided(it))
        {
            let question = self.questions.next_new(kind);
            self.ask(&routes, &question);
        }
    }

    /// The routes of the pairs that need another question of this kind, if one may be asked.
    fn undecided(&self, kind: QuestionKind) -> Option<(QuestionKind, Vec<usize>)> {
        let max = if kind == Short {
            SHORT_QUESTIONS_MAX
        } else {
            COSTLY_QUESTIONS_MAX
        };
        let works = |index: usize| self.participants.all[index].route.fault.is_none();
        let pairs = self
            .pairs
            .iter()
            .filter(|&(&(route, standard), distances)| {
                works(route)
                    && works(standard)
                    && distances.wants(kind, &self.tolerance(route, standard))
            });
        let mut routes = Vec::from_iter(pairs.flat_map(|(&pair, _)| <[usize; 2]>::from(pair)));
        routes.sort_unstable();
        routes.dedup();
        (!routes.is_empty() && self.questions.given(kind) < max).then_some((kind, routes))
    }

    /// Asks the routes, and measures their answers.
    fn ask(&mut self, routes: &[usize], question: &Question) {
        self.participants.ask(routes, question);
        let (all, reference) = (&self.participants.all, self.participants.reference());
        let answers = routes
            .iter()
            .filter_map(|&it| Some((it, all[it].route.answers_to(question).next()?)));
        let answers = Vec::from_iter(answers);
        // A remembered question may lack the system message that a route needs now.
        let is_fair = |it: usize| {
            question.system == self.questions.system || self.corrections[it].system.is_none()
        };
        for &(standard, expected) in &answers {
            let Participant {
                route,
                past,
                authority,
                ..
            } = &all[standard];
            let stock_bytes = route.stock_bytes(question, expected);
            if let Some(earlier) = past.answer(question) {
                self.pasts[standard].add(question.kind, earlier, expected, stock_bytes);
            }
            let is_standard = reference.map_or(*authority == Authority::Voter, |it| it == standard);
            for &(other, found) in answers.iter().filter(|it| is_standard && it.0 != standard) {
                // Honest engines may render tools differently, which shows in the prompt's length.
                let is_same_prompt = question.kind != Tools
                    || (found.prompt_tokens.is_some()
                        && found.prompt_tokens == expected.prompt_tokens);
                if is_same_prompt && is_fair(standard) && is_fair(other) {
                    let distances = self.pairs.entry((other, standard)).or_default();
                    distances.add(question.kind, expected, found, stock_bytes);
                }
            }
        }
    }

    fn tolerance(&self, route: usize, standard: usize) -> Tolerance {
        let sides = [route, standard].map(|it| &self.participants.all[it].route);
        Tolerance {
            noise: self.participants.all[standard].past.noise,
            can_be_greedy: sides.iter().all(|it| it.can(Abilities::TEMPERATURE)),
            may_penalize: route != standard && sides.iter().any(|it| it.traits.may_penalize),
            is_own_past: route == standard,
        }
    }

    fn measure(&self, route: usize, standard: usize) -> Option<Measurement> {
        let distances = self.pairs.get(&(route, standard))?;
        Some(distances.measure(&self.tolerance(route, standard)))
    }

    fn measure_past(&self, route: usize) -> Measurement {
        self.pasts[route].measure(&self.tolerance(route, route))
    }

    fn judge_by_reference(&self, route: usize, reference: usize) -> Judgement {
        let surplus = self.corrections[route].surplus;
        match self.measure(route, reference) {
            _ if surplus > 0 && route != reference => {
                let reason = format!("its host adds {surplus} tokens to every prompt");
                Judgement::without_comparison(RoundOutcome::Failed, reason)
            }
            Some(measurement) => Judgement::against("the reference", &measurement),
            None => Judgement::without_comparison(RoundOutcome::Undecided, String::new()),
        }
    }

    fn judge(&self, routes: &[usize]) -> Vec<Judgement> {
        if let Some(reference) = self.participants.reference() {
            return Vec::from_iter(
                routes
                    .iter()
                    .map(|&it| self.judge_by_reference(it, reference)),
            );
        }
        let all = &self.participants.all;
        let evidence = routes.iter().map(|&route| Evidence {
            name: &all[route].name,
            is_voter: all[route].authority == Authority::Voter,
            past: self.measure_past(route),
            peers: Vec::from_iter(routes.iter().map(|&peer| self.measure(route, peer))),
        });
        let has_dropped_out =
            |it: &Participant<'_>| it.authority == Authority::Voter && it.route.fault.is_some();
        let is_everyone = !self.setup.lacks_a_voter && !all.iter().any(has_dropped_out);
        judge_peers(&Vec::from_iter(evidence), is_everyone)
    }

    fn conclude(self) -> Vec<Option<RouteResult>> {
        let all = &self.participants.all;
        let reference_fault = self
            .participants
            .reference()
            .and_then(|it| all[it].route.fault);
        let judged = self
            .participants
            .select(|it| it.route.fault.is_none() && it.route.has_answered());
        let mut judgements = BTreeMap::from_iter(judged.iter().copied().zip(self.judge(&judged)));
        let results = all.iter().enumerate().map(|(index, participant)| {
            let own_fault = participant.route.fault.map(Interruption::Route);
            match own_fault.or(reference_fault.map(Interruption::Reference)) {
                Some(interruption) => Some(RouteResult {
                    finding: Err(interruption),
                    tokens: participant.route.tokens,
                    past: participant.past.clone(),
                    is_upgraded: false,
                }),
                None => Some(self.result(index, judgements.remove(&index)?)),
            }
        });
        results.collect()
    }

    fn result(&self, index: usize, judgement: Judgement) -> RouteResult {
        let reference = self.participants.reference();
        let (mut remedy, mut reason) = (self.corrections[index].clone(), judgement.reason);
        match reference.filter(|&it| it != index) {
            Some(reference) => {
                remedy.surplus = remedy
                    .surplus
                    .saturating_add(self.corrections[reference].surplus);
            }
            None if remedy.surplus > 0 => {
                reason += if reason.is_empty() { "" } else { "; " };
                reason += &format!(
                    "it counts {} more prompt tokens than the tokenizer",
                    remedy.surplus
                );
            }
            None => {}
        }
        RouteResult {
            finding: Ok(Finding {
                outcome: judgement.outcome,
                reason,
                comparison: judgement.comparison,
                remedy,
                basis: reference.map_or(Basis::Peers, |_| Basis::Reference),
                is_disputed: judgement.is_disputed,
            }),
            tokens: self.participants.all[index].route.tokens,
            past: self.updated_past(index, judgement.past),
            is_upgraded: judgement.past == PastUpdate::Replace
                && self.measure_past(index).relation == Relation::Differs,
        }
    }

    fn updated_past(&self, index: usize, update: PastUpdate) -> PastAnswers {
        let Participant { route, past, .. } = &self.participants.all[index];
        let mut past = past.clone();
        match update {
            PastUpdate::Keep => return past,
            PastUpdate::Forget => return PastAnswers::default(),
            PastUpdate::Replace => past.forget(),
            // Noise grows with an engine's load, so it follows what later rounds see.
            PastUpdate::Extend => {
                past.noise = past.noise.halved();
                past.noise.add(self.pasts[index].total());
            }
        }
        route
            .samples()
            .for_each(|(question, sample)| past.remember(question, sample));
        past
    }
}
