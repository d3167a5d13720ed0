//! How much a model can reason, and how a client's wish maps onto that.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde_json::{Map, Value};

use crate::canonical::{Effort, Thinking};

/// The template variables that choose an effort, beside the usual ones.
pub type EffortVariables = BTreeMap<Effort, Map<String, Value>>;

/// How a model reasons.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reasoning {
    /// Ascending, with at least one level above `none`. Without `none`, reasoning is mandatory.
    pub efforts: Vec<Effort>,
    pub default: Effort,
    /// The prompt opens the think block, so the output shows only its closing tag.
    pub pre_opened: bool,
    pub variables: EffortVariables,
}

impl Reasoning {
    /// A model that thinks unless it is told not to.
    pub fn switched() -> Self {
        Self {
            efforts: vec![Effort::None, Effort::High],
            default: Effort::High,
            pre_opened: false,
            variables: EffortVariables::new(),
        }
    }

    /// The default becomes the nearest of the new efforts. `None` if there is no level among them.
    pub fn with_efforts(mut self, mut efforts: Vec<Effort>) -> Option<Self> {
        efforts.sort();
        efforts.dedup();
        self.efforts = efforts;
        self.levels().next()?;
        self.default = self.effort(Thinking::Effort(self.default));
        Some(self)
    }

    /// The model's nearest level. Only a wish for `none` turns reasoning off.
    pub fn effort(&self, thinking: Thinking) -> Effort {
        let wish = match thinking {
            Thinking::On if self.default == Effort::None => Effort::Medium,
            Thinking::On | Thinking::ModelDefault => return self.default,
            Thinking::Effort(Effort::None) if !self.is_mandatory() => return Effort::None,
            Thinking::Effort(effort) => effort,
        };
        let distance = |a: Effort, b: Effort| (a as u8).abs_diff(b as u8);
        let rank = |&it: &Effort| (distance(it, wish), distance(it, Effort::High), Reverse(it));
        self.levels().min_by_key(rank).unwrap_or(self.default)
    }

    pub fn is_mandatory(&self) -> bool {
        !self.efforts.contains(&Effort::None)
    }

    fn levels(&self) -> impl Iterator<Item = Effort> {
        let efforts = self.efforts.iter().copied();
        efforts.filter(|&effort| effort != Effort::None)
    }
}

/// What a request must say to get the reasoning that the client wants.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct ThinkingSetting {
    /// `None` if the model has no switch.
    pub on: Option<bool>,
    /// `None` unless the model is on and has levels to choose from.
    pub level: Option<Effort>,
}

impl ThinkingSetting {
    pub fn new(reasoning: Option<&Reasoning>, thinking: Thinking) -> Self {
        let Some(reasoning) = reasoning else {
            let on = thinking != Thinking::Effort(Effort::None);
            return Self {
                on: (thinking != Thinking::ModelDefault).then_some(on),
                level: None,
            };
        };
        let effort = reasoning.effort(thinking);
        let on = effort != Effort::None;
        Self {
            on: (!reasoning.is_mandatory()).then_some(on),
            level: (on && reasoning.levels().count() > 1).then_some(effort),
        }
    }
}

/// The chat-template variables that an engine would see. A template ignores those it lacks.
pub fn template_switches(reasoning: Option<&Reasoning>, thinking: Thinking) -> Vec<(&str, Value)> {
    let setting = ThinkingSetting::new(reasoning, thinking);
    let mut switches = Vec::new();
    if let Some(on) = setting.on {
        switches.extend([("enable_thinking", on.into()), ("thinking", on.into())]);
    }
    if let Some(level) = setting.level {
        switches.push(("reasoning_effort", level.as_str().into()));
    }
    let own = reasoning.and_then(|it| it.variables.get(&it.effort(thinking)));
    for (name, value) in own.into_iter().flatten() {
        switches.retain(|(usual, _)| usual != name);
        switches.push((name, value.clone()));
    }
    switches
}
