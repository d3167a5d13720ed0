//! `keln fingerprint`.

use anyhow::Result;

use super::{Format, output};
use crate::config::Config;
use crate::fleet::fingerprints;
use crate::process::say;
use crate::store::Store;

const COLUMNS: [&str; 4] = ["model", "kind", "dimensions", "set_at"];

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the models that have a fingerprint
    List,
    /// Let a model's routes set a new fingerprint. Its old vectors may not fit the new ones
    Reset { model: String },
}

impl Command {
    pub fn run(self, config: &Config, format: Format) -> Result<()> {
        let mut store = Store::open_existing(&config.database()?)?;
        match self {
            Self::List => output::rows(format, &COLUMNS, fingerprints::list(&mut store)?),
            Self::Reset { model } => {
                fingerprints::reset(&mut store, config, &model)?;
                say("The model's routes will set a new fingerprint. Embed its indexes again.");
                Ok(())
            }
        }
    }
}
