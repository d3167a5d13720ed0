//! The gateway processes that use a ledger, and how a change waits for them to follow it.

use std::time::{Duration, Instant};

use super::sql::SqlValue;
use super::{Result, Store, random};

/// Other nodes may take the money of a node that has not renewed its leases for this long. It is
/// stored as the node's expiry, which keln 0.1.0 respects too.
pub const LEASE_TERM: Duration = Duration::from_secs(600);
/// A node that has not renewed for this long is dead or cut off. It is keln 0.1.0's whole term.
pub const SILENCE_MAX: Duration = Duration::from_secs(10);

/// How long a change waits for the running gateways to confirm it.
const CONFIRMATION_WAIT_MAX: Duration = Duration::from_secs(1);
const CONFIRMATION_POLL: Duration = Duration::from_millis(5);

/// Identifies one gateway process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeId(pub(super) u64);

impl Store {
    /// Gives the running gateways a moment to serve by `revision`.
    pub(super) fn await_confirmation(&mut self, revision: u64) {
        let deadline = Instant::now() + CONFIRMATION_WAIT_MAX;
        while Instant::now() < deadline && self.nodes_before(revision).is_ok_and(|count| count > 0)
        {
            std::thread::sleep(CONFIRMATION_POLL);
        }
    }

    /// How many responsive nodes have yet to see `revision`.
    fn nodes_before(&mut self, revision: u64) -> Result<u64> {
        let (now, responsive) = (self.sql.clock()?, responsive_nodes());
        self.sql.value(
            &format!("SELECT COUNT(*) FROM nodes WHERE revision < ?2 AND id IN ({responsive})"),
            &[now.into(), revision.into()],
        )
    }

    /// Whether any node may still be spending, even one that is cut off.
    pub(super) fn has_live_nodes(&mut self) -> Result<bool> {
        let now = self.sql.clock()?;
        let statement = "SELECT COUNT(*) FROM nodes WHERE expires_at > ?1";
        self.sql.value(statement, &[now.into()])
    }

    /// Gives back all of a node's leases and shares. It must have no batch left to write.
    pub(crate) fn retire(&mut self, node: NodeId) -> Result<()> {
        self.sql.write(|sql| {
            sql.execute("DELETE FROM leases WHERE node_id = ?1", &[node.into()])?;
            sql.execute(
                "DELETE FROM limit_claims WHERE node_id = ?1",
                &[node.into()],
            )?;
            sql.execute("DELETE FROM nodes WHERE id = ?1", &[node.into()])?;
            Ok(())
        })
    }
}

/// A query for the nodes that renewed shortly before the time `?1`, for either length of term.
pub(super) fn responsive_nodes() -> String {
    let (short, long) = (
        SILENCE_MAX.as_millis(),
        (LEASE_TERM - SILENCE_MAX).as_millis(),
    );
    format!(
        "SELECT id FROM nodes WHERE expires_at - ?1 BETWEEN 1 AND {short} OR expires_at - ?1 > {long}"
    )
}

impl NodeId {
    pub fn random() -> Self {
        Self(u64::from_le_bytes(random()) >> 1)
    }

    #[cfg(test)]
    pub fn numbered(number: u64) -> Self {
        Self(number)
    }
}

impl From<NodeId> for SqlValue<'_> {
    fn from(node: NodeId) -> Self {
        node.0.into()
    }
}
