//! Tells of budgets and balances that run out, and of routes that leave the rotation.
//!
//! One thread looks at the ledger and the routes now and then, so no request does any of this work.
//! Every gateway does so, and the ledger takes each alert from the first that raises it. Another
//! thread sends alerts to the webhook, so that a slow receiver delays none in the log.

mod funds;
mod routes;
mod sender;

use std::mem::replace;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use crate::config::Webhook;
use crate::fleet::{Fleet, status};
use crate::store::{Database, NewAlert, Store, StoreError};
use funds::FundsWatch;
use routes::RouteWatch;
use sender::AlertSender;

const WATCH_INTERVAL: Duration = Duration::from_secs(2);
/// Where many workspaces are active, the ledger is left alone so many times as long as it was read.
const REST_FACTOR: u32 = 20;
const REST_MAX: Duration = Duration::from_secs(60);

/// The threads end with the process. What they had not finished is left to other gateways.
pub fn start(
    fleet: &Arc<Fleet>,
    database: &Database,
    webhook: Option<Webhook>,
) -> anyhow::Result<()> {
    let (fleet, store) = (fleet.clone(), Store::open(database)?);
    let mut raiser = Raiser {
        store,
        has_webhook: webhook.is_some(),
    };
    let spawn = |name: &str| thread::Builder::new().name(name.into());
    spawn("alerts").spawn(move || raiser.watch(&fleet))?;
    if let Some(webhook) = webhook {
        let sender = AlertSender::new(Store::open(database)?, webhook);
        spawn("webhook").spawn(|| sender.run())?;
    }
    Ok(())
}

struct Raiser {
    store: Store,
    has_webhook: bool,
}

impl Raiser {
    fn watch(&mut self, fleet: &Fleet) {
        let (mut routes, mut funds) = (RouteWatch::default(), FundsWatch::default());
        let (mut funds_due, mut is_failing) = (Instant::now(), false);
        loop {
            thread::sleep(WATCH_INTERVAL);
            routes.note(status::routes(fleet).iter().map(|report| &report.status));
            let mut outcome = routes.raise_waiting(|alert| self.raise(alert));
            let began = Instant::now();
            if outcome.is_ok() && began >= funds_due {
                outcome = self.check_funds(&mut funds);
                if outcome.is_ok() {
                    funds_due = began + (began.elapsed() * REST_FACTOR).min(REST_MAX);
                }
            }
            if let (Err(error), false) = (&outcome, replace(&mut is_failing, outcome.is_err())) {
                tracing::warn!(%error, "alerts wait for the database");
            }
        }
    }

    fn check_funds(&mut self, funds: &mut FundsWatch) -> Result<(), StoreError> {
        for (workspace, version) in self.store.funds_versions()? {
            if funds.get(&workspace) != Some(&version) {
                for alert in funds::alerts(&mut self.store, workspace)? {
                    self.raise(&alert)?;
                }
                funds.insert(workspace, version);
            }
        }
        Ok(())
    }

    fn raise(&mut self, alert: &NewAlert) -> Result<(), StoreError> {
        if let Some(id) = self.store.raise_alert(alert, self.has_webhook)? {
            tracing::warn!(%id, r#type = alert.kind, text = alert.message, "alert");
        }
        Ok(())
    }
}
