//! Keeps verdicts in the database, where restarts, other gateways and `keln verify` find them.
//!
//! A row is stored under the model's id and the route's name, so that editing a URL readmits no
//! route. It also says which upstream it is about, so that a verdict follows a renamed route.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use jiff::Timestamp;
use ring::digest;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::config::RouteConfig;
use crate::fleet::handle::RouteHandle;
use crate::fleet::identity;
use crate::store::{Store, StoreError};
use crate::verify::{Finding, VerificationRecord};

/// A member's verdict is kept this long after it has left, in case it comes back.
const LEAVER_AGE_MS_MAX: i64 = 24 * 3600 * 1000;

pub struct RecordedRound {
    pub former: Option<VerificationRecord>,
    pub record: VerificationRecord,
    /// After an error, [`reconcile`] tries again.
    pub saved: Result<(), StoreError>,
}

/// Adds a round to the route's record, which another process may have changed meanwhile.
pub fn record_round(
    store: &mut Store,
    route: &RouteHandle,
    finding: Finding,
    tokens: u32,
) -> RecordedRound {
    let stored = StoredVerdicts::read(store).unwrap_or_default();
    let theirs = stored.find(route).map(|(_, row)| row.record.clone());
    let ours = route.verification_state().record.clone();
    let former = theirs.into_iter().chain(ours).max_by_key(|it| it.at);
    let now = Timestamp::now().as_millisecond();
    let record = VerificationRecord::after(former.as_ref(), finding, tokens, now);
    // The record is saved before it is shown, so that what has been shown survives a crash.
    let saved = save(store, route, record.clone());
    let mut state = route.verification_state();
    state.adopt(record.clone());
    state.rounds += 1;
    RecordedRound {
        former,
        record,
        saved,
    }
}

/// Gives each route and the database the later of their two records. Returns the routes for which
/// the database had the later one. The records of members that left long ago are removed.
pub fn reconcile<'a>(
    store: &mut Store,
    routes: impl Iterator<Item = &'a Arc<RouteHandle>>,
) -> Result<Vec<&'a Arc<RouteHandle>>, StoreError> {
    let stored = StoredVerdicts::read(store)?;
    let (mut updated, mut present) = (Vec::new(), HashSet::new());
    for route in routes {
        present.insert(route.names());
        let found = stored.find(route);
        let mut state = route.verification_state();
        if let Some((_, row)) = found
            && (state.record.as_ref()).is_none_or(|ours| ours.at < row.record.at)
        {
            state.adopt(row.record.clone());
            updated.push(route);
        }
        let is_saved = |ours: &VerificationRecord| {
            found.is_some_and(|(name, row)| {
                *name == route.config.name && row.upstream.is_some() && row.record.at == ours.at
            })
        };
        let unsaved = state.record.as_ref().filter(|it| !is_saved(it)).cloned();
        drop(state);
        if let Some(record) = unsaved {
            // A failed write is tried again at the next call.
            save(store, route, record).ok();
        }
    }
    let oldest = Timestamp::now().as_millisecond() - LEAVER_AGE_MS_MAX;
    for (model, rows) in &stored.0 {
        for (name, row) in rows {
            let names = (model.as_str(), name.as_str());
            if row.is_member && row.record.at < oldest && !present.contains(&names) {
                store.remove_verdict(&json!(names).to_string()).ok();
            }
        }
    }
    Ok(updated)
}

#[derive(Deserialize, Serialize)]
struct VerdictRow {
    #[serde(flatten)]
    record: VerificationRecord,
    /// The route's [`fingerprint`]. Rows that the first release wrote have none.
    upstream: Option<String>,
    #[serde(default)]
    is_member: bool,
}

/// The rows by model id, and then by route name.
#[derive(Default)]
struct StoredVerdicts(HashMap<String, HashMap<String, VerdictRow>>);

impl StoredVerdicts {
    fn read(store: &mut Store) -> Result<Self, StoreError> {
        let mut stored = Self::default();
        for (key, row) in store.verdicts()? {
            if let Ok((model, route)) = serde_json::from_str::<(String, String)>(&key)
                && let Ok(row) = serde_json::from_str(&row)
            {
                stored.0.entry(model).or_default().insert(route, row);
            }
        }
        Ok(stored)
    }

    /// The route's row, and the name that it is under. Like a reload, this goes by name and
    /// upstream together, then by upstream, and then by name.
    fn find(&self, route: &RouteHandle) -> Option<(&String, &VerdictRow)> {
        let (rows, upstream) = (self.0.get(&route.model.id)?, fingerprint(&route.config));
        let is_about_it = |row: &VerdictRow| row.upstream.as_ref() == Some(&upstream);
        let named = rows.get_key_value(&route.config.name);
        let siblings = || route.model.routes.iter();
        let under_a_former_name = || {
            let is_taken =
                |name: &str| siblings().any(|it| it.name == name && fingerprint(it) == upstream);
            let rows = rows
                .iter()
                .filter(|(name, row)| is_about_it(row) && !is_taken(name));
            rows.max_by_key(|(_, row)| row.record.at)
        };
        let is_a_siblings =
            |row: &VerdictRow| siblings().any(|it| row.upstream == Some(fingerprint(it)));
        (named.filter(|(_, row)| is_about_it(row)))
            .or_else(under_a_former_name)
            .or_else(|| named.filter(|(_, row)| !is_a_siblings(row)))
    }
}

fn save(
    store: &mut Store,
    route: &RouteHandle,
    record: VerificationRecord,
) -> Result<(), StoreError> {
    let upstream = Some(fingerprint(&route.config));
    let is_member = route.config.is_member;
    let row = json!(VerdictRow {
        record,
        upstream,
        is_member
    });
    store.set_verdict(&json!(route.names()).to_string(), &row.to_string())
}

/// A hash of the route's upstream. The URL itself is not stored, since it may hold a secret.
pub fn fingerprint(route: &RouteConfig) -> String {
    let upstream = json!(identity::upstream(route)).to_string();
    hex::encode(&digest::digest(&digest::SHA256, upstream.as_bytes()).as_ref()[..16])
}
