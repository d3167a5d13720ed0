//! The ledger's database, on SQLite or PostgreSQL.

mod alerts;
mod audit;
mod batch;
mod budget;
mod change_log;
mod changes;
mod charge;
mod claims;
mod connection_string;
mod credits;
mod database;
mod day;
mod edit;
mod error;
pub mod export;
mod fingerprints;
mod folds;
mod history;
mod idempotency;
pub mod journal;
mod key_edits;
mod key_limits;
mod keys;
mod leases;
mod model_list;
mod nodes;
mod pace;
mod records;
mod refunds;
mod reports;
mod routes;
mod schema;
mod sql;
mod statements;
mod tables;
mod transfer;
mod workspaces;

use jiff::Timestamp;
use ring::rand::{SecureRandom, SystemRandom};

pub use alerts::{Alert, AlertDelivery, AlertId, AlertWithDelivery, NewAlert};
pub use audit::{Audit, Discrepancy};
pub use batch::{ChargeEntry, UnchargedAttempts};
pub use budget::{Budget, BudgetChange, BudgetUse, Period};
pub use change_log::{Author, ChangeAction, LoggedChange, Subject};
pub(crate) use changes::AccountChanges;
pub use charge::{AttemptOutcome, AttemptRecord, Charge, ChargeOutcome};
pub use credits::{Credit, CreditKind, PostedCredit};
pub use database::Database;
use day::DAY_MILLIS;
pub use day::Day;
pub use edit::Edit;
use error::Result;
pub use error::StoreError;
pub use folds::{Archive, Fold, Foldable};
pub use history::{ChargeCursor, ChargeFilter, ChargePage, ChargeRecord};
pub use idempotency::IdempotencyKey;
pub use key_edits::{IssuedKey, KeyManager, NewKey, OVERLAP_DEFAULT};
pub use key_limits::{KeyChange, KeyLimits};
pub use keys::{Key, KeyStatus};
pub(crate) use keys::{KeyHash, hash_key};
pub(crate) use leases::{Availability, FundsOwner, Lease, LeaseTransaction, Payer};
pub use model_list::{ModelList, ModelNames, ModelsChange};
pub(crate) use nodes::{LEASE_TERM, NodeId, SILENCE_MAX};
pub use pace::{FundsVersion, SpendingPace};
pub use records::{RecordKind, StoredRecord};
pub use reports::{
    AttemptFigures, ReportGroup, ReportRow, RevenueBy, RevenueFigures, UsageBy, UsageFigures,
};
pub use routes::RouteEvidence;
use sql::Sql;
pub use statements::{ModelCharges, Month, Statement, StatementLine};
pub use workspaces::{
    SettingsChange, WORKSPACE_SLOTS, Workspace, WorkspaceKind, WorkspaceLimits, WorkspaceSettings,
};

const LABEL_CHARS_MAX: usize = 200;

/// One blocking connection to a ledger.
pub struct Store {
    sql: Sql,
}

impl Store {
    /// Makes the ledger if there is none, and migrates an older one.
    pub fn open(database: &Database) -> Result<Self> {
        let opened = Sql::connect(database).and_then(Self::migrated);
        opened.map_err(|error| cannot_open(database, &error))
    }

    /// Like [`Self::open`], but a mistyped path or name does not pass for an empty ledger.
    pub fn open_existing(database: &Database) -> Result<Self> {
        let open = || {
            if matches!(database, Database::Sqlite(path) if matches!(path.try_exists(), Ok(false)))
            {
                return Ok(None);
            }
            let mut sql = Sql::connect(database)?;
            schema::exists(&mut sql)?
                .then(|| Self::migrated(sql))
                .transpose()
        };
        let opened = open().map_err(|error| cannot_open(database, &error))?;
        opened.ok_or_else(|| {
            StoreError::NotFound(format!(
                "there is no ledger at {database}: pass the gateway's --config, \
                 or begin with `keln workspace create`"
            ))
        })
    }

    fn migrated(mut sql: Sql) -> Result<Self> {
        schema::migrate(&mut sql)?;
        Ok(Self { sql })
    }

    /// A random secret that is made with the ledger, and so is the same on every node.
    pub fn secret(&mut self) -> Result<[u8; 32]> {
        self.sql.value("SELECT secret FROM ledger", &[])
    }

    /// The Unix time at which this was first called for the model.
    pub fn model_added(&mut self, id: &str) -> Result<u64> {
        const FIND: &str = "SELECT added_at / 1000 FROM models WHERE id = ?1";
        if let Some(added) = self.sql.find(FIND, &[id.into()], |row| row.take())? {
            return Ok(added);
        }
        self.sql.write(|sql| {
            sql.execute(
                "INSERT INTO models (id, added_at) VALUES (?1, ?2) ON CONFLICT DO NOTHING",
                &[id.into(), Timestamp::now().into()],
            )?;
            sql.value(FIND, &[id.into()])
        })
    }
}

fn cannot_open(database: &Database, cause: &StoreError) -> StoreError {
    let message = format!("cannot open the ledger {database}: {cause}");
    match cause {
        StoreError::Unreachable(_) => StoreError::Unreachable(message),
        _ => StoreError::Database(message),
    }
}

/// Checks a name or reference that someone typed.
fn label<'a>(what: &str, typed: &'a str) -> Result<&'a str> {
    let label = typed.trim();
    let fits = (1..=LABEL_CHARS_MAX).contains(&label.chars().count());
    // These would also reverse the amounts that follow the name in a table.
    let sets_direction = |it| matches!(it, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !fits || label.contains(char::is_control) || label.contains(sets_direction) {
        return Err(StoreError::Invalid(format!(
            "{what} must have 1 to {LABEL_CHARS_MAX} characters, and no control characters"
        )));
    }
    Ok(label)
}

/// Like [`label`], for a field of a record.
fn field_label<'a>(field: &'static str, what: &str, typed: &'a str) -> Result<&'a str> {
    label(what, typed).map_err(|error| StoreError::mistake(field, error.to_string()))
}

fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    let filled = SystemRandom::new().fill(&mut bytes);
    filled.expect("the kernel supplies random bytes");
    bytes
}
