//! What has been found out about routes: verdicts, abilities, and answers to synthetic prompts.

use super::{Result, Store};

/// Evidence that nobody has renewed for this long is about a route that has gone.
const EVIDENCE_AGE_MS_MAX: i64 = 30 * 24 * 3600 * 1000;

#[derive(Clone, Copy)]
pub enum RouteEvidence {
    /// What the probes of its abilities found.
    Probes,
    /// Its answers to the prompts of verification.
    Answers,
}

impl RouteEvidence {
    fn column(self) -> &'static str {
        match self {
            Self::Probes => "probes",
            Self::Answers => "answers",
        }
    }
}

impl Store {
    /// Each route with what [`Self::set_verdict`] last stored for it.
    pub fn verdicts(&mut self) -> Result<Vec<(String, String)>> {
        self.sql.query(
            "SELECT route, verdict FROM route_verdicts ORDER BY route",
            &[],
            |row| Ok((row.take()?, row.take()?)),
        )
    }

    pub fn set_verdict(&mut self, route: &str, json: &str) -> Result<()> {
        self.sql.write(|sql| {
            sql.execute(
                "INSERT INTO route_verdicts (route, verdict) VALUES (?1, ?2)
                 ON CONFLICT (route) DO UPDATE SET verdict = excluded.verdict",
                &[route.into(), json.into()],
            )
            .map(drop)
        })
    }

    pub fn remove_verdict(&mut self, route: &str) -> Result<()> {
        let statement = "DELETE FROM route_verdicts WHERE route = ?1";
        self.sql
            .write(|sql| sql.execute(statement, &[route.into()]).map(drop))
    }

    pub fn evidence(&mut self, route: &str, kind: RouteEvidence) -> Result<Option<String>> {
        let column = kind.column();
        let statement = format!(
            "SELECT {column} FROM route_evidence WHERE route = ?1 AND {column} IS NOT NULL"
        );
        self.sql.find(&statement, &[route.into()], |row| row.take())
    }

    pub fn set_evidence(&mut self, route: &str, kind: RouteEvidence, json: &str) -> Result<()> {
        let column = kind.column();
        let statement = format!(
            "INSERT INTO route_evidence (route, {column}, updated_at) VALUES (?1, ?2, ?3)
             ON CONFLICT (route) DO UPDATE
             SET {column} = excluded.{column}, updated_at = excluded.updated_at"
        );
        self.sql.write(|sql| {
            let now = sql.clock()?;
            sql.execute(&statement, &[route.into(), json.into(), now.into()])?;
            let oldest = now - EVIDENCE_AGE_MS_MAX;
            let prune = "DELETE FROM route_evidence WHERE updated_at < ?1";
            sql.execute(prune, &[oldest.into()]).map(drop)
        })
    }
}
