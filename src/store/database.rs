//! Where a ledger is kept.

use std::fmt;
use std::path::{Path, PathBuf};

#[derive(Clone, PartialEq, Eq)]
pub enum Database {
    Sqlite(PathBuf),
    Postgres(String),
}

impl Database {
    /// Reads a `postgres://` URL, or else a path that starts at `folder`.
    pub fn parse(typed: &str, folder: &Path) -> Self {
        let typed = typed.trim();
        let is_postgres = |scheme: &str| matches!(scheme, "postgres" | "postgresql");
        match typed.split_once("://") {
            Some((scheme, rest)) if is_postgres(&scheme.to_lowercase()) => {
                Self::Postgres(format!("postgres://{rest}"))
            }
            _ => Self::Sqlite(folder.join(typed)),
        }
    }
}

/// Leaves out the parts of a URL that can hold a password.
impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sqlite(path) => path.display().fmt(f),
            Self::Postgres(url) => {
                let rest = url.split_once("://").map_or("", |(_, rest)| rest);
                let place = match rest.split_once('?') {
                    // The `@` may end a password that has a `?`, or be part of one in the query.
                    Some((_, query)) if query.contains('@') => "…",
                    Some((place, _)) => place,
                    None => rest,
                };
                let host = place.rsplit_once('@').map_or(place, |(_, host)| host);
                write!(f, "postgres://{host}")
            }
        }
    }
}

impl fmt::Debug for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_database_is_shown_without_its_password() {
        for (typed, shown) in [
            ("keln.db ", "/etc/keln/keln.db"),
            (" PostgreSQL://u:secret@db/keln", "postgres://db/keln"),
            ("postgres://db/keln?password=secret", "postgres://db/keln"),
            ("postgres://u:sec@ret@db/keln", "postgres://db/keln"),
            ("postgres://u:sec?ret@db/keln", "postgres://…"),
        ] {
            let database = Database::parse(typed, Path::new("/etc/keln"));
            assert_eq!(format!("{database:?}"), shown);
        }
    }
}
