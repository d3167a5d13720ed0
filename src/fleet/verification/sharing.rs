//! Keeps verdicts in the database, where restarts, other gateways and `keln verify` find them.

use std::collections::HashMap;

use jiff::Timestamp;
use serde_json::json;

use crate::fleet::link::Link;
use crate::fleet::plan::{Member, Plan};
use crate::store::{Store, StoreError};
use crate::verify::{Finding, VerificationRecord};

pub struct Entry {
    pub former: Option<VerificationRecord>,
    pub record: VerificationRecord,
    /// If not, [`reconcile`] tries again.
    pub saved: Result<(), StoreError>,
}

/// Adds a round to the route's record, which another process may have changed meanwhile.
pub fn enter(store: &mut Store, link: &Link, finding: Finding, tokens: u32) -> Entry {
    let theirs = load(store).unwrap_or_default().remove(&key(link));
    let ours = link.knowledge().dossier.record.clone();
    let former = theirs.into_iter().chain(ours).max_by_key(|it| it.at);
    let now = Timestamp::now().as_millisecond();
    let record = VerificationRecord::after(former.as_ref(), finding, tokens, now);
    // Saved before it is shown, so that what has been shown survives a crash.
    let saved = save(store, link, &record);
    let dossier = &mut link.knowledge().dossier;
    dossier.adopt(record.clone());
    dossier.rounds += 1;
    Entry {
        former,
        record,
        saved,
    }
}

/// Gives each side the later record of every route. Returns the routes of which we had news.
pub fn reconcile<'a>(store: &mut Store, plan: &'a Plan) -> Result<Vec<Member<'a>>, StoreError> {
    let mut stored = load(store)?;
    let mut news = Vec::new();
    for member in plan.members() {
        let theirs = stored.remove(&key(member.link));
        let mut knowledge = member.link.knowledge();
        let ours = knowledge.dossier.record.clone();
        let [their_time, our_time] = [&theirs, &ours].map(|it| it.as_ref().map(|record| record.at));
        if let Some(theirs) = theirs.filter(|_| their_time > our_time) {
            knowledge.dossier.adopt(theirs);
            news.push(member);
        } else if let Some(ours) = ours.filter(|_| our_time > their_time) {
            drop(knowledge);
            // It is tried again at the next call.
            save(store, member.link, &ours).ok();
        }
    }
    Ok(news)
}

fn load(store: &mut Store) -> Result<HashMap<String, VerificationRecord>, StoreError> {
    let read = |(key, json): (_, String)| Some((key, serde_json::from_str(&json).ok()?));
    Ok(store.verdicts()?.into_iter().filter_map(read).collect())
}

fn save(store: &mut Store, link: &Link, record: &VerificationRecord) -> Result<(), StoreError> {
    store.set_verdict(&key(link), &json!(record).to_string())
}

/// By name, so that editing a route's URL or key does not readmit it.
fn key(link: &Link) -> String {
    json!([&*link.model, &*link.route]).to_string()
}
