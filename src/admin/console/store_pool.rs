//! The console's own connections to the ledger: at most one for each thread that answers.

use crossbeam::queue::SegQueue;

use crate::canonical::{Error, ErrorCode};
use crate::store::{Database, Store, StoreError};

pub struct StorePool {
    database: Database,
    idle: SegQueue<Store>,
}

impl StorePool {
    pub fn new(database: Database) -> Self {
        Self {
            database,
            idle: SegQueue::new(),
        }
    }

    pub fn with<T>(
        &self,
        work: impl FnOnce(&mut Store) -> Result<T, StoreError>,
    ) -> Result<T, Error> {
        let mut store = match self.idle.pop() {
            Some(store) => store,
            None => Store::open_existing(&self.database).map_err(|error| unavailable(&error))?,
        };
        let outcome = work(&mut store);
        self.idle.push(store);
        outcome.map_err(|error| match &error {
            StoreError::Invalid(why) => Error::new(ErrorCode::InvalidRequest, sentence(why)),
            StoreError::Mistake { field, why } => Error::invalid(*field, sentence(why)),
            StoreError::Forbidden { field, why } => {
                let mut error = Error::new(ErrorCode::PermissionDenied, sentence(why));
                error.param = field.map(Into::into);
                error
            }
            StoreError::Suspended => Error::suspended(),
            StoreError::NotFound(why) => Error::new(ErrorCode::NotFound, sentence(why)),
            StoreError::Conflict(why) => Error::new(ErrorCode::Conflict, sentence(why)),
            StoreError::Database(_) | StoreError::Unreachable(_) => unavailable(&error),
        })
    }
}

fn unavailable(cause: &StoreError) -> Error {
    tracing::warn!(%cause, "the dashboard cannot use the ledger");
    Error::new(
        ErrorCode::LedgerUnavailable,
        "The ledger is unavailable. Try again shortly.",
    )
}

fn sentence(clause: &str) -> String {
    let (first, rest) = clause.split_at(clause.ceil_char_boundary(1));
    format!("{}{rest}.", first.to_uppercase())
}
