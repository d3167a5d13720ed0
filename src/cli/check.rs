//! `keln check`.

use anyhow::{Result, ensure};

use super::{Format, output};
use crate::config::Config;
use crate::control::{self, say};

const COLUMNS: [&str; 5] = ["model", "route", "url", "engine", "context_length"];
const LIVE_COLUMNS: [&str; 6] = [
    "model",
    "route",
    "engine",
    "context_length",
    "cached_tokens",
    "abilities",
];

#[derive(clap::Args)]
pub struct Command {
    /// Also try each route's abilities, with a few tiny requests
    #[arg(long)]
    live: bool,
}

impl Command {
    pub fn run(self, config: Config, format: Format) -> Result<()> {
        config.database()?;
        let notes = notes(&config);
        let checkups = control::check(config, self.live)?;
        let columns: &[_] = if self.live { &LIVE_COLUMNS } else { &COLUMNS };
        output::rows(format, columns, &checkups)?;

        notes.iter().for_each(say);
        for checkup in &checkups {
            for remark in checkup.problem.iter().chain(&checkup.advice) {
                let (route, model) = (&checkup.route, &checkup.model);
                say(format_args!("route `{route}` of `{model}`: {remark}"));
            }
        }
        let failed = checkups.iter().filter(|it| it.problem.is_some()).count();
        let routes = checkups.len();
        ensure!(failed == 0, "{failed} of {routes} routes cannot serve");
        say("The config is valid.");
        Ok(())
    }
}

/// What is allowed, but may not be what the operator expects.
fn notes(config: &Config) -> Vec<String> {
    let uncounted = config.models.iter().filter(|it| it.tokenizer.is_none());
    let uncounted = uncounted.map(|model| {
        format!(
            "model `{}` has no `tokenizer`: where an engine reports no usage, a prompt is \
             estimated as bytes / 3, output as its deltas, and reasoning by its share of the bytes",
            model.id
        )
    });
    let is_exposed = !config.process.admin_listen.ip().is_loopback();
    let exposed = is_exposed.then(|| {
        "`admin_listen` is not loopback: /routes and /metrics need no key, so firewall it".into()
    });
    uncounted.chain(exposed).collect()
}
