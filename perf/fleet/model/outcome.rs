//! The figures of a run.

use super::parameters::WARM_UP_REQUESTS;
use super::traffic::Turn;

/// What became of one turn. Times are in seconds since the run began.
#[derive(Clone, Default)]
pub struct Fate {
    pub attempts: u32,
    pub first_token: Option<f64>,
    pub finished: Option<f64>,
    pub cached_tokens: u32,
}

/// What became of the requests after the warm-up.
pub struct Outcome {
    /// Seconds, ascending. A request that got no token has waited for ever.
    first_tokens: Vec<f64>,
    /// Attempts beyond the first, per request.
    pub extra_attempts: f64,
    /// The share of prompt tokens that were read from a cache.
    pub cached: f64,
    /// Requests finished per second, while requests were arriving.
    pub throughput: f64,
    pub unfinished: usize,
}

impl Outcome {
    pub fn of(turns: &[Turn], all_fates: &[Fate]) -> Self {
        let (turns, fates) = (&turns[WARM_UP_REQUESTS..], &all_fates[WARM_UP_REQUESTS..]);
        let waits = turns.iter().zip(fates);
        let mut first_tokens: Vec<_> = waits
            .map(|(turn, fate)| fate.first_token.unwrap_or(f64::INFINITY) - turn.arrival)
            .collect();
        first_tokens.sort_by(f64::total_cmp);

        let attempts: f64 = fates.iter().map(|it| f64::from(it.attempts)).sum();
        let cached: f64 = fates.iter().map(|it| f64::from(it.cached_tokens)).sum();
        let prompts: f64 = turns.iter().map(|it| f64::from(it.prompt_tokens)).sum();
        let span = turns[0].arrival..turns[turns.len() - 1].arrival;
        let finished = all_fates.iter().filter_map(|it| it.finished);
        let finished = finished.filter(|at| span.contains(at)).count();
        Self {
            first_tokens,
            extra_attempts: attempts / fates.len() as f64 - 1.0,
            cached: cached / prompts,
            throughput: finished as f64 / (span.end - span.start),
            unfinished: fates.iter().filter(|it| it.finished.is_none()).count(),
        }
    }

    pub fn quantile(&self, quantile: f64) -> f64 {
        self.first_tokens[((self.first_tokens.len() - 1) as f64 * quantile).round() as usize]
    }
}

/// As Markdown.
pub fn print_table(rows: &[(impl AsRef<str>, Outcome)]) {
    println!("| Policy | Median | p90 | p99 | Extra attempts | Prompt tokens cached |");
    println!("|---|--:|--:|--:|--:|--:|");
    for (name, outcome) in rows {
        let name = match outcome.unfinished {
            0 => name.as_ref().to_owned(),
            count => format!("{} ({count} failed)", name.as_ref()),
        };
        let [p50, p90, p99] = [0.5, 0.9, 0.99].map(|quantile| outcome.quantile(quantile));
        let (extra, cached) = (100.0 * outcome.extra_attempts, 100.0 * outcome.cached);
        println!("| {name} | {p50:.2} s | {p90:.2} s | {p99:.2} s | {extra:.1}% | {cached:.0}% |");
    }
}
