//! One round for one model: fresh prompts, and one set of the reference's answers for all routes.

use super::distance::DistanceTotals;
use super::probed_route::Question;
use super::sample::Sample;
use super::{Comparison, Finding, Method, ProbedRoute, PromptCorrection, RoundOutcome, prompts};
use crate::canonical::Fault;
use crate::engine::template_switches;
use crate::tokens::Tokenizer;

const PROMPTS_MIN: usize = 6;
const PROMPTS_MAX: usize = 40;
/// The reference answers these twice, the second time from its cache.
const CALIBRATION_PROMPTS: usize = 6;
const COUNTED_PROMPTS: usize = 3;
const OUTPUT_TOKENS: u32 = 10;
/// A reasoning model needs more, since its trace opens with stock phrases and repeats the question.
const TRACE_TOKENS: u32 = 64;
/// Honest hosts differ by a start token or a line break.
const SURPLUS_HONEST_MAX: i64 = 3;
/// A higher limit decides nothing, since even a different model may stay under it.
const LIMIT_USEFUL_MAX: f64 = 0.6;

pub struct VerificationRound<'a> {
    prompts: Vec<String>,
    cap: u32,
    tokenizer: Option<&'a Tokenizer>,
    default_system: String,
    reference: Option<Reference<'a>>,
}

struct Reference<'a> {
    route: ProbedRoute<'a>,
    correction: PromptCorrection,
    noise: DistanceTotals,
    /// Once the reference has failed, the round does not ask it again.
    fault: Option<Fault>,
}

/// Why a round ended with no finding for a route.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Interruption {
    #[error("a probe failed: {0}")]
    Route(Fault),
    #[error("a probe of the reference failed: {0}")]
    Reference(Fault),
}

impl<'a> VerificationRound<'a> {
    /// `default_system` is what the chat template supplies when a request has no system message.
    pub fn new(seed: u64, tokenizer: Option<&'a Tokenizer>, default_system: String) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let prompts = std::iter::repeat_with(|| prompts::generate(&mut random));
        Self {
            prompts: prompts.take(COUNTED_PROMPTS + PROMPTS_MAX).collect(),
            cap: OUTPUT_TOKENS,
            tokenizer,
            default_system,
            reference: None,
        }
    }

    /// Makes `route` the reference. It is checked only against keln's own count of the prompt.
    pub fn trust(&mut self, mut route: ProbedRoute<'a>) -> Result<Finding, Interruption> {
        let first_answer = route.answer(&self.question(0, None));
        if first_answer.as_ref().is_ok_and(|sample| sample.has_trace) {
            self.cap = TRACE_TOKENS;
        }
        let finding = first_answer.map_err(Interruption::Route);
        let finding = finding.and_then(|_| self.examine(&mut route));
        // Calibration needs prompts that the reference has not seen yet.
        self.prompts.rotate_left(COUNTED_PROMPTS);
        let (correction, fault) = match &finding {
            Ok(finding) => (finding.remedy.clone(), None),
            Err(Interruption::Route(fault) | Interruption::Reference(fault)) => {
                (PromptCorrection::default(), Some(*fault))
            }
        };
        self.reference = Some(Reference {
            route,
            correction,
            noise: DistanceTotals::default(),
            fault,
        });
        finding
    }

    pub fn reference_tokens(&self) -> u32 {
        let reference = self.reference.as_ref();
        reference.map_or(0, |reference| reference.route.tokens())
    }

    pub fn examine(&mut self, route: &mut ProbedRoute<'_>) -> Result<Finding, Interruption> {
        let mut correction = self.find_correction(route)?;
        let surplus = correction.surplus;
        let mut comparison = None;
        let (outcome, reason) = match &self.reference {
            None if surplus > 0 => {
                let reason = format!("it counts {surplus} more prompt tokens than the tokenizer");
                (RoundOutcome::Undecided, reason)
            }
            None => (RoundOutcome::Undecided, String::new()),
            Some(reference) => {
                correction.surplus = surplus.saturating_add(reference.correction.surplus);
                if surplus > 0 {
                    let reason = format!("its host adds {surplus} tokens to every prompt");
                    (RoundOutcome::Failed, reason)
                } else {
                    let found = self.compare(route, correction.system.as_deref())?;
                    self.judge(route, comparison.insert(found))
                }
            }
        };
        Ok(Finding {
            outcome,
            reason,
            comparison,
            remedy: correction,
        })
    }

    fn find_correction(
        &mut self,
        route: &mut ProbedRoute<'_>,
    ) -> Result<PromptCorrection, Interruption> {
        let reference = self.reference.as_ref();
        // If the reference needs a system message, every route gets it, or the answers would differ.
        if let Some(system) = reference.and_then(|it| it.correction.system.clone()) {
            let excess = self.excess(route, Some(&system))?;
            return Ok(correction(Some(system), excess));
        }
        // A host's prompt replaces the template's default, and may be the shorter of the two.
        let plain = self.excess(route, None)?;
        if plain == 0 {
            return Ok(PromptCorrection::default());
        }
        let system = self.default_system.clone();
        let explicit = match self.excess(route, Some(&system)) {
            // Some templates refuse a system message.
            Err(
                Interruption::Route(Fault::Rejected(_))
                | Interruption::Reference(Fault::Rejected(_)),
            ) => plain,
            explicit => explicit?,
        };
        // The message is kept if it changes the count. Even if a surplus stays, that surplus is then
        // the same for requests with and without a system message.
        Ok(correction((explicit != plain).then_some(system), explicit))
    }

