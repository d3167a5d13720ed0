//! Seeded worlds full of faults, checked against what the model would have said undisturbed.

use fastrand::Rng;

use super::engine::{Conduct, Mishap, PROMPT_TOKENS, Story};
use super::world::{CONTINUES, CONTINUES_ALL, Report, World, request};
use crate::canonical::{Abilities, ErrorCode, Fault, FinishReason, Refusal, Request, Tokens};

const WORLDS: u64 = 200;
const REQUESTS_PER_WORLD: usize = 500;
/// A gray route turns bad and good again after each so many requests.
const REQUESTS_PER_SPELL: usize = 20;
const HOUR_MS: u64 = 3_600_000;
const STOP: &str = "<end>";
const STOP_TOKENS: usize = 3;

#[test]
fn a_hundred_thousand_requests_lose_and_repeat_nothing() {
    let (mut disturbed, mut resumed, mut failed, mut misled) = (0, 0, 0, 0);
    for seed in 0..WORLDS {
        let mut random = Rng::with_seed(seed);
        let mut routes: Vec<_> = (0..random.usize(1..=4))
            .map(|_| route(&mut random))
            .collect();
        let is_safe =
            |route: &Route| route.fault_rate == 0.0 && route.abilities.contains(CONTINUES);
        let must_succeed = routes.iter().any(is_safe);
        // Beside a good route there is a gray one. It is the quickest, and sound while it is good.
        let gray = must_succeed.then(|| {
            routes.push(Route {
                abilities: CONTINUES_ALL,
                fault_rate: 0.0,
                counts: random.bool(),
            });
            routes.len() - 1
        });
        let abilities: Vec<_> = routes.iter().map(|route| route.abilities).collect();
        let mut world = World::new(&abilities);
        let mut vice = None;

        for number in 0..REQUESTS_PER_WORLD {
            if let Some(gray) = gray.filter(|_| number % REQUESTS_PER_SPELL == 0) {
                let is_bad = number / REQUESTS_PER_SPELL % 2 == 1;
                let spell = is_bad.then(|| gray_failure(&mut random));
                vice = spell.map(|(vice, _)| vice);
                // Some routes fail only for real requests.
                world.trial_faults[gray] = spell.and_then(|it| it.1).filter(|_| random.bool());
                world.drain(matches!(vice, Some(Vice::Drains)).then_some(gray));
            }
            let (request, story) = scenario(&mut random, vice.is_some());
            world.late_events = random.bool();
            let report = world.run(request.clone(), &story, |id| {
                let usual = conduct(&mut random, &routes[id]);
                match Some(id) == gray {
                    true => gray_conduct(vice, usual),
                    false => usual,
                }
            });
            let context = || format!("seed {seed}, request {number}: {report:?}");
            let all_count = report.starts.iter().all(|it| routes[it.route].counts);
            let checked = check(&request, &story, &report, must_succeed);
            if let Err(broken) =
                checked.and_then(|()| check_charge(&request, &story, &report, all_count))
            {
                panic!("{broken}; {}", context());
            }
            let met_gray = Some(report.starts[0].route) == gray;
            let was_draining = matches!(vice, Some(Vice::Drains));
            assert!(!(met_gray && was_draining), "{}", context());
            disturbed += usize::from(report.starts.len() > 1);
            resumed += usize::from(report.starts.iter().any(|start| start.prefill.is_some()));
            misled += usize::from(vice.is_some() && met_gray);
            failed += usize::from(report.error().is_some());
        }
    }
    println!(
        "{disturbed} disturbed, {resumed} resumed, {failed} failed, {misled} met a gray route"
    );
    assert!(
        disturbed > 10_000 && resumed > 2_000 && failed > 100 && misled > 2_000,
        "the faults were too mild"
    );
}

struct Route {
    abilities: Abilities,
    fault_rate: f32,
    counts: bool,
}

fn route(random: &mut Rng) -> Route {
    Route {
        abilities: random
            .choice([Abilities::empty(), CONTINUES, CONTINUES_ALL, CONTINUES_ALL])
            .unwrap(),
        fault_rate: random.choice([0.0, 0.2, 0.5, 0.9]).unwrap(),
        counts: random.bool(),
    }
}

