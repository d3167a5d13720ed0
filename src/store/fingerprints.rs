//! What each embedding model or reranker gives for the synthetic texts of verification.

use jiff::Timestamp;

use super::{Result, Store};

impl Store {
    pub fn fingerprint(&mut self, model: &str) -> Result<Option<String>> {
        let statement = "SELECT fingerprint FROM model_fingerprints WHERE model = ?1";
        self.sql.find(statement, &[model.into()], |row| row.take())
    }

    /// Each model with its fingerprint, and when that was set.
    pub fn fingerprints(&mut self) -> Result<Vec<(String, String, Timestamp)>> {
        self.sql.query(
            "SELECT model, fingerprint, set_at FROM model_fingerprints ORDER BY model",
            &[],
            |row| Ok((row.take()?, row.take()?, row.take()?)),
        )
    }

    /// A model that has a fingerprint keeps it.
    pub fn add_fingerprint(&mut self, model: &str, json: &str) -> Result<()> {
        self.sql.write(|sql| {
            sql.execute(
                "INSERT INTO model_fingerprints (model, fingerprint, set_at) VALUES (?1, ?2, ?3)
                 ON CONFLICT DO NOTHING",
                &[model.into(), json.into(), Timestamp::now().into()],
            )
            .map(drop)
        })
    }

    /// Returns whether any of the models had one.
    pub fn remove_fingerprints(&mut self, models: &[String]) -> Result<bool> {
        let statement = "DELETE FROM model_fingerprints WHERE model = ?1";
        self.sql.write(|sql| {
            models.iter().try_fold(false, |removed, model| {
                Ok(sql.execute(statement, &[model.as_str().into()])? > 0 || removed)
            })
        })
    }
}
