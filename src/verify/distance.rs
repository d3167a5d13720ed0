//! How far apart two routes' answers are, and when that is enough to tell.
//!
//! Both methods give each token a distance from 0 to 1, up to the first token at which the answers
//! differ, since after that they answer different questions. One sequential test serves both. The
//! *standard* is the side that a route is measured against: another route, or its own past.

use serde::{Deserialize, Serialize};

use super::fingerprint::VECTOR_DISTANCE_MAX;
use super::sample::{Position, Sample};

/// A route may differ from the standard this many times as much as the standard from itself.
const NOISE_FACTOR: f64 = 3.0;
/// The evidence, in nats, that the true distance is over the limit, or under it.
const EVIDENCE_TO_FAIL: f64 = 4.0;
const EVIDENCE_TO_PASS: f64 = 3.0;
/// A distance of at most half the limit needs no more evidence than this many answers.
const PROMPTS_TO_PASS_EASILY: u32 = 3;
/// A repetition penalty that probes cannot switch off moves greedy text less than this.
const GREEDY_LIMIT_WITH_PENALTY: f64 = 0.2;
/// An answer ends early only if the other goes on for this much more.
const LOST_BYTES_MIN: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Method {
    /// How far the logprobs of the standard's likeliest tokens have moved.
    Logprobs,
    /// Whether the same token was chosen.
    Greedy,
    /// How far its vectors or scores are from the model's fingerprint.
    Fingerprint,
}

