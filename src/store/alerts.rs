//! Alerts and their deliveries. They are kept here so that one gateway of a cluster sends each.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use super::sql::{Row, Sql};
use super::tables::ALERTS;
use super::{Result, Store, StoreError, random};
use crate::canonical::RequestId;

const KEPT_FOR: Duration = Duration::from_hours(90 * 24);
const SELECT: &str = "SELECT id, kind, message, workspace_id, data, delivery, attempts FROM alerts";

/// It has the form of a request's id, and so holds the alert's time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AlertId(RequestId);

#[derive(Clone, Debug, PartialEq)]
pub struct NewAlert {
    pub kind: &'static str,
    /// What it is about. A kind is raised once for a subject within `quiet_for`.
    pub subject: String,
    pub quiet_for: Duration,
    /// The workspace that may see it, beside the operator.
    pub workspace: Option<u64>,
    pub message: String,
    pub data: Value,
}

/// It serializes to what its workspace may see.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Alert {
    pub id: AlertId,
    pub time: Timestamp,
    #[serde(rename = "type")]
    pub kind: String,
    pub message: String,
    pub workspace_id: Option<u64>,
    pub data: Value,
    #[serde(skip)]
    pub delivery: AlertDelivery,
    /// How many times it has been claimed for sending.
    #[serde(skip)]
    pub attempts: u32,
}

/// An alert as the operator sees it.
#[derive(Serialize)]
pub struct AlertWithDelivery<'a> {
    #[serde(flatten)]
    alert: &'a Alert,
    delivery: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AlertDelivery {
    /// The gateway that raised it has no webhook.
    None,
    Pending,
    Delivered,
    Failed,
}

impl NewAlert {
    /// The `quiet_for` of an alert that is not repeated for as long as it is kept.
    pub const ONCE: Duration = KEPT_FOR;
}

impl Alert {
    pub fn with_delivery(&self) -> AlertWithDelivery<'_> {
        AlertWithDelivery {
            alert: self,
            delivery: self.delivery.as_str(),
        }
    }
}

impl AlertDelivery {
    const ALL: [Self; 4] = [Self::None, Self::Pending, Self::Delivered, Self::Failed];

    fn as_str(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Pending => "pending",
            Self::Delivered => "delivered",
            Self::Failed => "failed",
        }
    }
}

impl Store {
    /// Gives `None` if some gateway has raised the alert already.
    pub fn raise_alert(&mut self, new: &NewAlert, has_webhook: bool) -> Result<Option<AlertId>> {
        let subject = format!("{} {}", new.kind, new.subject);
        let is_known = |sql: &mut Sql| -> Result<bool> {
            let since = id_from_before(sql.clock()?, new.quiet_for);
            let statement = "SELECT COUNT(*) FROM alerts WHERE subject = ?1 AND id >= ?2";
            sql.value(statement, &[subject.as_str().into(), since.into()])
        };
        // The usual case takes no write lock.
        if is_known(&mut self.sql)? {
            return Ok(None);
        }
        self.sql.write(|sql| {
            if is_known(sql)? {
                return Ok(None);
            }
            let now = sql.clock()?;
            let too_old = id_from_before(now, KEPT_FOR);
            sql.execute("DELETE FROM alerts WHERE id < ?1", &[too_old.into()])?;
            let id = RequestId::new(now as u64, u128::from_le_bytes(random()));
            let delivery = match has_webhook {
                true => AlertDelivery::Pending,
                false => AlertDelivery::None,
            };
            let row = [
                id.into(),
                subject.as_str().into(),
                new.workspace.into(),
                new.kind.into(),
                new.message.as_str().into(),
                new.data.to_string().into(),
                delivery.as_str().into(),
                0u32.into(),
                has_webhook.then_some(now).into(),
            ];
            sql.insert(ALERTS.name, ALERTS.columns, &row)?;
            Ok(Some(AlertId(id)))
        })
    }

