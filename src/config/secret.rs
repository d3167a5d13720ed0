//! Where a secret is kept. It is read only by a command that needs it.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use toml::Spanned;

use super::problem::ConfigProblem;
use super::values::FilePath;

#[derive(Clone, Debug, PartialEq)]
pub enum Secret {
    Env(String),
    File(PathBuf),
}

impl Secret {
    const BYTES_MAX: u64 = 16 << 10;

    /// From the keys `{stem}_env` and `{stem}_file`, of which one at most may be set.
    pub(super) fn from_keys(
        stem: &str,
        variable: Option<Spanned<String>>,
        file: Option<FilePath>,
        folder: &Path,
    ) -> Result<Option<Self>, ConfigProblem> {
        let Some(variable) = variable else {
            return Ok(file.map(|file| Self::File(file.within(folder))));
        };
        if file.is_some() {
            let message = format!("keep only one of `{stem}_env` and `{stem}_file`");
            return Err(ConfigProblem::at(&variable, message));
        }
        let message = format!(
            "`{stem}_env` takes the name of an environment variable, not the secret itself"
        );
        let secret = Self::in_variable(variable.get_ref()).map(Some);
        secret.ok_or_else(|| ConfigProblem::at(&variable, message))
    }

    /// `None` if the text is not the name of a variable.
    pub(super) fn in_variable(typed: &str) -> Option<Self> {
        let name = typed
            .trim()
            .trim_start_matches('$')
            .trim_matches(['{', '}']);
        let is_name = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        (is_name && !name.is_empty()).then(|| Self::Env(name.into()))
    }

    pub fn read(&self) -> Result<String> {
        let (text, place) = match self {
            Self::Env(name) => {
                let place = format!("the environment variable {name}");
                let text = env::var(name).ok();
                let text = text.with_context(|| format!("{place} is not set; export it"))?;
                (text, place)
            }
            Self::File(path) => {
                let place = path.display().to_string();
                let text = super::read_text(path, Self::BYTES_MAX);
                (text.with_context(|| format!("cannot read {place}"))?, place)
            }
        };
        let secret = text.trim();
        ensure!(!secret.is_empty(), "{place} is empty; put the secret in it");
        ensure!(
            !secret.contains(char::is_control),
            "{place} has more than one line; keep only the secret in it"
        );
        Ok(secret.into())
    }
}
