//! How often rounds with no reference fail a Q4_0 copy of the small model, and honest copies on
//! vLLM, SGLang, llama.cpp and Ollama. `run` starts the engines.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use keln::canonical::{Effort, Fault};
use keln::engine::{self, Answer, Engine, Reader, Reasoning, Target, UpstreamRequest};
use keln::net::{BlockingBody, Endpoint};
use keln::verify::{
    Authority, Participant, PastAnswers, ProbedRoute, RoundOutcome, RoundSetup, RouteTraits,
    VerificationRecord, ollama, run_round,
};

const MODEL: &str = "test/model";
const CONTEXT_TOKENS: u32 = 1024;
const ANSWER_WAIT_MAX: Duration = Duration::from_secs(600);
const COPIES: [(&str, Engine); 5] = [
    ("vLLM", Engine::Vllm),
    ("SGLang", Engine::Sglang),
    ("llama.cpp", Engine::LlamaCpp),
    ("Ollama", Engine::Ollama),
    ("llama.cpp, Q4_0", Engine::LlamaCpp),
];
/// The copies that serve together, and whether their logprobs are hidden.
const FLEETS: [(&str, &[usize], bool); 4] = [
    ("All five, with logprobs", &[0, 1, 2, 3, 4], false),
    ("All five, logprobs hidden", &[0, 1, 2, 3, 4], true),
    ("Q4_0 beside two, with logprobs", &[2, 3, 4], false),
    ("Q4_0 beside two, logprobs hidden", &[2, 3, 4], true),
];

#[derive(Parser)]
#[command(bin_name = "perf/verify/run")]
struct Arguments {
    #[arg(long, default_value_t = 20)]
    rounds: usize,
    /// The engines' ports on loopback, in the order of the table
    #[arg(long, value_delimiter = ',', required = true)]
    ports: Vec<u16>,
}

struct ModelCopy {
    name: &'static str,
    engine: Engine,
    endpoint: Arc<Endpoint>,
    /// An engine answers each request once in a round, whichever fleets send it.
    answers: Mutex<HashMap<Vec<u8>, Result<Answer, Fault>>>,
}

/// One copy's rounds in one fleet.
#[derive(Default)]
struct History {
    past: PastAnswers,
    records: Vec<VerificationRecord>,
}

fn main() -> Result<()> {
    let Arguments { rounds, ports } = Arguments::parse();
    ensure!(ports.len() == COPIES.len(), "give {} ports", COPIES.len());
    let copies = COPIES.into_iter().zip(ports).map(ModelCopy::new);
    let copies = copies.collect::<Result<Vec<_>>>()?;
    let mut fleets =
        FLEETS.map(|(_, members, _)| Vec::from_iter(members.iter().map(|_| History::default())));

    for number in 1..=rounds {
        let seed = fastrand::u64(..);
        for ((title, members, hides_logprobs), histories) in FLEETS.iter().zip(&mut fleets) {
            eprintln!("Round {number}. {title}");
            let members = Vec::from_iter(members.iter().map(|&it| &copies[it]));
            play_round(seed, &members, histories, *hides_logprobs)?;
        }
        copies
            .iter()
            .for_each(|it| it.answers.lock().unwrap().clear());
    }

    for ((title, members, _), histories) in FLEETS.iter().zip(&fleets) {
        println!(
            "| {title} | Failed | Undecided or disputed | Excluded after | Distance | Tokens |"
        );
        println!("|---|---|---|---|---|---|");
        for (&member, history) in members.iter().zip(histories) {
            println!(
                "| {} | {} |",
                copies[member].name,
                summary(&history.records)
            );
        }
        println!();
    }
    Ok(())
}

