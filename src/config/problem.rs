//! What is wrong with a file, and on which line.

use std::ops::Range;
use std::path::Path;

use toml::Spanned;

/// TOML gives a key to the table above it, so these are easily misplaced.
const TOP_LEVEL_KEYS: [&str; 12] = [
    "listen",
    "admin_listen",
    "shards",
    "database",
    "database_url_env",
    "database_url_file",
    "journal_dir",
    "cache_dir",
    "log_level",
    "log_format",
    "close_delay_seconds",
    "drain_seconds",
];
/// A name that is less like the typed one than this is no help as a suggestion.
const SIMILARITY_MIN: f64 = 0.85;

/// The message never shows the line itself, which may hold a pasted secret.
#[derive(Debug)]
pub struct ConfigProblem {
    span: Option<Range<usize>>,
    message: String,
}

impl ConfigProblem {
    pub fn at<T>(value: &Spanned<T>, message: impl Into<String>) -> Self {
        Self::within(value.span(), message)
    }

    pub fn within(span: Range<usize>, message: impl Into<String>) -> Self {
        Self {
            span: Some(span),
            message: message.into(),
        }
    }

    pub fn describe(&self, path: &Path, text: &str) -> String {
        let (path, message) = (path.display(), &self.message);
        let Some(span) = &self.span else {
            return format!("{path}: {message}");
        };
        let before = text.bytes().take(span.start);
        let line = 1 + before.filter(|&byte| byte == b'\n').count();
        format!("{path}, line {line}: {message}")
    }

    /// A file that is not TOML at all.
    pub fn syntax(error: &toml::de::Error, text: &str) -> Self {
        let rest = error.span().and_then(|span| text.get(span.start..));
        let line = rest.and_then(|rest| rest.lines().next()).unwrap_or("");
        let advice = if line.contains(['“', '”', '‘', '’']) {
            "; use straight quotes (\")"
        } else if line.starts_with('\u{a0}') {
            "; replace the no-break space with an ordinary one"
        } else if text.trim_start().starts_with("```") {
            "; remove the ``` lines that were pasted with it"
        } else if error.message().contains("carriage return") {
            "; save the file with Unix or Windows line endings"
        } else if error.message().contains("duplicate key") {
            "; keep one, and start each model with [[models]] and each route with [[models.routes]]"
        } else {
            ""
        };
        Self {
            span: error.span(),
            message: format!("{}{advice}", error.message()),
        }
    }

    /// Valid TOML with a wrong key or value. Serde gives the cause only as text, so this parses it.
    pub fn content(error: &toml::de::Error) -> Self {
        let reported = error.message();
        let mut quoted = reported.split('`').skip(1).step_by(2);
        let (name, known) = (quoted.next().unwrap_or(""), quoted.collect::<Vec<_>>());
        let message = if reported.starts_with("unknown field") {
            unknown_key(name, &known)
        } else if reported.starts_with("unknown variant") {
            format!("unknown value `{name}`; use one of {}", known.join(", "))
        } else if reported.starts_with("missing field") {
            format!("this table needs `{name}`; add it")
        } else if reported == "invalid type: map, expected a sequence" {
            "this is a list; write its header with double brackets, as in [[models]]".into()
        } else {
            reported.into()
        };
        Self {
            span: error.span(),
            message,
        }
    }
}

fn unknown_key(key: &str, known: &[&str]) -> String {
    let advice = match nearest(key, known.iter().copied()) {
        _ if key == "api_key" && known.contains(&"api_key_env") => {
            "secrets stay out of this file, so use `api_key_env` or `api_key_file`".into()
        }
        _ if TOP_LEVEL_KEYS.contains(&key) => {
            "move it to the top of the file, above the first [table]".into()
        }
        Some(nearest) => format!("did you mean `{nearest}`?"),
        None => format!("remove it, or use one of {}", known.join(", ")),
    };
    format!("unknown key `{key}`; {advice}")
}

pub fn nearest<'a>(typed: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    let similarity = |name: &str| strsim::jaro_winkler(&typed, name);
    let similar = known.filter(|name| similarity(name) >= SIMILARITY_MIN);
    similar.max_by(|a, b| similarity(a).total_cmp(&similarity(b)))
}