impl Method {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Logprobs => "logprobs",
            Self::Greedy => "greedy",
            Self::Fingerprint => "fingerprint",
        }
    }

    /// Another engine or an 8-bit cache stays under this, however steady the standard is.
    fn limit_min(self, may_penalize: bool) -> f64 {
        match self {
            Self::Logprobs => 0.15,
            Self::Greedy if may_penalize => GREEDY_LIMIT_WITH_PENALTY,
            Self::Greedy => 0.06,
            Self::Fingerprint => VECTOR_DISTANCE_MAX,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub struct Comparison {
    pub method: Method,
    /// The mean distance of a token between the route and the standard.
    pub distance: f64,
    /// The mean distance of a token between two answers of the standard.
    pub noise: f64,
    pub limit: f64,
    pub prompts: u32,
    pub tokens_compared: u32,
}

impl Comparison {
    pub(super) fn new(route: &DistanceTotals, noise: &DistanceTotals, may_penalize: bool) -> Self {
        let has_logprobs = route.prompts_with_logprobs * 2 > route.prompts;
        let (method, sum, noise) = if has_logprobs {
            (Method::Logprobs, route.logprobs, noise.logprobs)
        } else {
            (Method::Greedy, route.greedy, noise.greedy)
        };
        let rounded = |figure: f64| (figure * 1e4).round() / 1e4;
        Self {
            method,
            distance: rounded(sum.mean()),
            noise: rounded(noise.mean()),
            limit: rounded(
                method
                    .limit_min(may_penalize)
                    .max(NOISE_FACTOR * noise.mean()),
            ),
            prompts: route.prompts,
            tokens_compared: sum.tokens,
        }
    }

    pub(super) fn is_surely_over(&self) -> bool {
        self.distance > self.limit && self.evidence() >= EVIDENCE_TO_FAIL
    }

    pub(super) fn is_well_under(&self) -> bool {
        (self.distance < self.limit && self.evidence() >= EVIDENCE_TO_PASS)
            || (self.distance <= self.limit / 2.0 && self.prompts >= PROMPTS_TO_PASS_EASILY)
    }

    /// The exponent of the Chernoff bound, which holds for any distribution on 0 to 1.
    fn evidence(&self) -> f64 {
        let term = |seen: f64, expected: f64| match seen {
            0.0 => 0.0,
            _ => seen * (seen / expected).ln(),
        };
        let (seen, limit) = (self.distance, self.limit);
        f64::from(self.tokens_compared) * (term(seen, limit) + term(1.0 - seen, 1.0 - limit))
    }
}

/// The distances so far, by both methods.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct DistanceTotals {
    logprobs: DistanceSum,
    greedy: DistanceSum,
    prompts: u32,
    prompts_with_logprobs: u32,
}

impl DistanceTotals {
    /// `stock_bytes` is how much of the standard's answer it has also given to another prompt. Any
    /// copy of a model gets "Okay, the user wants" right, so that shows nothing.
    pub fn between(standard: &Sample, other: &Sample, stock_bytes: usize) -> Self {
        let logprobs = logprob_distance(&standard.positions, &other.positions);
        Self {
            logprobs,
            greedy: greedy_distance(standard, other, stock_bytes),
            prompts: 1,
            prompts_with_logprobs: u32::from(logprobs.tokens > 0),
        }
    }

    /// One observation, which is 1 if either answer ends where the other goes on. Honest answers may
    /// part at any token, but seldom at the end of one.
    pub fn between_endings(standard: &Sample, other: &Sample) -> Self {
        let ends_early = |short: &Sample, long: &Sample| {
            let rest = long.text.strip_prefix(&short.text);
            short.is_whole && rest.is_some_and(|rest| rest.len() >= LOST_BYTES_MIN)
        };
        let distance = (ends_early(standard, other) || ends_early(other, standard)).into();
        Self {
            greedy: DistanceSum {
                distance,
                tokens: 1,
            },
            prompts: 1,
            ..Self::default()
        }
    }

    pub fn add(&mut self, other: Self) {
        self.logprobs.add(other.logprobs);
        self.greedy.add(other.greedy);
        self.prompts += other.prompts;
        self.prompts_with_logprobs += other.prompts_with_logprobs;
    }

    /// The same means, with half the weight.
    #[must_use]
    pub fn halved(self) -> Self {
        Self {
            logprobs: self.logprobs.halved(),
            greedy: self.greedy.halved(),
            prompts: self.prompts / 2,
            prompts_with_logprobs: self.prompts_with_logprobs / 2,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.prompts == 0
    }
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
struct DistanceSum {
    distance: f64,
    tokens: u32,
}

impl DistanceSum {
    fn add(&mut self, other: Self) {
        self.distance += other.distance;
        self.tokens = self.tokens.saturating_add(other.tokens);
    }

    fn halved(self) -> Self {
        let tokens = self.tokens / 2;
        let distance = self.mean() * f64::from(tokens);
        Self { distance, tokens }
    }

    fn mean(self) -> f64 {
        self.distance / f64::from(self.tokens.max(1))
    }
}

fn logprob_distance(standard: &[Position], other: &[Position]) -> DistanceSum {
    let mut sum = DistanceSum::default();
    for (expected, found) in standard.iter().zip(other) {
        let changes = expected
            .likeliest
            .iter()
            .map(|it| logprob_change(it, found));
        sum.add(DistanceSum {
            distance: changes.sum::<f64>() / expected.likeliest.len() as f64,
            tokens: 1,
        });
        if expected.token != found.token {
            break;
        }
    }
    sum
}

/// The least that a token's logprob can have changed. One that is not listed is below all that are.
fn logprob_change((token, expected): &(String, f64), found: &Position) -> f64 {
    let logprobs = found.likeliest.iter().map(|&(_, logprob)| logprob);
    let lowest = logprobs.fold(0.0, f64::min);
    let listed = found.likeliest.iter().filter(|(it, _)| it == token);
    let changes = listed.map(|(_, logprob)| (logprob - expected).abs());
    let change = changes.reduce(f64::min).unwrap_or(expected - lowest);
    change.clamp(0.0, 1.0)
}

/// Tokens are counted by their share of the text, since a host may send several in one chunk.
fn greedy_distance(standard: &Sample, other: &Sample, stock_bytes: usize) -> DistanceSum {
    let shared = shared_bytes(&standard.text, &other.text);
    let was_cut = |sample: &Sample| shared == sample.text.len() && !sample.is_whole;
    let diverged = standard.text != other.text && !was_cut(standard) && !was_cut(other);
    let informative_bytes = shared.saturating_sub(stock_bytes);
    let tokens = standard.text.len().min(standard.output_tokens as usize);
    let agreed = tokens * informative_bytes / standard.text.len().max(1);
    DistanceSum {
        distance: diverged.into(),
        tokens: agreed as u32 + u32::from(diverged),
    }
}

pub fn shared_bytes(first: &str, second: &str) -> usize {
    let pairs = first.bytes().zip(second.bytes());
    pairs.take_while(|(a, b)| a == b).count()
}
