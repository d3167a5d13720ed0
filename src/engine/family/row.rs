//! One row of the table of families: which models it is for, and what it says of them.

use std::sync::{Arc, LazyLock};

use serde::Deserialize;

use crate::canonical::Effort;
use crate::engine::dialect::{CallIdForm, Continuation, Engine, PrefillTrace};
use crate::engine::reasoning::{EffortVariables, Reasoning};
use crate::engine::upstream::Target;
use crate::repair::{CallMarkup, THINK_MARKERS};

pub(super) static BUILT_IN: LazyLock<Vec<Family>> = LazyLock::new(|| {
    #[derive(Deserialize)]
    struct Table {
        families: Vec<Family>,
    }
    let table = toml::from_str::<Table>(include_str!("table.toml"));
    table.expect("a test reads the table").families
});

/// A `[[families]]` table. A key that is left out changes nothing.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [[families]] table")]
pub struct Family {
    pub name: String,
    /// Each is a part of a model's name, in which `*` stands for any text. A leading `/`
    /// also matches the start of the name.
    pub models: Vec<String>,
    /// The built-in family that this one starts from.
    pub like: Option<String>,

    /// A model with no level above `none` does not reason.
    pub efforts: Option<Vec<Effort>>,
    pub default_effort: Option<Effort>,
    pub pre_opened: Option<bool>,
    pub variables: Option<EffortVariables>,
    /// vLLM serves the family with a tokenizer that refuses all template variables.
    pub refuses_variables: bool,

    /// What the template writes before a trace, and between the trace and the answer.
    pub think: Option<[String; 2]>,
    pub calls: Option<CallMarkup>,
    pub ends: Vec<String>,

    pub call_ids: Option<CallIdForm>,
    pub late_system: Option<bool>,
    pub alternating_roles: Option<bool>,
    pub prefill_trace: Option<PrefillTrace>,
}

impl Family {
    /// The built-in family that has this name, or that a model of this name belongs to.
    pub fn built_in(name: &str) -> Option<&'static Self> {
        Self::among(&BUILT_IN, name)
    }

    pub(super) fn among<'a>(rows: &'a [Self], name: &str) -> Option<&'a Self> {
        let name = normalized(name);
        let path = format!("/{name}");
        let is_for_model = |row: &&Self| row.models.iter().any(|part| has_part(&path, part));
        let named = rows.iter().rfind(|row| normalized(&row.name) == name);
        named.or_else(|| rows.iter().rfind(is_for_model))
    }

    pub(super) fn base(&self) -> Option<&'static Self> {
        Self::built_in(self.like.as_ref()?)
    }

    /// How the family's models reason, if they do.
    pub fn reasoning(&self) -> Option<Reasoning> {
        let mut target = Target::plain(String::new(), Engine::Generic.dialect());
        self.apply_with_base(&mut target);
        target.reasoning
    }

    /// What the operator must change in this row, if anything.
    pub fn problem(&self) -> Option<&'static str> {
        let is_blank = |text: &String| text.trim().is_empty();
        let mut markers = self.think.iter().flatten().chain(&self.ends);
        let by_effort = self.variables.iter().flat_map(|it| it.values());
        let mut names = by_effort.flat_map(|it| it.keys());
        let is_identifier = |name: &str| name.chars().all(|it| it.is_alphanumeric() || it == '_');
        let is_listed = |effort| {
            self.reasoning()
                .is_some_and(|it| it.efforts.contains(&effort))
        };
        Some(if is_blank(&self.name) {
            "give the family a `name`"
        } else if self.models.iter().any(is_blank) {
            "each of `models` is a part of a model's name, and cannot be empty"
        } else if self.like.is_some() && self.base().is_none() {
            "`like` must name a built-in family, such as \"qwen3\""
        } else if markers.any(is_blank) {
            "a marker in `think` or `ends` cannot be empty"
        } else if !names.all(|name| is_identifier(name)) {
            "the name of a template variable has only letters, digits and `_`"
        } else if !self.default_effort.is_none_or(is_listed) {
            "`default_effort` must be one of `efforts`"
        } else {
            return None;
        })
    }

    pub(super) fn apply_with_base(&self, target: &mut Target) {
        if let Some(base) = self.base() {
            base.apply_with_base(target);
        }
        self.apply(target);
    }

    pub(super) fn apply(&self, target: &mut Target) {
        self.apply_reasoning(target);
        self.apply_markers(target);
        self.apply_history_rules(target);
    }

    fn apply_reasoning(&self, target: &mut Target) {
        if let Some(efforts) = &self.efforts {
            let known = target.reasoning.take().unwrap_or_else(Reasoning::switched);
            target.reasoning = known.with_efforts(efforts.clone());
        }
        if let Some(reasoning) = &mut target.reasoning {
            let default = (self.default_effort).filter(|it| reasoning.efforts.contains(it));
            reasoning.default = default.unwrap_or(reasoning.default);
            reasoning.pre_opened = self.pre_opened.unwrap_or(reasoning.pre_opened);
            if let Some(variables) = &self.variables {
                reasoning.variables.clone_from(variables);
            }
        }
        if self.refuses_variables && target.dialect.engine == Engine::Vllm {
            target.dialect.omit_template_variables();
        }
    }

    fn apply_markers(&self, target: &mut Target) {
        let markers = Arc::make_mut(&mut target.markers);
        if let Some(think) = &self.think {
            let [opener, closer] = think.each_ref().map(|text| text.trim());
            let is_built_in = |[open, close]: &[&str; 2]| {
                opener == open.trim() && closer.starts_with(close.trim())
            };
            let built_in = THINK_MARKERS.into_iter().find(is_built_in);
            markers.think = Some(built_in.unwrap_or([opener, closer]).map(str::to_owned));
            target.think = think.clone();
        }
        markers.calls = self.calls.or(markers.calls);
        markers.ends.retain(|end| !self.ends.contains(end));
        markers.ends.extend_from_slice(&self.ends);
    }

    /// What a provider demands of every model still holds for a family that would allow more.
    fn apply_history_rules(&self, target: &mut Target) {
        let dialect = &mut target.dialect;
        let provider = dialect.engine.dialect();
        if let Some(late_system) = self.late_system {
            dialect.late_system = late_system && provider.late_system;
        }
        if let Some(alternating) = self.alternating_roles {
            dialect.alternating_roles = alternating || provider.alternating_roles;
        }
        if let (Some(form), CallIdForm::Any) = (self.call_ids, provider.call_ids) {
            dialect.call_ids = form;
        }
        // In the other forms it is the engine, and not the template, that writes a prefill.
        if let (Some(form), Continuation::Flags) = (self.prefill_trace, dialect.continuation) {
            dialect.prefill_trace = form;
        }
    }
}

/// Hubs, providers and Ollama spell one name with different case and punctuation.
fn normalized(name: &str) -> String {
    name.trim().to_lowercase().replace(['_', ' ', ':'], "-")
}

fn has_part(name: &str, part: &str) -> bool {
    let rest = normalized(part)
        .split('*')
        .try_fold(name, |rest, piece| Some(rest.split_once(piece)?.1));
    rest.is_some()
}
