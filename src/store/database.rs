//! Where a ledger is kept.

use std::fmt;
use std::path::{Path, PathBuf};

use super::connection_string;

#[derive(Clone, PartialEq, Eq)]
pub enum Database {
    Sqlite(PathBuf),
    /// A connection string, in either of libpq's forms.
    Postgres(String),
}

impl Database {
    /// Reads a `postgres://` URL or `key=value` pairs, or else a path that starts at `folder`.
    pub fn parse(typed: &str, folder: &Path) -> Self {
        let typed = typed.trim();
        let is_postgres = |scheme: &str| matches!(scheme, "postgres" | "postgresql");
        match typed.split_once("://") {
            Some((scheme, rest)) if is_postgres(&scheme.to_lowercase()) => {
                Self::Postgres(format!("postgres://{rest}"))
            }
            _ if connection_string::is_pairs(typed) => Self::Postgres(typed.into()),
            _ => Self::Sqlite(folder.join(typed)),
        }
    }

    /// Whether the text is neither a connection string that keln reads nor meant as a file name.
    pub fn is_mistyped(typed: &str) -> bool {
        let typed = typed.trim().to_lowercase();
        let schemes = ["postgres:", "postgresql:", "jdbc:"];
        let is_no_file = typed.contains("://")
            || schemes.iter().any(|scheme| typed.starts_with(scheme))
            || matches!(&*typed, "" | ":memory:");
        is_no_file && matches!(Self::parse(&typed, Path::new("")), Self::Sqlite(_))
    }

    /// The usual folder for the journals of a SQLite ledger, which is the one that holds its file.
    pub fn journal_folder(&self) -> Option<PathBuf> {
        let Self::Sqlite(path) = self else {
            return None;
        };
        Some(path.canonicalize().ok()?.parent()?.into())
    }
}

/// Leaves out the parts of a connection string that can hold a password.
impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sqlite(path) => path.display().fmt(f),
            Self::Postgres(pairs) if connection_string::is_pairs(pairs) => {
                let options = connection_string::parse(pairs).unwrap_or_default();
                // Another driver's string, with its semicolons, is all read as one value.
                let shown = |key| options.get(key).filter(|it| !it.contains('='));
                let [host, name] = ["host", "dbname"].map(|key| shown(key).map_or("", |it| it));
                write!(f, "postgres://{host}/{name}")
            }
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
            ("host=db password=secret dbname=keln", "postgres://db/keln"),
            ("Host=db;Password=secret", "postgres:///"),
            ("connect_timeout=3 password='secret", "postgres:///"),
            ("data/env=prod/keln.db", "/etc/keln/data/env=prod/keln.db"),
        ] {
            let database = Database::parse(typed, Path::new("/etc/keln"));
            assert_eq!(format!("{database:?}"), shown);
        }
    }
}
