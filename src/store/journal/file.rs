//! The journal that this process writes.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{FallocateFlags, fallocate};

use super::name::{JournalName, LedgerId};
use crate::store::{NodeId, Result, Store, StoreError};

const JOURNAL_BYTES_MAX: u64 = 1 << 30;
/// This much disk is set aside, since a full disk may be why the database fails.
const RESERVED_BYTES: u64 = 16 << 20;

pub struct Journal {
    path: PathBuf,
    file: File,
    /// The length that is synced. The next append overwrites whatever a failed one left.
    length: u64,
}

impl Journal {
    pub(crate) fn create(folder: &Path, store: &mut Store, node: NodeId) -> Result<Self> {
        let ledger = LedgerId::of(store)?;
        let path = JournalName { ledger, node }.within(folder);
        let file = create_locked(folder, &path).map_err(|error| {
            let folder = folder.display();
            StoreError::Invalid(format!(
                "cannot keep a journal in {folder}: {error}; set `journal_dir` to a folder that \
                 keln can write"
            ))
        })?;
        let journal = Self {
            path,
            file,
            length: 0,
        };
        journal.reserve_space();
        Ok(journal)
    }

    /// Makes the folder if it is missing, and says whether a journal could be kept in it.
    pub fn can_use(folder: &Path) -> bool {
        let is_writable = || rustix::fs::access(folder, rustix::fs::Access::WRITE_OK).is_ok();
        create_folder(folder).is_ok() && is_writable()
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// The lines are synced when this returns.
    pub(crate) fn append(&mut self, lines: &str) -> io::Result<()> {
        let length = self.length + lines.len() as u64;
        if length > JOURNAL_BYTES_MAX {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.file.write_all_at(lines.as_bytes(), self.length)?;
        self.file.sync_data()?;
        self.length = length;
        Ok(())
    }

    /// This needs no sync, since replaying a charge that the database has does no harm.
    pub(crate) fn clear(&mut self) -> io::Result<()> {
        self.file.set_len(0)?;
        self.length = 0;
        self.reserve_space();
        Ok(())
    }

    fn reserve_space(&self) {
        // Not every file system can do this, and the journal works without it.
        let _ = fallocate(&self.file, FallocateFlags::KEEP_SIZE, 0, RESERVED_BYTES);
    }
}

fn create_folder(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// The file gets its name only when it is locked, or another process could take it for abandoned.
fn create_locked(folder: &Path, path: &Path) -> io::Result<File> {
    create_folder(folder)?;
    let unnamed = path.with_extension("new");
    let mut options = File::options();
    let file = options
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(&unnamed)?;
    file.lock()?;
    fs::rename(&unnamed, path)?;
    File::open(folder)?.sync_all()?;
    // The folder may be new too. Its parent need not be readable.
    let _ = File::open(folder.join("..")).and_then(|parent| parent.sync_all());
    Ok(file)
}
