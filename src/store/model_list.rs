//! The models to which a workspace or a key is limited.

use std::collections::{HashMap, HashSet};

use super::sql::{FromValue, Row, SqlValue};
use super::{Edit, Result, StoreError, field_label};

const MODELS_MAX: usize = 1_000;

/// Model ids in lowercase.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct ModelList(Vec<String>);

/// The id that each id and alias of the served models stands for.
#[derive(Default)]
pub struct ModelNames(HashMap<String, String>);

/// A new list as someone typed it, with the names that it is checked against.
#[derive(Default)]
pub struct ModelsChange {
    /// `None` keeps the list as it is, and `Some(None)` allows every model.
    pub typed: Option<Option<Vec<String>>>,
    pub served: ModelNames,
}

impl ModelList {
    pub fn contains(&self, id: &str) -> bool {
        self.0.iter().any(|listed| listed == id)
    }

    /// The first model that `other` does not have.
    pub fn first_outside(&self, other: &Self) -> Option<&str> {
        let mut ids = self.0.iter().map(String::as_str);
        ids.find(|id| !other.contains(id))
    }

    pub fn shared_with(&self, other: &Self) -> Self {
        let shared = self.0.iter().filter(|id| other.contains(id));
        Self(shared.cloned().collect())
    }
}

impl ModelNames {
    /// Takes each model's id and aliases.
    pub fn new<'a>(models: impl IntoIterator<Item = (&'a str, &'a [String])>) -> Self {
        let mut ids = HashMap::new();
        for (id, aliases) in models {
            let names = aliases.iter().map(String::as_str).chain([id]);
            ids.extend(names.map(|name| (name.to_lowercase(), id.to_owned())));
        }
        Self(ids)
    }
}

impl Edit<'_> {
    /// Turns typed ids and aliases into a list. Beside `served`, it accepts any model that a gateway
    /// has served from this ledger. While no model at all is known, nothing can be checked.
    fn model_list(&mut self, typed: &[String], served: &ModelNames) -> Result<ModelList> {
        let mistake = |why: String| StoreError::mistake("models", why);
        if !(1..=MODELS_MAX).contains(&typed.len()) {
            return Err(mistake(format!(
                "a model list must name 1 to {MODELS_MAX} models"
            )));
        }
        let seen: Vec<String> = self.sql.query("SELECT id FROM models", &[], Row::take)?;
        let can_check = !seen.is_empty() || !served.0.is_empty();
        let (mut ids, mut listed) = (Vec::new(), HashSet::new());
        for name in typed {
            let name = field_label("models", "a model id", name)?.to_lowercase();
            let id = match served.0.get(&name) {
                Some(id) => id.clone(),
                None if seen.contains(&name) || !can_check => name,
                None => {
                    let why = format!("there is no model {name:?}: /v1/models lists the ids");
                    return Err(mistake(why));
                }
            };
            if listed.insert(id.clone()) {
                ids.push(id);
            }
        }
        Ok(ModelList(ids))
    }

    pub(super) fn changed_models(
        &mut self,
        models: &Option<ModelList>,
        change: &ModelsChange,
    ) -> Result<Option<ModelList>> {
        match &change.typed {
            None => Ok(models.clone()),
            Some(None) => Ok(None),
            Some(Some(typed)) => self.model_list(typed, &change.served).map(Some),
        }
    }
}

impl From<&ModelList> for SqlValue<'_> {
    fn from(models: &ModelList) -> Self {
        serde_json::json!(models).to_string().into()
    }
}

impl FromValue for ModelList {
    fn from_value(value: SqlValue) -> Option<Self> {
        serde_json::from_str(&String::from_value(value)?)
            .ok()
            .map(Self)
    }
}

impl std::fmt::Display for ModelList {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&self.0.join(", "))
    }
}
