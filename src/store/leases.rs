//! The part of each balance, spend cap and budget that each gateway process may spend.

use super::credits::CREDITED_MAX;
use super::nodes::responsive_nodes;
use super::sql::{Row, Sql, SqlValue};
use super::{Day, LEASE_TERM, NodeId, Period, Result, Store, StoreError};
use crate::canonical::Money;

/// Names the funds that a lease is a part of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum FundsOwner {
    /// A workspace's balance.
    Workspace(u64),
    /// What is left of a key's spend cap.
    Key(u64),
    /// What is left of a budget in the period that begins on this day.
    Budget(Payer, Period, Day),
}

/// Whose funds they are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Payer {
    Workspace(u64),
    Key(u64),
}

/// How much of some funds one node could lease.
#[derive(Clone, Copy, Debug, Default)]
pub struct Availability {
    /// The funds that no other live node leases.
    pub unleased: Money,
    /// Another node leases money that it may give back.
    pub may_grow: bool,
    /// Requests on another node are waiting for money.
    pub contested: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Lease {
    pub amount: Money,
    /// Requests on the node are waiting for more money.
    pub short: bool,
    /// Every request that holds some of it waits for more, so none of it will come back.
    pub stalled: bool,
}

/// A transaction in which one node changes its leases.
pub struct LeaseTransaction<'a> {
    pub(super) sql: &'a mut Sql,
    pub(super) node: NodeId,
    pub(super) now: i64,
}

impl Store {
    /// Lists the funds that requests on other nodes are waiting for.
    pub(crate) fn contested(&mut self, node: NodeId) -> Result<Vec<FundsOwner>> {
        self.sql.query(
            "SELECT owner_kind, owner_id FROM leases WHERE short = 1 AND node_id <> ?1",
            &[node.into()],
            FundsOwner::read,
        )
    }

    pub(crate) fn update_leases<T>(
        &mut self,
        node: NodeId,
        work: impl FnOnce(&mut LeaseTransaction) -> Result<T>,
    ) -> Result<T> {
        self.sql.write(|sql| {
            let now = sql.clock()?;
            work(&mut LeaseTransaction { sql, node, now })
        })
    }
}

