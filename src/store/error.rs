//! Why the store refused or failed.

pub type Result<T, E = StoreError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("{0}")]
    Invalid(String),
    /// One field of a record has a value that it cannot have.
    #[error("{why}")]
    Mistake { field: &'static str, why: String },
    /// The change is for the operator to make.
    #[error("{why}")]
    Forbidden {
        field: Option<&'static str>,
        why: String,
    },
    #[error("this workspace is suspended")]
    Suspended,
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Conflict(String),
    /// The database is locked, full, down or damaged. The text is for the operator alone.
    #[error("{0}")]
    Database(String),
    /// The server takes no connections, which waiting may mend.
    #[error("{0}")]
    Unreachable(String),
}

impl StoreError {
    pub(super) fn mistake(field: &'static str, why: impl Into<String>) -> Self {
        let why = why.into();
        Self::Mistake { field, why }
    }

    pub(super) fn forbidden(field: Option<&'static str>, why: impl Into<String>) -> Self {
        let why = why.into();
        Self::Forbidden { field, why }
    }

    pub(super) fn damaged() -> Self {
        Self::Database("the ledger holds a value that keln did not write".into())
    }
}

impl From<std::io::Error> for StoreError {
    fn from(error: std::io::Error) -> Self {
        Self::Database(error.to_string())
    }
}
