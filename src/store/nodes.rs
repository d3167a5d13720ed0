//! What gateway processes tell each other: that they live, what they lease and what they have seen.

use std::time::{Duration, Instant};

use super::sql::{Row, Sql, Value};
use super::{Key, KeyHash, Result, Store, Workspace, keys, random, workspaces};
use crate::canonical::Money;

/// How long a change waits for the running gateways to confirm it.
const CONFIRMATION_WAIT_MAX: Duration = Duration::from_secs(1);
const CONFIRMATION_POLL: Duration = Duration::from_millis(5);

/// One gateway process.
#[derive(Clone, Copy, Debug)]
pub struct Node(u64);

/// Money that nodes lease parts of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum FundsOwner {
    /// A workspace's balance.
    Workspace(u64),
    /// What is left of a key's spend cap.
    Key(u64),
}

/// A budget as one node finds it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Availability {
    /// The funds that no other live node leases.
    pub room: Money,
    /// Another node leases money that it may give back.
    pub may_grow: bool,
    /// Requests on another node are waiting for money.
    pub contested: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Lease {
    pub amount: Money,
    pub short: bool,
    pub stalled: bool,
}

/// The workspaces and keys that changed, up to `revision`.
pub struct Changes {
    pub revision: u64,
    pub workspaces: Vec<Workspace>,
    pub keys: Vec<(Key, KeyHash)>,
}

/// A node's turn to change its leases, within one transaction.
pub struct LeaseTransaction<'a> {
    sql: &'a mut Sql,
    node: Node,
    now: i64,
}

impl Store {
    /// Changes workspaces or keys, and gives running gateways a moment to follow, so that a new
    /// key works and a revoked one fails as soon as this returns.
    pub(super) fn revise<T>(
        &mut self,
        change: impl FnOnce(&mut Sql, u64) -> Result<T>,
    ) -> Result<T> {
        let (changed, revision) = self.sql.write(|sql| {
            let statement = "UPDATE ledger SET revision = revision + 1 RETURNING revision";
            let revision = sql.value(statement, &[])?;
            Ok((change(sql, revision)?, revision))
        })?;
        let deadline = Instant::now() + CONFIRMATION_WAIT_MAX;
        while Instant::now() < deadline && self.nodes_before(revision).is_ok_and(|count| count > 0)
        {
            std::thread::sleep(CONFIRMATION_POLL);
        }
        Ok(changed)
    }

    /// How many live nodes have yet to see `revision`.
    pub(super) fn nodes_before(&mut self, revision: u64) -> Result<u64> {
        let now = self.sql.clock()?;
        self.sql.value(
            "SELECT COUNT(*) FROM nodes WHERE expires_at > ?1 AND revision < ?2",
            &[now.into(), revision.into()],
        )
    }

    pub(crate) fn changes_since(&mut self, known: u64) -> Result<Option<Changes>> {
        const REVISION: &str = "SELECT revision FROM ledger";
        if self.sql.value::<u64>(REVISION, &[])? == known {
            return Ok(None);
        }
        self.sql.snapshot(|sql| {
            let changed = |select| format!("{select} WHERE revision > ?1");
            let known = [known.into()];
            let read_key = |row: &mut Row| Ok((keys::read(row)?, row.take()?));
            Ok(Some(Changes {
                revision: sql.value(REVISION, &[])?,
                workspaces: sql.query(&changed(workspaces::SELECT), &known, workspaces::read)?,
                keys: sql.query(&changed(keys::SELECT), &known, read_key)?,
            }))
        })
    }

    /// The budgets that other nodes are short of.
    pub(crate) fn contested(&mut self, node: Node) -> Result<Vec<FundsOwner>> {
        self.sql.query(
            "SELECT owner_kind, owner_id FROM leases WHERE short = 1 AND node_id <> ?1",
            &[node.into()],
            FundsOwner::read,
        )
    }

    pub(crate) fn trade<T>(
        &mut self,
        node: Node,
        work: impl FnOnce(&mut LeaseTransaction) -> Result<T>,
    ) -> Result<T> {
        self.sql.write(|sql| {
            let now = sql.clock()?;
            work(&mut LeaseTransaction { sql, node, now })
        })
    }

