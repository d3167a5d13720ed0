//! Multi-turn conversations, arriving at fixed times.

use std::ops::RangeInclusive;

use fastrand::Rng;

use super::engine::arithmetic_seconds;
use super::parameters::*;

/// How many conversations are drawn to find the mean work of one.
const CALIBRATION_CONVERSATIONS: usize = 20_000;

/// The arithmetic that traffic needs, as a share of what the fleet can do.
#[derive(Clone, Copy)]
pub enum Load {
    /// Counting every prompt in full.
    WholePrompts(f64),
    /// Counting only text that is new to its conversation.
    NewText(f64),
}

pub struct Turn {
    pub arrival: f64,
    pub conversation: usize,
    /// The sizes of its messages, which are the user's and the assistant's in turn.
    pub message_tokens: Vec<u32>,
    pub prompt_tokens: u32,
    pub reply_tokens: u32,
    /// Seeds its attempts' transit times and hangs, which are thus the same under every policy.
    pub luck: u64,
}

impl Turn {
    pub fn workspace(&self) -> u64 {
        self.conversation as u64 % WORKSPACES
    }

    /// From the start of an attempt until its engine has the request.
    pub fn delivery_seconds(&self, attempt: u32, hang_share: f64) -> f64 {
        let mut rng = Rng::with_seed(self.luck.wrapping_add(attempt.into()));
        let hangs = rng.f64() < hang_share;
        uniform(&mut rng, TRANSIT_SECONDS) + if hangs { HANG_SECONDS } else { 0.0 }
    }
}

/// The sizes of a turn, in tokens.
struct Shape {
    history: u32,
    question: u32,
    reply: u32,
}

/// In order of arrival. Conversations are already under way at time zero.
pub fn generate(seed: u64, load: Load) -> Vec<Turn> {
    let mut rng = Rng::with_seed(seed);
    let mean_gap = mean_seconds_between_conversations(&mut rng, load);
    let mut turns = Vec::new();
    let mut start = -f64::from(*TURNS.end()) * TURN_GAP_SECONDS.end();
    let mut complete = 0;
    for conversation in 0.. {
        start -= mean_gap * (1.0 - rng.f64()).ln();
        let mut arrival = start;
        let mut messages = Vec::new();
        for shape in conversation_shapes(&mut rng) {
            messages.push(shape.question);
            if arrival >= 0.0 {
                turns.push(Turn {
                    arrival,
                    conversation,
                    message_tokens: messages.clone(),
                    prompt_tokens: shape.history + shape.question,
                    reply_tokens: shape.reply,
                    luck: rng.u64(..),
                });
            }
            messages.push(shape.reply);
            arrival += uniform(&mut rng, TURN_GAP_SECONDS);
        }
        // No later conversation can have a turn before this one's start.
        if conversation % 64 == 0 {
            turns.sort_by(|a, b| a.arrival.total_cmp(&b.arrival));
            complete = turns.partition_point(|turn| turn.arrival <= start);
        }
        if complete >= REQUESTS {
            break;
        }
    }
    turns.truncate(REQUESTS);
    turns
}

fn mean_seconds_between_conversations(rng: &mut Rng, load: Load) -> f64 {
    let (Load::WholePrompts(share) | Load::NewText(share)) = load;
    let shapes = (0..CALIBRATION_CONVERSATIONS).flat_map(|_| conversation_shapes(rng));
    let work = shapes.map(|shape| {
        let end = shape.history + shape.question + shape.reply;
        match load {
            Load::WholePrompts(_) => arithmetic_seconds(0, end),
            Load::NewText(_) => arithmetic_seconds(shape.history, end),
        }
    });
    let mean_work = work.sum::<f64>() / CALIBRATION_CONVERSATIONS as f64;
    mean_work / (share * SPEEDS.iter().sum::<f64>())
}

fn conversation_shapes(rng: &mut Rng) -> Vec<Shape> {
    let mut shapes = Vec::new();
    let (mut history, mut question) = (0, log_uniform(rng, FIRST_PROMPT_TOKENS));
    for _ in 0..rng.u32(TURNS) {
        if history + question > PROMPT_TOKENS_MAX {
            break;
        }
        let reply = log_uniform(rng, REPLY_TOKENS);
        shapes.push(Shape {
            history,
            question,
            reply,
        });
        history += question + reply;
        question = log_uniform(rng, FOLLOW_UP_TOKENS);
    }
    shapes
}

pub fn uniform(rng: &mut Rng, range: RangeInclusive<f64>) -> f64 {
    range.start() + rng.f64() * (range.end() - range.start())
}

fn log_uniform(rng: &mut Rng, range: RangeInclusive<u32>) -> u32 {
    let logarithms = f64::from(*range.start()).ln()..=f64::from(*range.end()).ln();
    uniform(rng, logarithms).exp().round() as u32
}
