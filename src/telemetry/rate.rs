//! Bounds how fast records are stored.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::store::RecordKind;

const PERIOD: Duration = Duration::from_secs(10);
/// So many records of each kind are stored in a period.
const RECORDS_MAX: u32 = 2000;

pub(super) struct RecordRate {
    period_end: Instant,
    by_kind: [u32; RecordKind::ALL.len()],
    /// It has an entry only for a workspace that has had a record stored in this period.
    by_workspace: HashMap<(u64, RecordKind), u32>,
}

impl RecordRate {
    pub fn new(now: Instant) -> Self {
        Self {
            period_end: now + PERIOD,
            by_kind: Default::default(),
            by_workspace: HashMap::new(),
        }
    }

    /// A workspace gets at most half of what the others leave.
    pub fn admit(&mut self, now: Instant, workspace: u64, kind: RecordKind) -> bool {
        if now >= self.period_end {
            *self = Self::new(now);
        }
        let all = &mut self.by_kind[kind as usize];
        if *all == RECORDS_MAX {
            return false;
        }
        let own = self.by_workspace.entry((workspace, kind)).or_default();
        let has_room = *own < RECORDS_MAX - *all;
        *own += u32::from(has_room);
        *all += u32::from(has_room);
        has_room
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_leaves_room_for_other_workspaces_and_other_kinds() {
        let start = Instant::now();
        let mut rate = RecordRate::new(start);
        let mut flood = |now, workspace, kind| {
            (0..5000)
                .filter(|_| rate.admit(now, workspace, kind))
                .count()
        };
        assert_eq!(flood(start, 1, RecordKind::Refused), 1000);
        assert_eq!(flood(start, 2, RecordKind::Refused), 500);
        assert_eq!(flood(start, 1, RecordKind::Troubled), 1000);
        let others: usize = (3..40)
            .map(|it| flood(start, it, RecordKind::Refused))
            .sum();
        assert_eq!(others, 500);
        assert_eq!(flood(start + PERIOD, 1, RecordKind::Refused), 1000);
    }
}
