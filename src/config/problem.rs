//! What is wrong with a file, and on which line.

use std::ops::Range;
use std::path::Path;

use toml::Spanned;

/// Never shows the line itself, which may hold a pasted secret.
#[derive(Debug)]
pub struct Problem {
    span: Option<Range<usize>>,
    message: String,
}

impl Problem {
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

    /// TOML whose keys or values are not ours. Serde has its complaints only as text.
    pub fn content(error: &toml::de::Error) -> Self {
        let complaint = error.message();
        let mut quoted = complaint.split('`').skip(1).step_by(2);
        let (subject, known) = (quoted.next().unwrap_or(""), quoted.collect::<Vec<_>>());
        let message = if complaint.starts_with("unknown field") {
            unknown_key(subject, &known)
        } else if complaint.starts_with("unknown variant") {
            format!("unknown value `{subject}`; use one of {}", known.join(", "))
        } else if complaint.starts_with("missing field") {
            format!("this table needs `{subject}`; add it")
        } else if complaint == "invalid type: map, expected a sequence" {
            "this is a list; write its header with double brackets, as in [[models]]".into()
        } else {
            complaint.into()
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
        _ if super::file::TOP_LEVEL_KEYS.contains(&key) => {
            "move it to the top of the file, above the first [table]".into()
        }
        Some(nearest) => format!("did you mean `{nearest}`?"),
        None => "remove it".into(),
    };
    format!("unknown key `{key}`; {advice}")
}

pub fn nearest<'a>(typed: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    let likeness = |name: &str| strsim::jaro_winkler(&typed, name);
    known.max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
}
