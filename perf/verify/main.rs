//! How often a round fails each copy of the small model, against F16, on real llama.cpp.

#[path = "../../tests/support/mod.rs"]
pub mod support;

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use clap::Parser;
use keln::canonical::Fault;
use keln::engine::{self, Answer, Engine, Reader, Target, UpstreamRequest};
use keln::net::{BlockingBody, Endpoint};
use keln::verify::{Comparison, ProbedRoute, RoundOutcome, VerificationRound};

use support::{Llama, MODEL, PATIENCE};

const PLAIN: &str = "--parallel 1 --cache-ram 0";
const OTHER_SETTINGS: &str = "--parallel 2 --cache-ram 0 --threads-batch 2 --ubatch-size 8 \
    --cache-type-k q8_0 --cache-type-v q8_0";
const QUANTIZATIONS: [&str; 4] = ["Q8_0", "Q4_K_M", "Q4_0", "Q2_K"];

#[derive(Parser)]
#[command(bin_name = "perf/verify/run")]
struct Arguments {
    /// Rounds for each quantization; the honest copy gets twice as many
    #[arg(long, default_value_t = 20)]
    rounds: usize,
}

struct ModelCopy {
    name: &'static str,
    llama: Llama,
    rounds: usize,
    /// With logprobs, and with them hidden.
    results: [Vec<RoundResult>; 2],
}

struct RoundResult {
    outcome: RoundOutcome,
    comparison: Option<Comparison>,
    tokens: u32,
}

fn main() -> Result<()> {
    let Arguments { rounds } = Arguments::parse();
    let reference = start("F16", PLAIN);
    let honest = start("F16", OTHER_SETTINGS);
    let mut copies = vec![ModelCopy::new("F16, other settings", honest, 2 * rounds)];
    copies.extend(QUANTIZATIONS.map(|name| ModelCopy::new(name, start(name, PLAIN), rounds)));

    let mut reference_tokens = Vec::new();
    for number in 0..2 * rounds {
        let mut round = VerificationRound::new(fastrand::u64(..), None, String::new());
        let ask = |target: &Target, sent: &UpstreamRequest<'_>| complete(&reference, target, sent);
        round.trust(ProbedRoute::new(target(), true, ask))?;
        for copy in copies.iter_mut().filter(|copy| number < copy.rounds) {
            copy.examine(&mut round, number)?;
        }
        reference_tokens.push(round.reference_tokens());
    }

    for (mode, title) in ["With logprobs", "Logprobs hidden"].iter().enumerate() {
        println!("| {title} | Failed | Undecided | Distance | Limit | Tokens |");
        println!("|---|---|---|---|---|---|");
        for copy in &copies {
            println!("| {} | {} |", copy.name, summary(&copy.results[mode]));
        }
        println!();
    }
    for (tokens, whom) in reference_tokens
        .chunks(rounds.max(1))
        .zip(["all copies", "the honest copy"])
    {
        let tokens = spread(tokens.iter().map(|&count| count.into()), 0);
        println!("The reference's tokens in a round with {whom}: {tokens}");
    }
    Ok(())
}

impl ModelCopy {
    fn new(name: &'static str, llama: Llama, rounds: usize) -> Self {
        Self {
            name,
            llama,
            rounds,
            results: Default::default(),
        }
    }

    /// The engine answers each prompt once: hiding its logprobs does not change its text.
    fn examine(&mut self, round: &mut VerificationRound<'_>, number: usize) -> Result<()> {
        let mut answers = HashMap::new();
        for (hides_logprobs, results) in [false, true].into_iter().zip(&mut self.results) {
            let mut probed = ProbedRoute::new(target(), true, |target, sent| {
                let known = answers.entry(body(target, sent));
                let answer = known.or_insert_with(|| complete(&self.llama, target, sent));
                let mut answer = answer.clone()?;
                if hides_logprobs {
                    answer.logprobs.clear();
                }
                Ok(answer)
            });
            let finding = round.examine(&mut probed)?;
            eprintln!("round {}, {}: {}", number + 1, self.name, finding.reason);
            results.push(RoundResult {
                outcome: finding.outcome,
                comparison: finding.comparison,
                tokens: probed.tokens(),
            });
        }
        Ok(())
    }
}

fn start(precision: &str, flags: &str) -> Llama {
    Llama::start_vectorized(precision, &Vec::from_iter(flags.split_whitespace()))
}

fn target() -> Target {
    Target::new(MODEL, Engine::LlamaCpp.dialect())
}

fn body(target: &Target, sent: &UpstreamRequest<'_>) -> Vec<u8> {
    engine::write_request(target, sent).to_vec()
}

fn complete(llama: &Llama, target: &Target, sent: &UpstreamRequest<'_>) -> Result<Answer, Fault> {
    let url = llama.url().parse().expect("the URL is valid");
    let endpoint = Endpoint::new(&url, None, None).expect("plain HTTP needs no settings");
    let endpoint = Arc::new(endpoint.with_post_headers(&[("content-type", "application/json")]));
    endpoint.resolve().map_err(|_| Fault::Unreachable)?;
    let post = endpoint.post(engine::CHAT_PATH, engine::write_request(target, sent));
    let (head, mut body) =
        BlockingBody::fetch(&endpoint, post, PATIENCE).map_err(|_| Fault::Broken)?;
    let mut reader = Reader::new(target, sent, 0).with_every_logprob();
    let mut answer = Answer::default();
    reader.head(head.status.as_u16(), &head.headers);
    while let Some(piece) = body.next_piece().map_err(|_| Fault::Broken)? {
        reader.feed(&piece, &mut |delta| answer.take(delta));
    }
    reader.end(true, &mut |delta| answer.take(delta));
    answer.finish()
}

fn summary(results: &[RoundResult]) -> String {
    let count = |outcome| results.iter().filter(|it| it.outcome == outcome).count();
    let comparisons = results.iter().filter_map(|result| result.comparison);
    format!(
        "{} of {} | {} | {} | {} | {}",
        count(RoundOutcome::Failed),
        results.len(),
        count(RoundOutcome::Undecided),
        spread(comparisons.clone().map(|it| it.distance), 3),
        spread(comparisons.map(|it| it.limit), 2),
        spread(results.iter().map(|it| it.tokens.into()), 0),
    )
}

/// The median, and the range.
fn spread(figures: impl Iterator<Item = f64>, places: usize) -> String {
    let mut figures = Vec::from_iter(figures);
    figures.sort_by(f64::total_cmp);
    let (Some(least), Some(most)) = (figures.first(), figures.last()) else {
        return "none".into();
    };
    let median = figures[figures.len() / 2];
    format!("{median:.places$} ({least:.places$} to {most:.places$})")
}
