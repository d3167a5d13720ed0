//! `keln check`.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{Format, output};
use crate::canonical::ModelKind;
use crate::config::Config;
use crate::fleet::{self, RouteCheck};
use crate::process::say;

const COLUMNS: [&str; 5] = ["model", "route", "url", "engine", "context_length"];
const SUMMARY_COLUMNS: [&str; 7] = [
    "model",
    "route",
    "engine",
    "answers",
    "passed",
    "lacks",
    "inconclusive",
];
/// In CSV, `--live` has a line for each route and probe.
const PROBE_COLUMNS: [&str; 5] = ["model", "route", "engine", "probe", "works"];

#[derive(clap::Args)]
pub struct Command {
    /// Also try each route's abilities, with a few tiny requests
    #[arg(long)]
    live: bool,
}

impl Command {
    pub fn run(self, config: Config, format: Format) -> Result<()> {
        config.database()?;
        config.process.telemetry.collector()?;
        config.webhook()?;
        // The warnings that a gateway would log while it loads the config are shown here too.
        let log = tracing_subscriber::fmt()
            .with_writer(std::io::stderr)
            .with_max_level(tracing::Level::WARN);
        let log = log
            .without_time()
            .with_level(false)
            .with_target(false)
            .finish();
        let checks = tracing::subscriber::with_default(log, || fleet::check(&config, self.live))?;
        match (self.live, format) {
            (true, Format::Table) => {
                output::rows(format, &SUMMARY_COLUMNS, checks.iter().map(summary_row))
            }
            (true, Format::Csv) => {
                output::rows(format, &PROBE_COLUMNS, checks.iter().flat_map(probe_rows))
            }
            _ => output::rows(format, &COLUMNS, &checks),
        }?;

        notes(&config, &checks).iter().for_each(say);
        for check in &checks {
            for remark in check.problem.iter().chain(&check.advice) {
                let (route, model) = (&check.route, &check.model);
                say(format_args!("route `{route}` of `{model}`: {remark}"));
            }
        }
        let failed = checks.iter().filter(|it| it.problem.is_some()).count();
        let routes = checks.len();
        ensure!(failed == 0, "{failed} of {routes} routes cannot serve");
        say("The config is valid.");
        Ok(())
    }
}

fn summary_row(check: &RouteCheck) -> Value {
    let probes = |outcome: &str| {
        let ended_so = check.probes.iter().filter(|(_, it)| **it == outcome);
        Vec::from_iter(ended_so.map(|(probe, _)| probe))
    };
    json!({
        "model": check.model,
        "route": check.route,
        "engine": check.engine,
        "answers": check.problem.as_ref().map_or("yes", |_| "no"),
        "passed": format!("{} of {}", probes("yes").len(), check.probes.len()),
        "lacks": probes("no"),
        "inconclusive": probes("inconclusive"),
    })
}

fn probe_rows(check: &RouteCheck) -> impl Iterator<Item = Value> {
    let RouteCheck {
        model,
        route,
        engine,
        ..
    } = check;
    let answers = json!(check.problem.as_ref().map_or("yes", |_| "no"));
    let probes = check.probes.clone().into_iter();
    let all = [("answers".into(), answers)].into_iter().chain(probes);
    all.map(move |(probe, works)| {
        json!({"model": model, "route": route, "engine": engine, "probe": probe, "works": works})
    })
}

/// What is allowed, but may not be what the operator expects.
fn notes(config: &Config, checks: &[RouteCheck]) -> Vec<String> {
    let uncounted = config.models.iter().filter(|it| it.tokenizer.is_none());
    let uncounted = uncounted.filter(|it| it.kind == ModelKind::Chat);
    let uncounted = uncounted.map(|model| {
        format!(
            "model `{}` has no `tokenizer`: where an engine reports no usage, a prompt is \
             estimated as bytes / 3, output as its deltas, and reasoning by its share of the bytes",
            model.id
        )
    });
    let unverified = config.models.iter().filter(|model| {
        model.reference().is_none() && model.routes.iter().any(|route| route.reference)
    });
    let unverified = unverified.map(|model| {
        let id = &model.id;
        format!("the `reference` of `{id}` has `probe = false`, so no route is compared with it")
    });
    let has_no_route = |id: &&String| !checks.iter().any(|it| it.model == **id);
    let routeless = config.models.iter().map(|it| &it.id).filter(has_no_route);
    let routeless = routeless
        .map(|id| format!("model `{id}` has no route now, so its requests will wait for one"));
    let is_exposed = !config.process.admin_listen.ip().is_loopback();
    let exposed = is_exposed.then(|| {
        "`admin_listen` is not loopback: /routes and /metrics need no key, so firewall it".into()
    });
    uncounted
        .chain(unverified)
        .chain(routeless)
        .chain(exposed)
        .collect()
}
