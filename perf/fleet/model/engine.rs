//! An engine that batches continuously: each step decodes for all, and prefills a chunk.

use std::collections::VecDeque;

use fastrand::Rng;
use keln::canonical::Tokens;
use keln::routing::Load;

use super::parameters::*;
use super::traffic::{Turn, uniform};

/// One attempt at one turn.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Attempt {
    pub turn: usize,
    pub number: u32,
}

pub struct Token {
    pub attempt: Attempt,
    /// The attempt's usage so far.
    pub usage: Tokens,
    pub is_last: bool,
}

pub struct Engine {
    speed: f64,
    rng: Rng,
    waiting: VecDeque<Sequence>,
    running: Vec<Sequence>,
    /// Conversations and how much of each is held, the least recently used first.
    cache: VecDeque<(usize, u32)>,
    cache_tokens: u32,
    stepping: bool,
}

struct Sequence {
    attempt: Attempt,
    conversation: usize,
    usage: Tokens,
    reply_tokens: u32,
    /// Tokens in its context, and those that the current step adds.
    computed: u32,
    computing: u32,
}

/// At speed 1, for the tokens at positions `from..to` of a sequence.
pub fn arithmetic_seconds(from: u32, to: u32) -> f64 {
    let middle = f64::from(from + to) / 2.0;
    let per_token = ARITHMETIC_SECONDS_PER_TOKEN * (1.0 + middle / ARITHMETIC_DOUBLES_AT_TOKENS);
    f64::from(to - from) * per_token
}

impl Engine {
    pub fn fleet(cache_tokens: u32) -> Vec<Self> {
        let engine = |(&speed, seed)| Self::new(speed, cache_tokens, seed);
        SPEEDS.iter().zip(0..).map(engine).collect()
    }

    fn new(speed: f64, cache_tokens: u32, seed: u64) -> Self {
        Self {
            speed,
            rng: Rng::with_seed(seed),
            waiting: VecDeque::new(),
            running: Vec::new(),
            cache: VecDeque::new(),
            cache_tokens,
            stepping: false,
        }
    }

    pub fn accept(&mut self, attempt: Attempt, turn: &Turn) {
        self.waiting.push_back(Sequence {
            attempt,
            conversation: turn.conversation,
            usage: Tokens {
                prompt: turn.prompt_tokens,
                ..Tokens::default()
            },
            reply_tokens: turn.reply_tokens,
            computed: 0,
            computing: 0,
        });
    }

    pub fn cancel(&mut self, attempt: Attempt) {
        self.waiting.retain(|sequence| sequence.attempt != attempt);
        self.retire(|sequence| sequence.attempt == attempt);
    }

    pub fn load(&self) -> Load {
        Load {
            waiting: Some(self.waiting.len() as u32),
            running: Some(self.running.len() as u32),
            kv_usage: None,
        }
    }

    /// What its running requests hold of the KV cache.
    pub fn context_tokens(&self) -> u32 {
        self.running.iter().map(|sequence| sequence.computed).sum()
    }

    /// Starts a step if it is idle and has work, and returns the step's length.
    pub fn begin_step(&mut self) -> Option<f64> {
        if self.stepping {
            return None;
        }
        self.admit();
        let (mut budget, mut arithmetic, mut context) = (STEP_TOKENS_MAX, 0.0, 0);
        for sequence in &mut self.running {
            let unread = sequence.usage.prompt.saturating_sub(sequence.computed);
            sequence.computing = if unread == 0 { 1 } else { unread.min(budget) };
            budget = budget.saturating_sub(sequence.computing);
            if sequence.computing > 0 {
                let end = sequence.computed + sequence.computing;
                arithmetic += arithmetic_seconds(sequence.computed, end);
                context += sequence.computed;
            }
        }
        self.stepping = !self.running.is_empty();
        let reads = WEIGHTS_READ_SECONDS * (1.0 + f64::from(context) / READS_DOUBLE_AT_TOKENS);
        let jitter = uniform(&mut self.rng, STEP_JITTER);
        (self.stepping).then(|| reads.max(arithmetic) * jitter / self.speed)
    }

    pub fn end_step(&mut self) -> Vec<Token> {
        self.stepping = false;
        let mut tokens = Vec::new();
        for sequence in &mut self.running {
            sequence.computed += sequence.computing;
            if sequence.computed >= sequence.usage.prompt {
                sequence.usage.completion += 1;
                tokens.push(Token {
                    attempt: sequence.attempt,
                    usage: sequence.usage,
                    is_last: sequence.is_finished(),
                });
            }
        }
        self.retire(Sequence::is_finished);
        tokens
    }

    fn admit(&mut self) {
        while self.running.len() < RUNNING_MAX
            && let Some(mut sequence) = self.waiting.pop_front()
        {
            let held = self.touch(sequence.conversation, 0);
            let usable = held.min(sequence.usage.prompt - 1);
            sequence.computed = usable - usable % CACHE_BLOCK_TOKENS;
            sequence.usage.cached = sequence.computed;
            self.running.push(sequence);
        }
    }

    /// Ends sequences, and leaves what was computed of them in the cache.
    fn retire(&mut self, over: impl Fn(&Sequence) -> bool) {
        while let Some(at) = self.running.iter().position(&over) {
            let sequence = self.running.remove(at);
            self.touch(sequence.conversation, sequence.computed);
        }
    }

    /// Makes a conversation the most recently used, with at least `tokens` held.
    fn touch(&mut self, conversation: usize, tokens: u32) -> u32 {
        let at = self.cache.iter().position(|&(id, _)| id == conversation);
        let held = at.and_then(|at| self.cache.remove(at));
        let held = held.map_or(0, |(_, held)| held);
        self.cache.push_back((conversation, held.max(tokens)));

        let total: u32 = self.cache.iter().map(|&(_, held)| held).sum();
        let mut excess = total.saturating_sub(self.cache_tokens);
        for (_, held) in &mut self.cache {
            let evicted = excess.min(*held);
            (*held, excess) = (*held - evicted, excess - evicted);
        }
        self.cache.retain(|&(_, held)| held > 0);
        held
    }
}

impl Sequence {
    fn is_finished(&self) -> bool {
        self.usage.completion == self.reply_tokens
    }
}
