//! Keeps a second gateway off a SQLite file.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, bail};

use super::sockets::retry_while_held;

/// Locks `DATABASE.lock` for as long as the file stays open, here or in a successor.
///
/// The lock has a file of its own, since closing any descriptor of a database drops SQLite's locks.
pub fn acquire(database: &Path, inherited: Option<File>) -> Result<File> {
    let real = fs::canonicalize(database).unwrap_or_else(|_| database.into());
    let path = real.with_added_extension("lock");
    let opened = File::options().create(true).append(true).open(&path);
    let file = opened.with_context(|| {
        let path = path.display();
        format!("cannot create {path}; set `database` to a path in a folder that keln can write")
    })?;
    let identity = |file: &File| file.metadata().map(|meta| (meta.dev(), meta.ino()));
    if let Some(inherited) = inherited
        && identity(&inherited)? == identity(&file)?
    {
        return Ok(inherited);
    }
    let is_held = |error: &TryLockError| matches!(error, TryLockError::WouldBlock);
    match retry_while_held(|| file.try_lock(), is_held) {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => bail!(
            "another gateway is already serving from {}. Stop it, or give this one its own \
             `database`. To replace it while it runs, send it SIGUSR2; to run several, use \
             PostgreSQL",
            database.display()
        ),
        Err(TryLockError::Error(error)) => {
            Err(error).with_context(|| format!("cannot lock {}", path.display()))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_successor_shares_the_lock() {
        let folder = tempfile::tempdir().unwrap();
        let (database, link) = (folder.path().join("a.db"), folder.path().join("link.db"));
        fs::write(&database, "").unwrap();
        std::os::unix::fs::symlink(&database, &link).unwrap();

        let first = acquire(&database, None).unwrap();
        let successor = acquire(&database, Some(first.try_clone().unwrap())).unwrap();
        drop(first);
        for path in [&database, &link] {
            let refusal = acquire(path, None).unwrap_err().to_string();
            assert!(refusal.contains("another gateway"));
        }
        drop(successor);
    }

    #[test]
    fn a_lock_that_is_about_to_be_released_is_waited_for() {
        let folder = tempfile::tempdir().unwrap();
        let database = folder.path().join("a.db");
        let exiting = acquire(&database, None).unwrap();
        std::thread::spawn(move || {
            std::thread::sleep(std::time::Duration::from_millis(100));
            drop(exiting);
        });
        acquire(&database, None).unwrap();
    }
}
