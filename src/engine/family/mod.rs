//! What differs between model families, as data.
//!
//! The built-in table, a chat template and the operator each describe a model as a [`Family`].

mod row;
mod template;
#[cfg(test)]
mod tests;

pub use row::Family;
pub use template::TemplateFamily;

use super::dialect::Dialect;
use super::upstream::Target;

/// What is known of one model before any of its routes has been asked.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ModelFamily {
    /// The built-in row, which templates and probes correct.
    presumed: Option<&'static Family>,
    /// The operator's row, which nothing corrects.
    declared: Option<Family>,
    /// What the template of the model's tokenizer shows.
    pub template: Option<TemplateFamily>,
}

impl ModelFamily {
    /// The family of the first of these names that has one. `own_rows` are the operator's.
    pub fn find<'a>(names: impl Iterator<Item = &'a str> + Clone, own_rows: &[Family]) -> Self {
        let declared = names.clone().find_map(|name| Family::among(own_rows, name));
        let like = declared.and_then(Family::base);
        Self {
            presumed: like.or_else(|| names.into_iter().find_map(Family::built_in)),
            declared: declared.cloned(),
            template: None,
        }
    }

    pub fn is_known(&self) -> bool {
        self.presumed.is_some() || self.declared.is_some()
    }

    /// The model on a route, as the table and the tokenizer's template describe it.
    pub fn target(&self, model: impl Into<String>, dialect: Dialect) -> Target {
        let mut target = Target::plain(model.into(), dialect);
        if let Some(row) = self.presumed {
            row.apply_with_base(&mut target);
        }
        if let Some(template) = &self.template {
            template.apply(&mut target);
        }
        target
    }

    /// Applies the keys that the operator wrote.
    pub fn apply_declared(&self, target: &mut Target) {
        if let Some(row) = &self.declared {
            row.apply(target);
        }
    }
}

impl Target {
    /// A target whose family is inferred from the model's name.
    pub fn new(model: impl Into<String>, dialect: Dialect) -> Self {
        let model = model.into();
        ModelFamily::find([&*model].into_iter(), &[]).target(model.clone(), dialect)
    }
}
