//! Finds a lasting place for the journal.

use std::env;
use std::path::{Path, PathBuf};

use crate::config::Config;
use crate::store::Database;
use crate::store::journal::Journal;

const FOLDER_NAME: &str = "keln-journals";

/// Returns the configured folder, or else the first usual one that can be written.
pub fn choose(config: &Config, database: &Database) -> Option<PathBuf> {
    if let Some(folder) = &config.process.journal_dir {
        return Some(folder.clone());
    }
    // systemd lists a unit's state directories in this variable.
    let of_unit = env::var_os("STATE_DIRECTORY").and_then(|list| env::split_paths(&list).next());
    let of_config = config.path.as_deref().and_then(Path::parent);
    let of_config = of_config.unwrap_or(Path::new("")).to_owned();
    let of_user = env::var_os("XDG_STATE_HOME").map(PathBuf::from);
    let of_user = of_user.or_else(|| Some(env::home_dir()?.join(".local/state")));
    let parents = [of_unit, Some(of_config), of_user].into_iter().flatten();
    let folders = parents.map(|parent| parent.join(FOLDER_NAME));
    let mut folders = database.journal_folder().into_iter().chain(folders);
    let folder = folders.find(|folder| Journal::can_use(folder));
    if folder.is_none() {
        tracing::warn!(
            "there is no folder for a journal, so requests will fail while the database is down; \
             set `journal_dir`"
        );
    }
    folder
}