/// What a gray route does during a bad spell.
#[derive(Clone, Copy)]
enum Vice {
    /// Each attempt has this mishap after so many chunks.
    Fails(usize, Mishap),
    Trickles,
    Drains,
}

/// How a gray route answers, and how its trials then fail, if they can show it.
fn gray_failure(random: &mut Rng) -> (Vice, Option<Fault>) {
    use Vice::Fails;
    let refused = Some(Fault::Rejected(Refusal::Unknown));
    let (full, few) = (Fault::Busy { retry_after: None }, random.usize(1..5));
    let failures = [
        (Fails(0, Mishap::Status(400)), refused),
        (Fails(0, Mishap::Refusal("invalid image")), refused),
        (Fails(0, Mishap::Refusal("prompt is too long")), refused),
        (Fails(0, Mishap::Stop), Some(Fault::Empty)),
        (Fails(0, Mishap::Filter), Some(Fault::Empty)),
        (Fails(0, Mishap::NoAnswer), Some(Fault::Empty)),
        (Fails(few, Mishap::Length), None),
        (Fails(few, Mishap::Done), Some(Fault::Unfinished)),
        (Fails(0, Mishap::StallMs(HOUR_MS)), Some(Fault::Silent)),
        (Fails(few, Mishap::StallMs(HOUR_MS)), None),
        (Fails(0, Mishap::Status(429)), Some(full)),
        (Vice::Trickles, None),
        (Vice::Drains, None),
    ];
    random.choice(failures).unwrap()
}

fn gray_conduct(vice: Option<Vice>, usual: Conduct) -> Conduct {
    let (mishap, gap_ms) = match vice {
        Some(Vice::Fails(chunks, mishap)) => (Some((chunks, mishap)), usual.gap_ms),
        Some(Vice::Trickles) => (None, 400),
        Some(Vice::Drains) | None => (None, usual.gap_ms),
    };
    Conduct {
        first_token_ms: 2,
        mishap,
        gap_ms,
        ..usual
    }
}

