//! `keln ledger fold`: saves old charges to files, and then removes them.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Serialize;

use super::{Format, moment, output};
use crate::store::{Archive, Author, Day, Fold, Store};

#[derive(clap::Args)]
pub struct Command {
    /// Take the charges of the days before this date in UTC, or a span back such as 90d
    #[arg(long, value_name = "DATE", value_parser = moment::day)]
    before: Day,
    /// Save them in this folder, and remove them. Without it they are only counted
    #[arg(long, value_name = "FOLDER")]
    export: Option<PathBuf>,
}

#[derive(Serialize)]
struct SavedFold {
    file: String,
    #[serde(flatten)]
    fold: Fold,
}

impl Command {
    pub fn run(self, store: &mut Store, format: Format) -> Result<()> {
        let Some(folder) = self.export else {
            output::object(format, &store.foldable(self.before)?)?;
            eprintln!("Nothing was removed. To save and fold these charges, pass --export FOLDER.");
            return Ok(());
        };
        let mut folds = Vec::new();
        loop {
            let archive = store.archive(self.before)?;
            if archive.is_empty() {
                return output::rows(format, &["file", "charges", "cost"], folds);
            }
            let (path, saved) = save(&folder, archive.csv())
                .with_context(|| format!("cannot save charges in {}", folder.display()))?;
            let fold = store.fold(&Author::command(), &archive, &Archive::sha256_of(&saved))?;
            let file = path.display().to_string();
            folds.push(SavedFold { file, fold });
        }
    }
}

/// Gives the file's path, and what was read back once it was on disk. The name follows from the
/// contents, so it never replaces another export.
fn save(folder: &Path, csv: &[u8]) -> io::Result<(PathBuf, Vec<u8>)> {
    fs::create_dir_all(folder)?;
    let path = folder.join(format!("charges-{}.csv", Archive::sha256_of(csv)));
    let draft = path.with_extension(format!("{}.part", std::process::id()));
    let mut options = File::options();
    let mut file = options
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(&draft)?;
    if let Err(error) = file.write_all(csv).and_then(|()| file.sync_all()) {
        fs::remove_file(&draft)?;
        return Err(error);
    }
    fs::rename(&draft, &path)?;
    // The folders may be new, and a name is durable only once its folder is synced.
    for ancestor in folder.canonicalize()?.ancestors() {
        if let Ok(ancestor) = File::open(ancestor) {
            _ = ancestor.sync_all();
        }
    }
    File::open(folder)?.sync_all()?;
    let saved = fs::read(&path)?;
    Ok((path, saved))
}
