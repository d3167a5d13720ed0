//! The members that one source has listed, kept through its failures.

use std::collections::HashSet;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use tracing::{info, warn};

use super::source::{Member, read};
use crate::config::MemberSource;
use crate::fleet::lock;

const READ_INTERVAL: Duration = Duration::from_secs(1);
/// A reading that takes longer is shown as a failure. A file on a lost network share hangs for good.
const READ_WAIT_MAX: Duration = Duration::from_secs(30);
/// A change is confirmed by a second reading after this pause, since a file may be half written.
const CONFIRMATION_PAUSE: Duration = Duration::from_millis(250);

/// All templates with one source share this, and a reload keeps it.
pub struct MemberList {
    pub source: MemberSource,
    state: Mutex<ListState>,
}

#[derive(Default)]
struct ListState {
    /// This is `None` until the source has been read.
    members: Option<Vec<Member>>,
    /// Why the latest reading failed, if it did.
    problem: Option<String>,
    reading: Reading,
}

#[derive(Default)]
enum Reading {
    #[default]
    First,
    DueAt(Instant),
    RunningSince(Instant),
}

impl MemberList {
    pub fn new(source: MemberSource) -> Self {
        let state = Mutex::default();
        Self { source, state }
    }

    pub fn members(&self) -> Vec<Member> {
        lock(&self.state).members.clone().unwrap_or_default()
    }

    pub fn is_untried(&self) -> bool {
        let state = lock(&self.state);
        state.members.is_none() && state.problem.is_none()
    }

    pub fn problem(&self) -> Option<String> {
        lock(&self.state).problem.clone()
    }

    pub fn is_up(&self, now: Instant) -> bool {
        let state = lock(&self.state);
        let hangs = matches!(state.reading, Reading::RunningSince(at) if at + READ_WAIT_MAX <= now);
        state.problem.is_none() && !hangs
    }

    /// Returns whether the caller is to [`Self::refresh`] now. If it cannot, it must [`Self::postpone`].
    pub fn claim_reading(&self, now: Instant) -> bool {
        let reading = &mut lock(&self.state).reading;
        let is_due = matches!(*reading, Reading::DueAt(at) if at <= now);
        if is_due {
            *reading = Reading::RunningSince(now);
        }
        is_due
    }

    pub fn postpone(&self) {
        lock(&self.state).reading = Reading::DueAt(Instant::now() + READ_INTERVAL);
    }

    /// Reads the source, blocking. Returns whether the members have changed.
    pub fn refresh(&self) -> bool {
        let (former, source) = (lock(&self.state).members.clone(), self.source.to_string());
        let found = read(&self.source).and_then(|first| match &former {
            Some(former) if !are_the_same(former, &first) => {
                thread::sleep(CONFIRMATION_PAUSE);
                Ok(confirmed(former, &first, &read(&self.source)?))
            }
            Some(former) => Ok(former.clone()),
            None => Ok(first),
        });
        self.postpone();
        let mut state = lock(&self.state);
        let former_problem = std::mem::replace(&mut state.problem, found.as_ref().err().cloned());
        match found {
            Ok(members) => {
                if former_problem.is_some() {
                    info!(source, "the list of members can be read again");
                }
                state.members = Some(members);
            }
            Err(reason) if former_problem.as_ref() != Some(&reason) => {
                warn!(
                    source,
                    reason, "cannot read the list of members, so it stays as it is"
                );
            }
            Err(_) => {}
        }
        state.members != former
    }
}

fn are_the_same(one: &[Member], other: &[Member]) -> bool {
    HashSet::<&Member>::from_iter(one) == HashSet::from_iter(other)
}

/// A member joins if both readings have it, and leaves if neither has.
fn confirmed(former: &[Member], first: &[Member], second: &[Member]) -> Vec<Member> {
    let stays = |it: &&Member| first.contains(it) || second.contains(it);
    let joins = |it: &&Member| first.contains(it) && !former.contains(it);
    let (staying, joining) = (former.iter().filter(stays), second.iter().filter(joins));
    staying.chain(joining).cloned().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reading_that_hangs_is_not_repeated_and_shows_as_a_failure() {
        let list = MemberList::new(MemberSource::File("/dev/null".into()));
        assert!(list.refresh());
        let began = Instant::now() + READ_INTERVAL;
        assert!(list.claim_reading(began) && list.is_up(began));
        let later = began + READ_WAIT_MAX;
        assert!(!list.claim_reading(later) && !list.is_up(later));
    }

    #[test]
    fn a_change_counts_only_if_two_readings_show_it() {
        let members = |ports: &str| {
            let urls = ports
                .chars()
                .map(|it| format!("host:{it}").parse().unwrap());
            Vec::from_iter(urls.map(Member::at))
        };
        for [former, first, second, expected] in [
            ["12", "23", "32", "23"],
            ["12", "", "12", "12"],
            ["12", "19", "123", "12"],
            ["12", "13", "134", "13"],
            ["12", "", "", ""],
        ] {
            let found = confirmed(&members(former), &members(first), &members(second));
            assert_eq!(found, members(expected), "{former} {first} {second}");
        }
    }
}
