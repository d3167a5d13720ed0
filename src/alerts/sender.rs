//! Posts alerts to the webhook, signed as the Standard Webhooks specification says.

use std::thread::sleep;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;
use ring::hmac;
use serde_json::json;

use crate::config::Webhook;
use crate::net::fetch;
use crate::store::{Alert, Store, StoreError};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
const POST_WAIT_MAX: Duration = Duration::from_secs(15);
/// If a gateway stops while it sends an alert, another takes over after this long.
const CLAIM_TERM: Duration = Duration::from_secs(60);
/// The wait after each failure. They add up to about a day.
const RETRY_SECONDS: [u64; 9] = [5, 30, 120, 600, 1_800, 3_600, 10_800, 21_600, 43_200];

pub struct AlertSender {
    store: Store,
    webhook: Webhook,
    agent: ureq::Agent,
}

impl AlertSender {
    pub fn new(store: Store, webhook: Webhook) -> Self {
        let config = fetch::config().timeout_global(Some(POST_WAIT_MAX));
        Self {
            store,
            webhook,
            agent: config.max_redirects(0).build().new_agent(),
        }
    }

    pub fn run(mut self) {
        loop {
            // The thread that raises alerts logs a failure of the database.
            if !self.send_next().unwrap_or(false) {
                sleep(POLL_INTERVAL);
            }
        }
    }

    /// False if no alert was due.
    fn send_next(&mut self) -> Result<bool, StoreError> {
        let Some(alert) = self.store.claim_alert(CLAIM_TERM)? else {
            return Ok(false);
        };
        match self.post(&alert) {
            Ok(()) => self.store.note_delivered(&alert)?,
            Err(error) => {
                let (id, attempt, reason) = (alert.id, alert.attempts, without_url(&error));
                let retry_seconds = RETRY_SECONDS.get(attempt as usize - 1).copied();
                tracing::warn!(%id, attempt, reason, retry_seconds, "the webhook did not take an alert");
                (self.store).note_undelivered(&alert, retry_seconds.map(Duration::from_secs))?;
            }
        }
        Ok(true)
    }

    fn post(&self, alert: &Alert) -> Result<(), ureq::Error> {
        let body = json!({
            "id": alert.id,
            "type": alert.kind,
            "timestamp": alert.time,
            "message": alert.message,
            "data": alert.data,
        });
        let (id, body, now) = (
            alert.id.to_string(),
            body.to_string(),
            Timestamp::now().as_second(),
        );
        let mut request = (self.agent.post(self.webhook.url.as_str()))
            .content_type("application/json")
            .header(
                "webhook-signature",
                signature(&self.webhook.key, &id, now, &body),
            )
            .header("webhook-timestamp", now)
            .header("webhook-id", id);
        if let Some(credentials) = &self.webhook.credentials {
            let basic = format!("Basic {}", STANDARD.encode(credentials));
            request = request.header("authorization", basic);
        }
        match request.send(body)?.status() {
            status if status.is_success() => Ok(()),
            status => Err(ureq::Error::StatusCode(status.as_u16())),
        }
    }
}

fn signature(key: &[u8], id: &str, unix_seconds: i64, body: &str) -> String {
    let signed = format!("{id}.{unix_seconds}.{body}");
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), signed.as_bytes());
    format!("v1,{}", STANDARD.encode(tag))
}

/// A webhook's URL often holds a token, and some errors quote the URL.
fn without_url(error: &ureq::Error) -> String {
    use ureq::Error::{ConnectionFailed, HostNotFound, Io, Rustls, StatusCode, Timeout};
    match error {
        StatusCode(_) | Timeout(_) | HostNotFound | ConnectionFailed | Io(_) | Rustls(_) => {
            error.to_string()
        }
        _ => "the request or its reply was not valid HTTP".into(),
    }
}
