//! Finds a system prompt that a host adds, by the prompt tokens that the route reports.

use super::finding::PromptCorrection;
use super::participant::{Authority, Participants};
use super::question::{Question, QuestionKind, QuestionSource};
use crate::engine::template_switches;
use crate::tokens::Tokenizer;

const COUNTED_PROMPTS: u32 = 3;
/// Honest hosts differ by a start token or a line break.
const SURPLUS_HONEST_MAX: u32 = 3;

pub struct PromptCounter<'r, 'a> {
    pub participants: &'r mut Participants<'a>,
    pub questions: &'r QuestionSource,
    pub tokenizer: Option<&'r Tokenizer>,
    /// What the chat template supplies when a request has no system message.
    pub default_system: &'r str,
}

impl PromptCounter<'_, '_> {
    /// Each route's correction. Its surplus is over the reference's count, or else the tokenizer's.
    pub fn corrections(&mut self) -> Vec<PromptCorrection> {
        let routes = 0..self.participants.all.len();
        if let Some(reference) = self.participants.reference() {
            let own = self.correction(reference, None);
            let corrections = routes.map(|route| match &own.system {
                _ if route == reference => own.clone(),
                // If the reference needs a system message, every route gets it.
                Some(system) => {
                    let excess = self.excess(route, Some(reference), Some(system));
                    correction(Some(system.clone()), excess.unwrap_or(0))
                }
                None => self.correction(route, Some(reference)),
            });
            return corrections.collect();
        }
        let Some(typical) = self.typical_route().filter(|_| self.tokenizer.is_none()) else {
            return routes.map(|route| self.correction(route, None)).collect();
        };
        // No count of a mere majority changes what clients pay, so only a whole remedy is kept.
        let corrections = routes.map(|route| self.correction(route, Some(typical)));
        let whole = corrections.map(|it| Some(it).filter(|it| it.surplus == 0));
        whole.map(Option::unwrap_or_default).collect()
    }

    /// A voter whose count most voters share.
    fn typical_route(&self) -> Option<usize> {
        let question = self.question(0, None);
        let voters = self
            .participants
            .select(|it| it.authority == Authority::Voter);
        let counts = voters
            .iter()
            .filter_map(|&it| Some((it, self.reported(it, &question)?)));
        let counts = Vec::from_iter(counts);
        let is_typical = |count: u32| {
            let alike = counts
                .iter()
                .filter(|it| it.1.abs_diff(count) <= SURPLUS_HONEST_MAX);
            alike.count() * 2 > counts.len()
        };
        counts.iter().find(|it| is_typical(it.1)).map(|it| it.0)
    }

    fn correction(&mut self, route: usize, standard: Option<usize>) -> PromptCorrection {
        // A host's prompt replaces the template's default, and may be the shorter of the two.
        let plain = self.excess(route, standard, None).unwrap_or(0);
        if plain == 0 {
            return PromptCorrection::default();
        }
        let system = self.default_system;
        // Some templates refuse a system message.
        let explicit = self.excess(route, standard, Some(system)).unwrap_or(plain);
        // The message is kept if it changes the count. Even if a surplus stays, that surplus is then
        // the same for requests with and without a system message.
        correction((explicit != plain).then(|| system.into()), explicit)
    }

    /// By how many tokens the route's prompts are steadily longer than they should be, or shorter.
    /// `None` if a count is missing.
    fn excess(
        &mut self,
        route: usize,
        standard: Option<usize>,
        system: Option<&str>,
    ) -> Option<i64> {
        let mut excess = 0_i64;
        for number in 0..COUNTED_PROMPTS {
            let question = self.question(number, system);
            self.participants.ask(standard.as_slice(), &question);
            let expected = standard.and_then(|it| self.reported(it, &question));
            let expected = expected.or_else(|| self.own_count(route, &question))?;
            self.participants.ask(&[route], &question);
            let difference = i64::from(self.reported(route, &question)?) - i64::from(expected);
            if difference.abs() <= SURPLUS_HONEST_MAX.into()
                || difference.signum() == -excess.signum()
            {
                return Some(0);
            }
            excess = std::cmp::max_by_key(excess, difference, |it| it.abs());
        }
        Some(excess)
    }

    fn reported(&self, route: usize, question: &Question) -> Option<u32> {
        let route = &self.participants.all[route].route;
        route.answers_to(question).next()?.prompt_tokens
    }

    fn own_count(&self, route: usize, question: &Question) -> Option<u32> {
        let (request, target) = (
            question.request(),
            &self.participants.all[route].route.target,
        );
        let switches = template_switches(target.reasoning.as_ref(), request.thinking);
        self.tokenizer?.count_prompt(&request, &switches)
    }

    fn question(&self, number: u32, system: Option<&str>) -> Question {
        self.questions.numbered(QuestionKind::Short, number, system)
    }
}

fn correction(system: Option<String>, excess: i64) -> PromptCorrection {
    let surplus = excess.try_into().unwrap_or(0);
    PromptCorrection { system, surplus }
}
