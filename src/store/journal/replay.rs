//! Moves the charges of abandoned journals into the database, and ends their processes' leases.

use std::collections::HashSet;
use std::fs::{self, File, TryLockError};
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use super::name::{JournalName, LedgerId};
use super::record::decode;
use crate::store::{ChargeEntry, NodeId, Result, Store};

const STEP_LINES_MAX: usize = 1_024;
const LINE_BYTES_MAX: u64 = 1 << 20;

pub struct JournalReplay {
    folder: PathBuf,
    ledger: LedgerId,
    current: Option<AbandonedJournal>,
    /// The files that cannot be replayed here. Each is reported once.
    skipped: HashSet<PathBuf>,
}

struct AbandonedJournal {
    path: PathBuf,
    node: NodeId,
    reader: BufReader<File>,
    /// These were read and are not yet known to be in the database.
    entries: Vec<ChargeEntry>,
    is_at_end: bool,
    charges: usize,
    damaged_lines: usize,
    /// These charges are of days that have been folded.
    set_aside: usize,
}

impl JournalReplay {
    pub fn new(folder: &Path, store: &mut Store) -> Result<Self> {
        Ok(Self {
            folder: folder.into(),
            ledger: LedgerId::of(store)?,
            current: None,
            skipped: HashSet::new(),
        })
    }

    pub fn finish(&mut self, store: &mut Store) -> Result<()> {
        while self.step(store)? {}
        Ok(())
    }

    /// Does a bounded amount of work, and returns false if there was none. Only the database's
    /// failures are errors, and the step can then be tried again.
    pub fn step(&mut self, store: &mut Store) -> Result<bool> {
        if self.current.is_none() {
            self.current = self.find_abandoned();
        }
        let Some(journal) = &mut self.current else {
            return Ok(false);
        };
        let outcome = match journal.read_entries() {
            Ok(()) => {
                journal.set_aside += store.write_missing(&journal.entries)?;
                journal.entries.clear();
                if !journal.is_at_end {
                    return Ok(true);
                }
                store.retire(journal.node)?;
                journal.remove()
            }
            unreadable => unreadable,
        };
        if let (Some(journal), Err(error)) = (self.current.take(), outcome) {
            self.skip(journal.path, &error);
        }
        Ok(true)
    }

    fn find_abandoned(&mut self) -> Option<AbandonedJournal> {
        let files = fs::read_dir(&self.folder).ok()?.flatten();
        files.map(|file| file.path()).find_map(|path| {
            let name = JournalName::parse(&path).filter(|_| !self.skipped.contains(&path))?;
            self.open(&path, &name).unwrap_or_else(|error| {
                self.skip(path, &error);
                None
            })
        })
    }

    /// Returns `None` if another process has the file.
    fn open(&self, path: &Path, name: &JournalName) -> io::Result<Option<AbandonedJournal>> {
        let file = File::options().read(true).write(true).open(path)?;
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return Err(error),
        }
        if name.ledger != self.ledger {
            return Err(io::Error::other("it belongs to another ledger"));
        }
        Ok(Some(AbandonedJournal {
            path: path.into(),
            node: name.node,
            reader: BufReader::new(file),
            entries: Vec::new(),
            is_at_end: false,
            charges: 0,
            damaged_lines: 0,
            set_aside: 0,
        }))
    }

    fn skip(&mut self, path: PathBuf, error: &io::Error) {
        // A file that is gone was replayed by another process.
        if error.kind() != io::ErrorKind::NotFound {
            tracing::warn!(path = %path.display(), %error, "a journal is left as it is");
            self.skipped.insert(path);
        }
    }
}

impl AbandonedJournal {
    fn read_entries(&mut self) -> io::Result<()> {
        let mut line = Vec::new();
        for _ in self.entries.len()..STEP_LINES_MAX {
            line.clear();
            let mut reader = self.reader.by_ref().take(LINE_BYTES_MAX);
            if reader.read_until(b'\n', &mut line)? == 0 {
                self.is_at_end = true;
                break;
            }
            match decode(&line) {
                Some(entry) => {
                    self.entries.push(entry);
                    self.charges += 1;
                }
                // A last line that has no end was never synced, so no reply relied on it.
                None => self.damaged_lines += usize::from(line.ends_with(b"\n")),
            }
        }
        Ok(())
    }

    fn remove(&self) -> io::Result<()> {
        let (damaged_lines, set_aside) = (self.damaged_lines, self.set_aside);
        let charges = self.charges - set_aside;
        if charges > 0 {
            tracing::info!(charges, "replayed the journal of an earlier process");
        }
        let (extension, problem) = match (damaged_lines, set_aside) {
            (0, 0) => return fs::remove_file(&self.path),
            (0, _) => ("folded", "charges of folded days, which were not replayed"),
            _ => ("damaged", "damaged lines"),
        };
        let kept = self.path.with_extension(extension);
        tracing::error!(path = %kept.display(), damaged_lines, set_aside, "a journal has {problem}");
        fs::rename(&self.path, kept)
    }
}
