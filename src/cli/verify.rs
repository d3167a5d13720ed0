//! `keln verify`.

use std::collections::HashMap;

use anyhow::{Result, ensure};

use super::{Format, output};
use crate::config::Config;
use crate::fleet::Verdict;
use crate::fleet::verification::{self, VerifiedRoute, VerifyProgress};
use crate::process::say;

const PROBES_PER_LINE: u32 = 10;
const COLUMNS: [&str; 8] = [
    "model",
    "route",
    "verdict",
    "excluded",
    "prompt_surplus",
    "explicit_system",
    "tokens",
    "reason",
];

#[derive(clap::Args)]
pub struct Command {
    /// Verify only this model's routes
    model: Option<String>,
}

impl Command {
    pub fn run(self, mut config: Config, format: Format) -> Result<()> {
        if let Some(typed) = self.model {
            let (name, models) = (typed.trim().to_lowercase(), &mut config.models);
            models.retain(|model| model.id == name || model.aliases.contains(&name));
            ensure!(!models.is_empty(), "the config has no model `{name}`");
        }
        let mut probes = HashMap::new();
        let verified = verification::verify(&config, |progress| show(progress, &mut probes))?;
        let printed = output::rows(format, &COLUMNS, &verified);

        let has_failed = |it: &&VerifiedRoute| it.verification.verdict == Verdict::Fail;
        let (failed, routes) = (verified.iter().filter(has_failed).count(), verified.len());
        ensure!(failed == 0, "{failed} of {routes} routes failed");
        printed
    }
}

fn show(progress: VerifyProgress<'_>, probes: &mut HashMap<String, u32>) {
    let name = |model: &str, route: &str| format!("route `{route}` of `{model}`");
    match progress {
        VerifyProgress::Probing { model, route } => {
            let count = probes.entry(name(model, route)).or_default();
            *count += 1;
            if *count % PROBES_PER_LINE == 1 {
                say(format_args!("{}: probe {count}", name(model, route)));
            }
        }
        VerifyProgress::Concluded(it) => {
            let verdict = it.verification.verdict.as_str();
            say(format_args!("{}: {verdict}", name(&it.model, &it.route)));
        }
    }
}
