//! Notices the routes that were ejected or excluded since the last look.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use serde_json::json;

use crate::routing::{RouteState, RouteStatus};
use crate::store::NewAlert;

/// A route that keeps failing, or that several gateways see fail, is reported this seldom.
const QUIET_FOR: Duration = Duration::from_hours(1);
/// So many alerts wait while the database fails. The log has each route's own line too.
const WAITING_MAX: usize = 1_000;

#[derive(Default)]
pub struct RouteWatch {
    /// Each route's state and its count of ejections, by its subject.
    seen: HashMap<String, (RouteState, u64)>,
    waiting: BTreeMap<(&'static str, String), NewAlert>,
}

impl RouteWatch {
    pub fn note<'a>(&mut self, routes: impl Iterator<Item = &'a RouteStatus>) {
        let earlier = std::mem::take(&mut self.seen);
        for status in routes {
            let subject = json!([status.model, status.route]).to_string();
            let (state, ejections) = earlier.get(&subject).copied().unzip();
            // The count shows an ejection that was over before this look.
            if status.totals.ejections > ejections.unwrap_or(0) {
                self.add("route.ejected", "ejected", &subject, status);
            }
            if status.state == RouteState::Excluded && state != Some(RouteState::Excluded) {
                self.add("route.excluded", "excluded", &subject, status);
            }
            (self.seen).insert(subject, (status.state, status.totals.ejections));
        }
    }

    /// An alert waits until `raise` has succeeded for it.
    pub fn raise_waiting<E>(
        &mut self,
        mut raise: impl FnMut(&NewAlert) -> Result<(), E>,
    ) -> Result<(), E> {
        while let Some(first) = self.waiting.first_entry() {
            raise(first.get())?;
            first.remove();
        }
        Ok(())
    }

    fn add(&mut self, kind: &'static str, verb: &str, subject: &str, status: &RouteStatus) {
        let RouteStatus { model, route, .. } = status;
        let reason = match status.state {
            RouteState::Ejected | RouteState::Excluded | RouteState::Suspected => &status.reason,
            _ => "it failed, and has recovered since",
        };
        let alert = NewAlert {
            kind,
            subject: subject.into(),
            quiet_for: QUIET_FOR,
            workspace: None,
            message: format!("The route {route} of {model} was {verb} ({reason})."),
            data: json!({"model": model, "route": route, "reason": reason}),
        };
        if self.waiting.len() < WAITING_MAX {
            self.waiting.entry((kind, subject.into())).or_insert(alert);
        }
    }
}
