//! What each gateway process claims of the limits that hold for all of them together.

use super::nodes::responsive_nodes;
use super::{LeaseTransaction, NodeId, Result};

impl LeaseTransaction<'_> {
    /// Each node with what it last gave to [`Self::set_claims`]. keln 0.1.0 is never among them.
    pub fn claims(&mut self, drops_silent: bool) -> Result<Vec<(NodeId, String)>> {
        let responsive = responsive_nodes();
        let rows: Vec<(NodeId, String, bool)> = self.sql.query(
            &format!(
                "SELECT node_id, claims,
                     CAST(CASE WHEN node_id IN ({responsive}) THEN 1 ELSE 0 END AS BIGINT)
                 FROM limit_claims"
            ),
            &[self.now.into()],
            |row| Ok((NodeId(row.take()?), row.take()?, row.take()?)),
        )?;
        let mut kept = Vec::new();
        for (node, claims, is_responsive) in rows {
            if is_responsive || !drops_silent {
                kept.push((node, claims));
            } else {
                let statement = "DELETE FROM limit_claims WHERE node_id = ?1";
                self.sql.execute(statement, &[node.into()])?;
            }
        }
        Ok(kept)
    }

    pub fn set_claims(&mut self, json: &str) -> Result<()> {
        let statement = "INSERT INTO limit_claims (node_id, claims) VALUES (?1, ?2)
                         ON CONFLICT (node_id) DO UPDATE SET claims = excluded.claims";
        let row = [self.node.into(), json.into()];
        self.sql.execute(statement, &row).map(drop)
    }

    /// The database's clock, in Unix milliseconds.
    pub fn clock(&self) -> u64 {
        self.now.unsigned_abs()
    }
}
