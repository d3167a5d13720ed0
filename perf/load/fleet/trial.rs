//! What one gateway's clients and engines share: the traffic, its clock, and what became of it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hdrhistogram::Histogram;
use memchr::memmem;

use super::model::outcome::{Fate, Outcome};
use super::model::traffic::Turn;

/// Each user message ends with a label in these, by which an engine knows the turn.
const LABEL_START: &str = "(turn ";
const LABEL_END: u8 = b')';

pub struct Trial {
    pub turns: Arc<[Turn]>,
    pub hang_share: f64,
    compression: f64,
    by_label: HashMap<Vec<u8>, usize>,
    fates: Mutex<Vec<Fate>>,
    lateness_micros: Mutex<Histogram<u64>>,
}

pub fn label(conversation: usize, message: usize) -> String {
    format!("{LABEL_START}{conversation}.{message}{}", LABEL_END as char)
}

impl Trial {
    pub fn new(turns: Arc<[Turn]>, hang_share: f64, compression: f64) -> Self {
        let last_label = |turn: &Turn| label(turn.conversation, turn.message_tokens.len() - 1);
        Self {
            by_label: (turns.iter().map(|it| last_label(it).into()).zip(0..)).collect(),
            fates: vec![Fate::default(); turns.len()].into(),
            lateness_micros: Histogram::new(2).expect("a valid precision").into(),
            turns,
            hang_share,
            compression,
        }
    }

    /// How long so many of the model's seconds really take.
    pub fn real(&self, seconds: f64) -> Duration {
        Duration::from_secs_f64(seconds / self.compression)
    }

    pub fn modelled(&self, real: Duration) -> f64 {
        real.as_secs_f64() * self.compression
    }

    /// `None` for a request that is no part of the traffic, such as a gateway's probe.
    pub fn turn_of(&self, body: &[u8]) -> Option<usize> {
        let rest = &body[memmem::rfind(body, LABEL_START.as_bytes())?..];
        let label = &rest[..=memchr::memchr(LABEL_END, rest)?];
        self.by_label.get(label).copied()
    }

    pub fn with_fate<T>(&self, turn: usize, change: impl FnOnce(&mut Fate) -> T) -> T {
        change(&mut self.fates.lock().unwrap()[turn])
    }

    pub fn outcome(&self) -> Outcome {
        Outcome::of(&self.turns, &self.fates.lock().unwrap())
    }

    pub fn note_lateness(&self, late: Duration) {
        *self.lateness_micros.lock().unwrap() += late.as_micros() as u64;
    }

    /// In the model's seconds. It shows how much noise the machine has added.
    pub fn lateness_p99(&self) -> f64 {
        let micros = self.lateness_micros.lock().unwrap().value_at_quantile(0.99);
        self.modelled(Duration::from_micros(micros))
    }
}