/// A reply with no answer is left out while a route is bad, since that route might agree by chance.
fn scenario(random: &mut Rng, needs_answer: bool) -> (Request, Story) {
    let words = |random: &mut Rng, letter, most| -> Vec<String> {
        let word = |n| format!("{}{letter}{n}", [" ", "\"", "é", "<"][n % 4]);
        (0..random.usize(..=most)).map(word).collect()
    };
    let mut story = Story {
        trace: words(random, 't', 3),
        content: words(random, 'c', 5),
        ..Story::default()
    };
    if needs_answer && story.content.is_empty() {
        story.content.push(" c".into());
    }
    let mut request = request(random.u8(..4) > 0);
    request.choices = if random.u8(..8) == 0 { 2 } else { 1 };
    match random.u8(..5) {
        0 => {
            story = story.calling(r#"{"k"|:1}"#);
            story.after_call = words(random, 'c', 2);
            story.silence_before_call_ms = if random.u8(..16) == 0 { 20_000 } else { 0 };
        }
        2 | 3 => request.tools.clear(),
        1 => {
            request.stop = vec![STOP.into()];
            story
                .content
                .extend(["!<e", "nd", ">", "never"].map(String::from));
        }
        _ => {}
    }
    (request, story)
}

fn conduct(random: &mut Rng, route: &Route) -> Conduct {
    let mishap = match random.u8(..12) {
        0..3 => Mishap::Reset,
        3..5 => Mishap::Eof,
        5..7 => Mishap::ErrorEvent,
        7..10 => Mishap::StallMs(random.u64(100..8_000)),
        10 => Mishap::Status(429),
        _ => Mishap::Status(500),
    };
    Conduct {
        first_token_ms: random.u64(2..200),
        gap_ms: random.u64(..30),
        mishap: (random.f32() < route.fault_rate).then(|| (random.usize(..9), mishap)),
        counts: route.counts,
        ..Conduct::healthy()
    }
}

fn check(
    request: &Request,
    story: &Story,
    report: &Report,
    must_succeed: bool,
) -> Result<(), &'static str> {
    let said = story.content.concat() + &story.after_call.concat();
    let content = said.split(STOP).next().unwrap();
    let trace = story.trace.concat();
    ensure(report.endings.len() == 1, "it must end once")?;
    let (error, usage) = report.endings[0];
    let charged: Vec<_> = report.charges.iter().map(|charge| charge.usage).collect();
    ensure(
        charged == Vec::from_iter(usage),
        "the client must be told its one charge",
    )?;

    // The one permitted repeat: each fresh start after a trace was streamed may add a part of it.
    let restarts = report.starts[1..]
        .iter()
        .filter(|start| start.prefill.is_none())
        .count();
    let thoughts: Vec<_> = report.trace.split(" t0").skip(1).collect();
    let is_prefix = |thought: &&str| trace[" t0".len()..].starts_with(*thought);
    ensure(thoughts.iter().all(is_prefix), "the trace was garbled")?;
    ensure(
        thoughts.len() <= 1 + restarts * usize::from(request.stream),
        "the trace was repeated",
    )?;

    // Several choices cannot be continued, so their stream says so if it is cut.
    let is_lost = request.choices > 1 && !report.content.is_empty();
    if is_lost && report.finish == Some(FinishReason::Length) {
        return ensure(said.starts_with(&report.content), "the content was garbled");
    }
    if let Some(code) = error {
        let shown = !(report.trace.is_empty() && report.content.is_empty());
        let expected = if shown {
            ErrorCode::StreamInterrupted
        } else {
            ErrorCode::NoCapacity
        };
        ensure(
            !must_succeed || is_lost,
            "it failed although a healthy route could continue it",
        )?;
        ensure(
            code == expected && usage.is_some() == shown,
            "only output is charged",
        )?;
        ensure(
            report.calls.is_empty() && report.finish.is_none(),
            "a failure passed as whole",
        )?;
        return ensure(
            content.starts_with(&report.content),
            "the content was garbled",
        );
    }
    ensure(report.content == content, "content was lost or repeated")?;
    ensure(report.trace.ends_with(&trace), "the trace was cut")?;
    ensure(
        report.calls.concat() == story.call.concat(),
        "the call was lost or repeated",
    )?;
    ensure(
        request.choices == 1 || report.second_choice == content.to_owned() + &story.call.concat(),
        "the second choice was lost or repeated",
    )?;
    ensure(usage.is_some(), "it was not charged")
}

/// The charge is the prompt once and each token that was accepted, but for a trace begun anew.
fn check_charge(
    request: &Request,
    story: &Story,
    report: &Report,
    all_count: bool,
) -> Result<(), &'static str> {
    let Some(charge) = report.charges.first() else {
        return Ok(());
    };
    let Tokens {
        prompt, completion, ..
    } = charge.usage.tokens;
    let last_trace = report.trace.rsplit(" t0").next().unwrap_or_default();
    let traced = usize::from(!report.trace.is_empty()) + last_trace.matches('t').count();
    let told = traced + report.content.matches('c').count();
    let output = match (report.error(), report.content.ends_with('!')) {
        // A reply that stays cut may end inside a call or the stop string.
        _ if report.finish == Some(FinishReason::Length) => told..=told + STOP_TOKENS,
        (None, false) => told + story.call.len()..=told + story.call.len(),
        (None, true) => told + STOP_TOKENS..=told + STOP_TOKENS,
        (Some(_), false) => told..=told,
        // The client cannot see how much of the stop string had come.
        (Some(_), true) => told + 1..=told + STOP_TOKENS - 1,
    };
    ensure(
        completion.is_multiple_of(request.choices)
            && output.contains(&((completion / request.choices) as usize)),
        "the output was miscounted",
    )?;
    ensure(
        !(all_count && charge.estimated),
        "a counted reply was estimated",
    )?;
    // An estimate lies between the first guess and what the route's figures have taught since.
    let is_guessed =
        charge.estimated && (report.error().is_some() || report.content.ends_with('!'));
    let least = if is_guessed {
        PROMPT_TOKENS / 2
    } else {
        PROMPT_TOKENS
    };
    ensure(
        (least..=PROMPT_TOKENS).contains(&(prompt as usize)),
        "the prompt was miscounted",
    )
}

fn ensure(holds: bool, otherwise: &'static str) -> Result<(), &'static str> {
    holds.then_some(()).ok_or(otherwise)
}
