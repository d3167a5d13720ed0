//! The operator's `[[families]]`, and the keys of a model that name or change its family.

use serde::Deserialize;
use toml::Spanned;

use super::problem::ConfigProblem;
use crate::canonical::Effort;
use crate::engine::{Family, Reasoning};

pub fn check_all(rows: Vec<Spanned<Family>>) -> Result<Vec<Family>, ConfigProblem> {
    let check = |row: Spanned<Family>| match row.get_ref().problem() {
        Some(message) => Err(ConfigProblem::at(&row, message)),
        None => Ok(row.into_inner()),
    };
    rows.into_iter().map(check).collect()
}

/// A model's `reasoning = {..}` table, completed and checked.
#[derive(Deserialize)]
#[serde(try_from = "ReasoningTable")]
pub struct DeclaredReasoning(pub Reasoning);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ReasoningTable {
    family: Option<String>,
    efforts: Option<Vec<Effort>>,
    default: Option<Effort>,
    pre_opened: Option<bool>,
}

impl TryFrom<ReasoningTable> for DeclaredReasoning {
    type Error = &'static str;

    fn try_from(table: ReasoningTable) -> Result<Self, Self::Error> {
        let mut reasoning = match &table.family {
            Some(name) => (Family::built_in(name).and_then(Family::reasoning))
                .ok_or("unknown reasoning `family`; leave it out and list `efforts` instead")?,
            None => Reasoning::switched(),
        };
        if let Some(efforts) = table.efforts {
            let changed = reasoning.with_efforts(efforts);
            reasoning = changed.ok_or("`efforts` needs a level other than \"none\"")?;
        }
        reasoning.default = table.default.unwrap_or(reasoning.default);
        if !reasoning.efforts.contains(&reasoning.default) {
            return Err("`default` must be one of `efforts`");
        }
        reasoning.pre_opened = table.pre_opened.unwrap_or(reasoning.pre_opened);
        Ok(Self(reasoning))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use Effort::{Low, Medium};

    #[test]
    fn a_configured_table_is_completed_and_checked() {
        let read = |text| toml::from_str(text).map(|DeclaredReasoning(it)| it);
        let graded = read("efforts = ['medium', 'low', 'low']").unwrap();
        assert_eq!(
            (graded.efforts, graded.default),
            (vec![Low, Medium], Medium)
        );
        let qwq = Family::built_in("qwq").unwrap().reasoning();
        assert_eq!(read("family = 'QwQ'").ok(), qwq);
        assert!(read("pre_opened = true").unwrap().pre_opened);
        for bad in ["efforts = ['none']", "default = 'low'", "family = 'x'"] {
            assert!(read(bad).is_err(), "{bad}");
        }
    }
}