    /// Gives back all of a node's leases. It must have no batch left to write.
    pub(crate) fn retire(&mut self, node: Node) -> Result<()> {
        self.sql.write(|sql| {
            sql.execute("DELETE FROM leases WHERE node_id = ?1", &[node.into()])?;
            sql.execute("DELETE FROM nodes WHERE id = ?1", &[node.into()])?;
            Ok(())
        })
    }
}

impl LeaseTransaction<'_> {
    /// Keeps the node's leases for `term` more, and clears away those of dead nodes. Returns
    /// whether the node's own were still good; if not, they are gone too.
    pub fn renew(&mut self, term: Duration, revision: u64) -> Result<bool> {
        let was_alive: bool = self.sql.value(
            "SELECT COUNT(*) FROM nodes WHERE id = ?1 AND expires_at > ?2",
            &[self.node.into(), self.now.into()],
        )?;
        self.sql.execute(
            "DELETE FROM leases WHERE node_id NOT IN (SELECT id FROM nodes WHERE expires_at > ?1)",
            &[self.now.into()],
        )?;
        let expiry = self.now + term.as_millis() as i64;
        self.sql.execute(
            "INSERT INTO nodes (id, revision, expires_at) VALUES (?1, ?2, ?3) ON CONFLICT (id)
             DO UPDATE SET revision = excluded.revision, expires_at = excluded.expires_at",
            &[self.node.into(), revision.into(), expiry.into()],
        )?;
        Ok(was_alive)
    }

    pub fn market(&mut self, budget: FundsOwner) -> Result<Availability> {
        let [kind, owner] = budget.columns();
        let funds = match budget {
            FundsOwner::Workspace(_) => "SELECT credited - charged FROM workspaces WHERE id = ?1",
            FundsOwner::Key(_) => "SELECT spend_cap - spent FROM keys WHERE id = ?1",
        };
        let funds = self
            .sql
            .find(funds, std::slice::from_ref(&owner), Row::take)?;
        let others = self.sql.query(
            "SELECT amount, short, stalled FROM leases JOIN nodes ON nodes.id = node_id
             WHERE owner_kind = ?1 AND owner_id = ?2 AND node_id <> ?3 AND expires_at > ?4",
            &[kind, owner, self.node.into(), self.now.into()],
            |row| {
                Ok(Lease {
                    amount: row.take::<Money>()?.max(Money::ZERO),
                    short: row.take()?,
                    stalled: row.take()?,
                })
            },
        )?;
        let is_working = |lease: &Lease| lease.amount > Money::ZERO && !lease.stalled;
        Ok(Availability {
            room: funds.unwrap_or(Money::ZERO) - others.iter().map(|lease| lease.amount).sum(),
            may_grow: others.iter().any(is_working),
            contested: others.iter().any(|lease| lease.short),
        })
    }

    /// Writes nothing if the lease is as it was, so that asking again costs no sync.
    pub fn set_lease(&mut self, budget: FundsOwner, lease: Lease) -> Result<()> {
        let mut row = Vec::from(budget.columns());
        row.push(self.node.into());
        let statement = if lease == Lease::default() {
            "DELETE FROM leases WHERE owner_kind = ?1 AND owner_id = ?2 AND node_id = ?3"
        } else {
            row.extend([
                lease.amount.into(),
                lease.short.into(),
                lease.stalled.into(),
            ]);
            "INSERT INTO leases VALUES (?1, ?2, ?3, ?4, ?5, ?6)
             ON CONFLICT (owner_kind, owner_id, node_id)
             DO UPDATE SET amount = ?4, short = ?5, stalled = ?6
             WHERE (leases.amount, leases.short, leases.stalled) <> (?4, ?5, ?6)"
        };
        self.sql.execute(statement, &row).map(drop)
    }
}

impl Node {
    pub fn random() -> Self {
        Self(u64::from_le_bytes(random()) >> 1)
    }
}

impl From<Node> for Value<'_> {
    fn from(node: Node) -> Self {
        node.0.into()
    }
}

impl FundsOwner {
    pub(super) fn columns(self) -> [Value<'static>; 2] {
        match self {
            Self::Workspace(id) => ["workspace".into(), id.into()],
            Self::Key(id) => ["key".into(), id.into()],
        }
    }

    fn read(row: &mut Row) -> Result<Self> {
        Ok(match row.take::<String>()?.as_str() {
            "key" => Self::Key(row.take()?),
            _ => Self::Workspace(row.take()?),
        })
    }
}