    /// Lists the alerts older than `before`, newest first, of one workspace or of all.
    pub fn alerts(
        &mut self,
        workspace: Option<u64>,
        before: Option<AlertId>,
        limit: u32,
    ) -> Result<Vec<Alert>> {
        let before = before.map_or(RequestId(u128::MAX), |id| id.0);
        let mut parameters = vec![before.into(), limit.into()];
        parameters.extend(workspace.map(Into::into));
        let whose = workspace.map_or("", |_| "AND workspace_id = ?3");
        let statement = format!("{SELECT} WHERE id < ?1 {whose} ORDER BY id DESC LIMIT ?2");
        self.sql.query(&statement, &parameters, read)
    }

    /// Takes the alert that has been due longest. No other gateway gets it within `term`.
    pub fn claim_alert(&mut self, term: Duration) -> Result<Option<Alert>> {
        let due = |sql: &mut Sql| {
            let statement =
                format!("{SELECT} WHERE next_attempt_at <= ?1 ORDER BY next_attempt_at LIMIT 1");
            let now = sql.clock()?;
            sql.find(&statement, &[now.into()], read)
        };
        // The usual case takes no write lock.
        if due(&mut self.sql)?.is_none() {
            return Ok(None);
        }
        self.sql.write(|sql| {
            let Some(mut alert) = due(sql)? else {
                return Ok(None);
            };
            alert.attempts += 1;
            set_delivery(sql, &alert, AlertDelivery::Pending, Some(term))?;
            Ok(Some(alert))
        })
    }

    pub fn note_delivered(&mut self, alert: &Alert) -> Result<()> {
        self.sql
            .write(|sql| set_delivery(sql, alert, AlertDelivery::Delivered, None))
    }

    /// With no `retry_after`, the alert is given up.
    pub fn note_undelivered(&mut self, alert: &Alert, retry_after: Option<Duration>) -> Result<()> {
        let delivery = retry_after.map_or(AlertDelivery::Failed, |_| AlertDelivery::Pending);
        self.sql
            .write(|sql| set_delivery(sql, alert, delivery, retry_after))
    }
}

/// A gateway whose claim has run out changes nothing once another has claimed the alert.
fn set_delivery(
    sql: &mut Sql,
    alert: &Alert,
    delivery: AlertDelivery,
    due_after: Option<Duration>,
) -> Result<()> {
    let now = sql.clock()?;
    sql.execute(
        "UPDATE alerts SET attempts = ?2, delivery = ?3, next_attempt_at = ?4
         WHERE id = ?1 AND attempts <= ?2",
        &[
            alert.id.0.into(),
            alert.attempts.into(),
            delivery.as_str().into(),
            due_after.map(|wait| now + wait.as_millis() as i64).into(),
        ],
    )?;
    Ok(())
}

/// The lowest id that an alert of this age can have.
fn id_from_before(now_millis: i64, age: Duration) -> RequestId {
    RequestId::new(
        (now_millis as u64).saturating_sub(age.as_millis() as u64),
        0,
    )
}

fn read(row: &mut Row) -> Result<Alert> {
    let id: RequestId = row.take()?;
    let time = Timestamp::from_millisecond(id.unix_millis() as i64);
    let delivery = |name: String| {
        AlertDelivery::ALL
            .into_iter()
            .find(|it| it.as_str() == name)
    };
    Ok(Alert {
        id: AlertId(id),
        time: time.map_err(|_| StoreError::damaged())?,
        kind: row.take()?,
        message: row.take()?,
        workspace_id: row.take()?,
        data: serde_json::from_str(&row.take::<String>()?).map_err(|_| StoreError::damaged())?,
        delivery: delivery(row.take()?).ok_or_else(StoreError::damaged)?,
        attempts: row.take()?,
    })
}

impl fmt::Display for AlertId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "alert_{:032x}", self.0.0)
    }
}

impl FromStr for AlertId {
    type Err = &'static str;

    fn from_str(typed: &str) -> Result<Self, Self::Err> {
        typed.parse().map(Self)
    }
}

impl Serialize for AlertId {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
