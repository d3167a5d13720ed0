//! The journal thread: it watches the ledger thread, and journals the charges that are late.
//!
//! It never waits for the database, so it works however the database fails.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::backlog::SharedBacklog;
use super::published::PublishedState;
use crate::store::journal::Journal;

/// The longest that a charge waits for the database before the journal takes it.
const DATABASE_WAIT_MAX: Duration = Duration::from_secs(1);
/// The database counts as down when the ledger thread has got nothing done for this long.
const SILENCE_MAX: Duration = Duration::from_secs(5);
const WATCH_INTERVAL: Duration = Duration::from_millis(50);
/// The charges that arrive in this time share one sync.
const APPEND_INTERVAL: Duration = Duration::from_millis(5);

pub struct Journaler {
    pub journal: Option<Journal>,
    pub published: Arc<PublishedState>,
}

impl Journaler {
    /// Runs until the ledger thread has dropped the backlog.
    pub fn run(mut self, backlog: &Weak<SharedBacklog>) {
        // Silence is a sum of intervals, so the time for which the process was paused is left out.
        let (mut silence, mut rounds, mut interval) = (Duration::ZERO, 0, WATCH_INTERVAL);
        loop {
            std::thread::sleep(interval);
            let Some(backlog) = backlog.upgrade() else {
                return;
            };
            let earlier = std::mem::replace(&mut rounds, self.published.rounds.load(Relaxed));
            silence = match rounds == earlier {
                true => silence + interval,
                false => Duration::ZERO,
            };
            self.set_down(silence >= SILENCE_MAX);
            let oldest = backlog.lock().oldest();
            let wait = oldest.map_or(silence, |at| at.elapsed().max(silence));
            self.clear(&backlog);
            interval = if wait >= DATABASE_WAIT_MAX {
                self.append(&backlog);
                APPEND_INTERVAL
            } else {
                // A journal that failed gets another try in the next outage.
                self.published
                    .can_journal
                    .store(self.journal.is_some(), Relaxed);
                WATCH_INTERVAL
            };
        }
    }

    fn set_down(&self, is_down: bool) {
        if self.published.is_down.load(Relaxed) == is_down {
            return;
        }
        self.published.is_down.store(is_down, Relaxed);
        match is_down {
            true => tracing::error!("the ledger is unavailable"),
            false => tracing::info!("the ledger is available again"),
        }
    }

    fn append(&mut self, backlog: &SharedBacklog) {
        let Some(journal) = &mut self.journal else {
            return;
        };
        let (lines, until) = backlog.lock().next_journal_lines();
        if lines.is_empty() {
            return;
        }
        let appended = journal.append(&lines);
        let could_journal = self.published.can_journal.swap(appended.is_ok(), Relaxed);
        match appended {
            Ok(()) => backlog.lock().record_journaled(until),
            Err(error) => {
                if could_journal {
                    tracing::error!(%error, "the journal cannot be written");
                }
                std::thread::sleep(WATCH_INTERVAL);
            }
        }
    }

    /// Empties the journal if the database has all that is in it.
    fn clear(&mut self, backlog: &SharedBacklog) {
        if let Some(journal) = &mut self.journal
            && !journal.is_empty()
            && backlog.lock().journaled() == 0
        {
            // If this fails, the journal only keeps charges that a replay would skip.
            let _ = journal.clear();
        }
    }
}
