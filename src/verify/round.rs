//! One round for one model: fresh prompts, and one set of the reference's answers for all routes.

use super::distance::Tally;
use super::sample::Sample;
use super::subject::Question;
use super::{Comparison, Finding, Method, Remedy, RoundOutcome, Subject, prompts};
use crate::canonical::Fault;
use crate::engine::template_switches;
use crate::tokens::Tokenizer;

const PROMPTS_MIN: usize = 6;
const PROMPTS_MAX: usize = 40;
/// The reference answers these twice, the second time from its cache.
const CALIBRATION_PROMPTS: usize = 6;
const COUNTED_PROMPTS: usize = 3;
const OUTPUT_TOKENS: u32 = 10;
/// A trace opens with stock phrases, and then repeats the question.
const TRACE_TOKENS: u32 = 64;
/// Honest hosts differ by a start token or a line break.
const SURPLUS_HONEST_MAX: i64 = 3;
/// Not even another model is sure to be further away.
const LIMIT_USEFUL_MAX: f64 = 0.6;

pub struct Round<'a> {
    prompts: Vec<String>,
    cap: u32,
    tokenizer: Option<&'a Tokenizer>,
    default_system: String,
    reference: Option<Reference<'a>>,
}

struct Reference<'a> {
    subject: Subject<'a>,
    remedy: Remedy,
    noise: Tally,
    /// It is not waited for a second time.
    fault: Option<Fault>,
}

/// Why a round says nothing of a route.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Interruption {
    #[error("a probe failed: {0}")]
    Route(Fault),
    #[error("a probe of the reference failed: {0}")]
    Reference(Fault),
}

impl<'a> Round<'a> {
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

    /// Makes `subject` the reference. Only our own count of the prompt can find fault with it.
    pub fn trust(&mut self, mut subject: Subject<'a>) -> Result<Finding, Interruption> {
        let trial = subject.answer(&self.question(0, None));
        if trial.as_ref().is_ok_and(|sample| sample.has_trace) {
            self.cap = TRACE_TOKENS;
        }
        let finding = trial.map_err(Interruption::Route);
        let finding = finding.and_then(|_| self.examine(&mut subject));
        // Calibration needs prompts that the reference has not seen yet.
        self.prompts.rotate_left(COUNTED_PROMPTS);
        let (remedy, fault) = match &finding {
            Ok(finding) => (finding.remedy.clone(), None),
            Err(Interruption::Route(fault) | Interruption::Reference(fault)) => {
                (Remedy::default(), Some(*fault))
            }
        };
        self.reference = Some(Reference {
            subject,
            remedy,
            noise: Tally::default(),
            fault,
        });
        finding
    }

    pub fn reference_tokens(&self) -> u32 {
        let reference = self.reference.as_ref();
        reference.map_or(0, |reference| reference.subject.tokens())
    }

    pub fn examine(&mut self, subject: &mut Subject<'_>) -> Result<Finding, Interruption> {
        let mut remedy = self.remedy(subject)?;
        let surplus = remedy.surplus;
        let mut comparison = None;
        let (outcome, reason) = match &self.reference {
            None if surplus > 0 => {
                let reason = format!("it counts {surplus} more prompt tokens than the tokenizer");
                (RoundOutcome::Undecided, reason)
            }
            None => (RoundOutcome::Undecided, String::new()),
            Some(reference) => {
                remedy.surplus = surplus.saturating_add(reference.remedy.surplus);
                if surplus > 0 {
                    let reason = format!("its host adds {surplus} tokens to every prompt");
                    (RoundOutcome::Failed, reason)
                } else {
                    let found = self.compare(subject, remedy.system.as_deref())?;
                    self.judge(subject, comparison.insert(found))
                }
            }
        };
        Ok(Finding {
            outcome,
            reason,
            comparison,
            remedy,
        })
    }