impl LeaseTransaction<'_> {
    /// Keeps the node's leases for another term, and clears away those of dead nodes. Returns
    /// whether the node's own were still good; if not, they are gone too.
    pub fn renew(&mut self, revision: u64) -> Result<bool> {
        let was_alive: bool = self.sql.value(
            "SELECT COUNT(*) FROM nodes WHERE id = ?1 AND expires_at > ?2",
            &[self.node.into(), self.now.into()],
        )?;
        self.sql.execute(
            "DELETE FROM leases WHERE node_id NOT IN (SELECT id FROM nodes WHERE expires_at > ?1)",
            &[self.now.into()],
        )?;
        // Nobody should go on giving up money for requests on a node that has gone silent.
        let responsive = responsive_nodes();
        self.sql.execute(
            &format!(
                "UPDATE leases SET short = 0 WHERE short = 1 AND node_id NOT IN ({responsive})"
            ),
            &[self.now.into()],
        )?;
        let expiry = self.now + LEASE_TERM.as_millis() as i64;
        self.sql.execute(
            "INSERT INTO nodes (id, revision, expires_at) VALUES (?1, ?2, ?3) ON CONFLICT (id)
             DO UPDATE SET revision = excluded.revision, expires_at = excluded.expires_at",
            &[self.node.into(), revision.into(), expiry.into()],
        )?;
        Ok(was_alive)
    }

    pub fn availability(&mut self, owner: FundsOwner) -> Result<Availability> {
        let [kind, id] = owner.columns();
        // Requests that began under a limit go on drawing on it after it has been removed.
        let funds = self.funds(owner)?.unwrap_or(CREDITED_MAX);
        // A silent node keeps its lease for minutes, so no request should wait for that money.
        let responsive = responsive_nodes();
        let others = self.sql.query(
            &format!(
                "SELECT amount, short, CASE WHEN node_id IN ({responsive}) THEN stalled ELSE 1 END
                 FROM leases JOIN nodes ON nodes.id = node_id
                 WHERE owner_kind = ?2 AND owner_id = ?3 AND node_id <> ?4 AND expires_at > ?1"
            ),
            &[self.now.into(), kind, id, self.node.into()],
            |row| {
                Ok(Lease {
                    amount: row.take::<Money>()?.max(Money::ZERO),
                    short: row.take()?,
                    stalled: row.take()?,
                })
            },
        )?;
        let may_return = |lease: &Lease| lease.amount > Money::ZERO && !lease.stalled;
        Ok(Availability {
            unleased: funds - others.iter().map(|lease| lease.amount).sum(),
            may_grow: others.iter().any(may_return),
            contested: others.iter().any(|lease| lease.short),
        })
    }

    /// What is left of the funds, or `None` if there is no such limit any more.
    fn funds(&mut self, owner: FundsOwner) -> Result<Option<Money>> {
        let (kind, id) = owner.payer().kind_and_id();
        let mut parameters = vec![id.into()];
        let statement = match owner {
            FundsOwner::Workspace(_) => "SELECT credited - charged FROM workspaces WHERE id = ?1",
            FundsOwner::Key(_) => "SELECT spend_cap - spent FROM keys WHERE id = ?1",
            FundsOwner::Budget(_, period, first) => {
                let end = period.around(first).end;
                parameters.extend([period.as_str().into(), first.0.into(), end.0.into()]);
                &format!(
                    "SELECT budget - (SELECT CAST(COALESCE(SUM(cost), 0) AS BIGINT) FROM daily_usage
                                      WHERE {kind}_id = ?1 AND day >= ?3 AND day < ?4)
                     FROM {kind}_terms WHERE {kind}_id = ?1 AND budget_period = ?2"
                )
            }
        };
        Ok(self.sql.find(statement, &parameters, Row::take)?.flatten())
    }

    /// Writes nothing if the lease is as it was, so that asking again costs no sync.
    pub fn set_lease(&mut self, owner: FundsOwner, lease: Lease) -> Result<()> {
        let mut row = Vec::from(owner.columns());
        row.push(self.node.into());
        let statement = if lease == Lease::default() {
            "DELETE FROM leases WHERE owner_kind = ?1 AND owner_id = ?2 AND node_id = ?3"
        } else {
            row.extend([
                lease.amount.into(),
                lease.short.into(),
                lease.stalled.into(),
            ]);
            "INSERT INTO leases (owner_kind, owner_id, node_id, amount, short, stalled)
             VALUES (?1, ?2, ?3, ?4, ?5, ?6)
             ON CONFLICT (owner_kind, owner_id, node_id)
             DO UPDATE SET amount = ?4, short = ?5, stalled = ?6
             WHERE (leases.amount, leases.short, leases.stalled) <> (?4, ?5, ?6)"
        };
        self.sql.execute(statement, &row).map(drop)
    }
}

impl Payer {
    fn kind_and_id(self) -> (&'static str, u64) {
        match self {
            Self::Workspace(id) => ("workspace", id),
            Self::Key(id) => ("key", id),
        }
    }
}

impl FundsOwner {
    pub fn payer(self) -> Payer {
        match self {
            Self::Workspace(id) => Payer::Workspace(id),
            Self::Key(id) => Payer::Key(id),
            Self::Budget(payer, ..) => payer,
        }
    }

    /// A budget's kind also names its period, as in `key month 20819`.
    pub(super) fn columns(self) -> [SqlValue<'static>; 2] {
        let (kind, id) = self.payer().kind_and_id();
        let kind = match self {
            Self::Budget(_, period, Day(first)) => {
                format!("{kind} {} {first}", period.as_str()).into()
            }
            _ => kind.into(),
        };
        [kind, id.into()]
    }

    fn read(row: &mut Row) -> Result<Self> {
        let (kind, id): (String, u64) = (row.take()?, row.take()?);
        let mut words = kind.split(' ');
        let whole = match words.next() {
            Some("key") => Self::Key(id),
            _ => Self::Workspace(id),
        };
        let Some((period, first)) = words.next().zip(words.next()) else {
            return Ok(whole);
        };
        let span = period.parse().ok().zip(first.parse().ok());
        let (period, first) = span.ok_or_else(StoreError::damaged)?;
        Ok(Self::Budget(whole.payer(), period, Day(first)))
    }
}
