//! The gateway processes that use a ledger, and how a change waits for them to follow it.

use std::time::{Duration, Instant};

use super::sql::{Sql, SqlValue};
use super::{Result, Store, random};

/// How long a change waits for the running gateways to confirm it.
const CONFIRMATION_WAIT_MAX: Duration = Duration::from_secs(1);
const CONFIRMATION_POLL: Duration = Duration::from_millis(5);

/// Identifies one gateway process.
#[derive(Clone, Copy, Debug)]
pub struct NodeId(u64);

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

    /// Gives back all of a node's leases. It must have no batch left to write.
    pub(crate) fn retire(&mut self, node: NodeId) -> Result<()> {
        self.sql.write(|sql| {
            sql.execute("DELETE FROM leases WHERE node_id = ?1", &[node.into()])?;
            sql.execute("DELETE FROM nodes WHERE id = ?1", &[node.into()])?;
            Ok(())
        })
    }
}

impl NodeId {
    pub fn random() -> Self {
        Self(u64::from_le_bytes(random()) >> 1)
    }
}

impl From<NodeId> for SqlValue<'_> {
    fn from(node: NodeId) -> Self {
        node.0.into()
    }
}
