//! `keln ledger`: proving, saving, moving and folding the ledger.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::{Format, fold, output};
use crate::store::journal::JournalReplay;
use crate::store::{Audit, Database, Store};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Prove every balance and total against the entries. Exits with 1 if one differs
    Audit,
    /// Copy a SQLite ledger to a new file, while gateways use it
    Backup { file: PathBuf },
    /// Copy the ledger into an empty database, with its gateways stopped
    Copy {
        /// A PostgreSQL connection string, or the path of a SQLite file
        target: String,
    },
    /// Export old charges, and replace them with their daily totals
    Fold(fold::Command),
}

impl Command {
    pub fn run(self, database: &Database, format: Format) -> Result<()> {
        let mut store = Store::open_existing(database)?;
        match self {
            Self::Audit => report(&store.audit()?, format),
            Self::Backup { file } => {
                store.backup(&file)?;
                eprintln!("Saved the ledger to {}.", file.display());
                Ok(())
            }
            Self::Copy { target } => {
                ensure!(
                    !Database::is_mistyped(&target),
                    "the target must be a postgres:// URL, or the path of a SQLite file"
                );
                let target = Database::parse(&target, Path::new(""));
                replay_journals(database, &mut store)?;
                let audit = store.copy_to(&mut Store::open(&target)?)?;
                eprintln!("Copied the ledger to {target}. Set `database` in the config to it.");
                report(&audit, format)
            }
            Self::Fold(command) => {
                replay_journals(database, &mut store)?;
                command.run(&mut store, format)
            }
        }
    }
}

/// Writes the charges that stopped gateways left beside a SQLite ledger.
fn replay_journals(database: &Database, store: &mut Store) -> Result<()> {
    if let Some(folder) = database.journal_folder() {
        JournalReplay::new(&folder, store)?.finish(store)?;
    }
    Ok(())
}

fn report(audit: &Audit, format: Format) -> Result<()> {
    let is_sound = audit.discrepancies.is_empty();
    let folded = match audit.folded_charges {
        0 => String::new(),
        count => format!(" Folded charges: {count}."),
    };
    match format {
        Format::Json => output::object(format, audit)?,
        Format::Table if is_sound => output::line(format_args!(
            "The ledger is sound. Workspaces: {}. Credits: {}. Charges: {}.{folded}",
            audit.workspaces, audit.credits, audit.charges
        ))?,
        _ => output::rows(
            format,
            &["subject", "stored", "proven"],
            &audit.discrepancies,
        )?,
    }
    ensure!(is_sound, "the ledger's totals do not match its entries");
    Ok(())
}