    /// By how many tokens the route's prompts are steadily longer than they should be, or shorter.
    fn excess(
        &mut self,
        route: &mut ProbedRoute<'_>,
        system: Option<&str>,
    ) -> Result<i64, Interruption> {
        let mut excess = 0_i64;
        for index in 0..COUNTED_PROMPTS {
            let Some(expected) = self.expected_count(route, index, system)? else {
                return Ok(0);
            };
            let answer = route.answer(&self.question(index, system));
            let reported = answer.map_err(Interruption::Route)?.prompt_tokens;
            let difference = i64::from(reported.unwrap_or(expected)) - i64::from(expected);
            if difference.abs() <= SURPLUS_HONEST_MAX || difference.signum() == -excess.signum() {
                return Ok(0);
            }
            excess = std::cmp::max_by_key(excess, difference, |it| it.abs());
        }
        Ok(excess)
    }

    fn expected_count(
        &mut self,
        route: &ProbedRoute<'_>,
        index: usize,
        system: Option<&str>,
    ) -> Result<Option<u32>, Interruption> {
        let question = self.question(index, system);
        if let Some(reference) = &mut self.reference
            && let Some(count) = reference.answer(index, &question)?.prompt_tokens
        {
            return Ok(Some(count));
        }
        let request = question.request();
        let switches = template_switches(route.target.reasoning.as_ref(), request.thinking);
        let tokenizer = self.tokenizer;
        Ok(tokenizer.and_then(|it| it.count_prompt(&request, &switches)))
    }

    /// Asks until the distance is surely on one side of the limit.
    fn compare(
        &mut self,
        route: &mut ProbedRoute<'_>,
        system: Option<&str>,
    ) -> Result<Comparison, Interruption> {
        let mut totals = DistanceTotals::default();
        let mut comparison = Comparison::new(&totals, &totals);
        for index in 0..PROMPTS_MAX {
            let question = self.question(index, system);
            let Some(reference) = &mut self.reference else {
                break;
            };
            let expected = reference.answer(index, &question)?;
            let found = route.answer(&question).map_err(Interruption::Route)?;
            totals.add(&expected, &found);
            comparison = Comparison::new(&totals, &reference.noise);
            let is_settled = comparison.is_surely_over()
                || comparison.is_surely_under()
                || comparison.tokens_compared == 0
                || comparison.limit > LIMIT_USEFUL_MAX;
            if index + 1 >= PROMPTS_MIN && is_settled {
                break;
            }
        }
        Ok(comparison)
    }

    fn judge(&self, route: &ProbedRoute<'_>, comparison: &Comparison) -> (RoundOutcome, String) {
        let (distance, limit, method) = (comparison.distance, comparison.limit, comparison.method);
        let figures = format!(
            "{} distance {distance:.3}, limit {limit:.3}",
            method.as_str()
        );
        let mut sides = self.reference.iter().map(|it| &it.route).chain([route]);
        let (outcome, words) = if comparison.tokens_compared == 0 {
            (RoundOutcome::Undecided, "there was no output to compare")
        } else if method == Method::Greedy && !sides.all(ProbedRoute::can_be_greedy) {
            (RoundOutcome::Undecided, "needs logprobs or `temperature`")
        } else if limit > LIMIT_USEFUL_MAX {
            (RoundOutcome::Undecided, "the reference differs from itself")
        } else if comparison.is_surely_over() {
            (RoundOutcome::Failed, "differs from the reference")
        } else if distance > limit {
            (RoundOutcome::Undecided, "too close to the limit to tell")
        } else {
            (RoundOutcome::Clean, "agrees with the reference")
        };
        (outcome, format!("{words} ({figures})"))
    }

    fn question(&self, index: usize, system: Option<&str>) -> Question {
        Question {
            system: system.map(Into::into),
            prompt: self.prompts[index].clone(),
            cap: self.cap,
        }
    }
}

fn correction(system: Option<String>, excess: i64) -> PromptCorrection {
    let surplus = excess.try_into().unwrap_or(0);
    PromptCorrection { system, surplus }
}

impl Reference<'_> {
    fn answer(&mut self, index: usize, question: &Question) -> Result<Sample, Interruption> {
        if let Some(fault) = self.fault {
            return Err(Interruption::Reference(fault));
        }
        let answer = self.calibrated_answer(index, question);
        self.fault = answer.as_ref().err().copied();
        self.fault
            .take_if(|fault| matches!(fault, Fault::Rejected(_)));
        answer.map_err(Interruption::Reference)
    }

    fn calibrated_answer(&mut self, index: usize, question: &Question) -> Result<Sample, Fault> {
        let is_new = !self.route.has_answered(question);
        let first = self.route.answer(question)?;
        if is_new && index < CALIBRATION_PROMPTS {
            self.noise.add(&first, &self.route.answer_afresh(question)?);
        }
        Ok(first)
    }
}