fn play_round(
    seed: u64,
    copies: &[&ModelCopy],
    histories: &mut [History],
    hides_logprobs: bool,
) -> Result<()> {
    let setup = RoundSetup {
        seed,
        tokenizer: None,
        default_system: "",
        lacks_a_voter: false,
        ask_all: |routes, question| {
            thread::scope(|scope| {
                for route in routes {
                    scope.spawn(|| route.ask(question));
                }
            });
        },
    };
    let participants = copies.iter().zip(&*histories);
    let participants =
        participants.map(|(copy, history)| copy.participant(history, hides_logprobs));
    let results = run_round(&setup, participants.collect());
    for ((copy, history), result) in copies.iter().zip(histories).zip(results) {
        let result = result.context("a copy was not asked")?;
        let finding = result.finding.context(copy.name)?;
        eprintln!(
            "  {}: {}; {} tokens",
            copy.name, finding.reason, result.tokens
        );
        let record = VerificationRecord::after(history.records.last(), finding, result.tokens, 0);
        history.records.push(record);
        history.past = result.past;
    }
    Ok(())
}

impl ModelCopy {
    fn new(((name, engine), port): ((&'static str, Engine), u16)) -> Result<Self> {
        let endpoint = Endpoint::new(&format!("http://127.0.0.1:{port}/v1").parse()?, None, None)?;
        let endpoint =
            Arc::new(endpoint.with_post_headers(&[("content-type", "application/json")]));
        endpoint.resolve()?;
        Ok(Self {
            name,
            engine,
            endpoint,
            answers: Mutex::default(),
        })
    }

    /// Hiding an answer's logprobs does not change its text.
    fn participant(&self, history: &History, hides_logprobs: bool) -> Participant<'_> {
        let complete = move |target: &Target, sent: &UpstreamRequest<'_>| {
            let mut answers = self.answers.lock().unwrap();
            let known = answers.entry(engine::write_request(target, sent).to_vec());
            let mut answer = known
                .or_insert_with(|| self.complete(target, sent))
                .clone()?;
            answer.logprobs.retain(|_| !hides_logprobs);
            Ok(answer)
        };
        let traits = RouteTraits {
            context_length: CONTEXT_TOKENS,
            tries_logprobs: true,
            may_penalize: false,
        };
        let mut target = Target::new(MODEL, self.engine.dialect());
        // The template has a think block, which Ollama would open unless it is told not to.
        target.reasoning = Some(Reasoning {
            default: Effort::None,
            ..Reasoning::switched()
        });
        let is_excluded = history
            .records
            .last()
            .is_some_and(|it| it.standing.is_excluded());
        Participant {
            name: self.name.into(),
            route: ProbedRoute::new(target, traits, complete),
            authority: if is_excluded {
                Authority::Excluded
            } else {
                Authority::Voter
            },
            is_due: true,
            past: history.past.clone(),
        }
    }

    fn complete(&self, target: &Target, sent: &UpstreamRequest<'_>) -> Result<Answer, Fault> {
        let is_ollama = self.engine == Engine::Ollama;
        let post = if is_ollama {
            let body = ollama::write_probe(target, sent)?;
            self.endpoint.post_to_root(engine::ollama_chat::PATH, body)
        } else {
            self.endpoint
                .post(engine::CHAT_PATH, engine::write_request(target, sent))
        };
        let (head, mut body) = BlockingBody::fetch(&self.endpoint, post, ANSWER_WAIT_MAX)
            .map_err(|_| Fault::Broken)?;
        let mut reply = Vec::new();
        while let Some(piece) = body.next_piece().map_err(|_| Fault::Broken)? {
            reply.extend(piece);
        }
        if is_ollama {
            return ollama::read_reply(target, sent, &reply);
        }
        let mut reader = Reader::new(target, sent, 0).with_every_logprob();
        let mut answer = Answer::default();
        reader.head(head.status.as_u16(), &head.headers);
        reader.feed(&reply, &mut |delta| answer.take(delta));
        reader.end(true, &mut |delta| answer.take(delta));
        answer.finish()
    }
}

fn summary(records: &[VerificationRecord]) -> String {
    let findings = || records.iter().map(|it| &it.finding);
    let failed = findings().filter(|it| it.outcome == RoundOutcome::Failed);
    let open = findings().filter(|it| it.outcome == RoundOutcome::Undecided || it.is_disputed);
    let excluded = records.iter().filter(|it| it.standing.is_excluded());
    format!(
        "{} of {} | {} | {} | {} | {}",
        failed.count(),
        records.len(),
        open.count(),
        excluded.count(),
        spread(findings().filter_map(|it| Some(it.comparison?.distance)), 3),
        spread(records.iter().map(|it| it.tokens.into()), 0),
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