    fn remedy(&mut self, subject: &mut Subject<'_>) -> Result<Remedy, Interruption> {
        let reference = self.reference.as_ref();
        // What the reference is always sent, all routes are, or they would not answer alike.
        if let Some(system) = reference.and_then(|it| it.remedy.system.clone()) {
            let excess = self.excess(subject, Some(&system))?;
            return Ok(remedy(Some(system), excess));
        }
        // A host's prompt replaces the template's default, and may be the shorter of the two.
        let plain = self.excess(subject, None)?;
        if plain == 0 {
            return Ok(Remedy::default());
        }
        let system = self.default_system.clone();
        let explicit = match self.excess(subject, Some(&system)) {
            // Some templates refuse a system message.
            Err(
                Interruption::Route(Fault::Rejected) | Interruption::Reference(Fault::Rejected),
            ) => plain,
            explicit => explicit?,
        };
        // If a surplus stays, the message is still of use where it makes it the same for everyone.
        Ok(remedy((explicit != plain).then_some(system), explicit))
    }

    /// By how many tokens the route's prompts are steadily longer than they should be, or shorter.
    fn excess(
        &mut self,
        subject: &mut Subject<'_>,
        system: Option<&str>,
    ) -> Result<i64, Interruption> {
        let mut excess = 0_i64;
        for index in 0..COUNTED_PROMPTS {
            let Some(expected) = self.expected_count(subject, index, system)? else {
                return Ok(0);
            };
            let answer = subject.answer(&self.question(index, system));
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
        subject: &Subject<'_>,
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
        let switches = template_switches(subject.target.reasoning.as_ref(), request.thinking);
        let tokenizer = self.tokenizer;
        Ok(tokenizer.and_then(|it| it.count_prompt(&request, &switches)))
    }

    /// Asks until the distance is surely on one side of the limit.
    fn compare(
        &mut self,
        subject: &mut Subject<'_>,
        system: Option<&str>,
    ) -> Result<Comparison, Interruption> {
        let mut tally = Tally::default();
        let mut comparison = Comparison::new(&tally, &tally);
        for index in 0..PROMPTS_MAX {
            let question = self.question(index, system);
            let Some(reference) = &mut self.reference else {
                break;
            };
            let expected = reference.answer(index, &question)?;
            let found = subject.answer(&question).map_err(Interruption::Route)?;
            tally.add(&expected, &found);
            comparison = Comparison::new(&tally, &reference.noise);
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

    fn judge(&self, subject: &Subject<'_>, comparison: &Comparison) -> (RoundOutcome, String) {
        let (distance, limit, method) = (comparison.distance, comparison.limit, comparison.method);
        let figures = format!(
            "{} distance {distance:.3}, limit {limit:.3}",
            method.as_str()
        );
        let mut sides = self.reference.iter().map(|it| &it.subject).chain([subject]);
        let (outcome, words) = if comparison.tokens_compared == 0 {
            (RoundOutcome::Undecided, "there was no output to compare")
        } else if method == Method::Greedy && !sides.all(Subject::can_be_greedy) {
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

fn remedy(system: Option<String>, excess: i64) -> Remedy {
    let surplus = excess.try_into().unwrap_or(0);
    Remedy { system, surplus }
}

impl Reference<'_> {
    fn answer(&mut self, index: usize, question: &Question) -> Result<Sample, Interruption> {
        if let Some(fault) = self.fault {
            return Err(Interruption::Reference(fault));
        }
        let answer = self.calibrated_answer(index, question);
        self.fault = answer.as_ref().err().copied();
        self.fault.take_if(|fault| *fault == Fault::Rejected);
        answer.map_err(Interruption::Reference)
    }

    fn calibrated_answer(&mut self, index: usize, question: &Question) -> Result<Sample, Fault> {
        let is_new = !self.subject.has_answered(question);
        let first = self.subject.answer(question)?;
        if is_new && index < CALIBRATION_PROMPTS {
            self.noise
                .add(&first, &self.subject.answer_afresh(question)?);
        }
        Ok(first)
    }
}
