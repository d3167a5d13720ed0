//! A route's earlier answers to synthetic prompts, which later rounds compare it with.

use serde::{Deserialize, Serialize};

use super::distance::DistanceTotals;
use super::question::Question;
use super::sample::Sample;

/// The oldest answers give way to new ones, so that no prompt stays in use for long.
const ANSWERS_MAX: usize = 32;

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct PastAnswers {
    /// The oldest comes first.
    answers: Vec<(Question, Sample)>,
    /// How much the route differs from itself.
    pub(super) noise: DistanceTotals,
}

impl PastAnswers {
    pub fn is_empty(&self) -> bool {
        self.answers.is_empty()
    }

    pub(super) fn questions(&self) -> impl Iterator<Item = &Question> {
        self.answers.iter().map(|(question, _)| question)
    }

    pub(super) fn answer(&self, question: &Question) -> Option<&Sample> {
        let found = self.answers.iter().find(|(known, _)| known == question);
        found.map(|(_, sample)| sample)
    }

    /// An earlier answer is kept, so that a slow drift adds up.
    pub(super) fn remember(&mut self, question: &Question, sample: &Sample) {
        if self.answer(question).is_none() {
            self.answers.push((question.clone(), sample.clone()));
        }
        if self.answers.len() > ANSWERS_MAX {
            self.answers.remove(0);
        }
    }

    pub(super) fn forget(&mut self) {
        self.answers.clear();
    }
}
