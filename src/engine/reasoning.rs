//! How much each model family can reason, and how a client's wish maps onto that.

use serde::Deserialize;
use serde_json::Value;

use crate::canonical::{Effort, Thinking};

/// How a model reasons.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "ReasoningTable")]
pub struct Reasoning {
    /// Ascending, with at least one level above `none`. Without `none`, reasoning is mandatory.
    pub efforts: Vec<Effort>,
    pub default: Effort,
    /// The prompt opens the think block, so the output shows only its closing tag.
    pub pre_opened: bool,
    /// The template reads `thinking_mode` rather than a boolean.
    pub switched_by_mode: bool,
}

const ALWAYS: &[Effort] = &[Effort::High];
const SWITCHED: &[Effort] = &[Effort::None, Effort::High];
const GPT_OSS: &[Effort] = &[Effort::Low, Effort::Medium, Effort::High];
const DEEPSEEK_V4: &[Effort] = &[Effort::None, Effort::Low, Effort::High, Effort::Max];

impl Reasoning {
    /// What the model's name says of it; `None` for a plain or unknown model.
    pub fn infer(model_id: &str) -> Option<Self> {
        use Effort::{High, Medium};
        const OFF: Effort = Effort::None;

        let name = model_id.to_lowercase().replace(['_', ' ', ':'], "-");
        let any = |marks: &[&str]| marks.iter().any(|mark| name.contains(mark));
        let qwen3 = any(&["qwen3", "qwen-3"]);
        let (efforts, default, pre_opened) = if any(&["gpt-oss"]) {
            (GPT_OSS, Medium, false)
        } else if any(&["deepseek-r1", "qwq", "minimax-m2"])
            || (any(&["-think"]) && (qwen3 || any(&["olmo", "kimi"])))
        {
            (ALWAYS, High, true)
        } else if qwen3 && any(&["instruct", "coder", "embed", "rerank"]) {
            return None;
        } else if any(&["qwen3.", "glm-4.7", "glm-5", "nemotron-3", "minimax-m3"])
            || any(&["kimi-k2.", "kimi-k3"])
        {
            (SWITCHED, High, true)
        } else if qwen3 || any(&["glm-4.5", "glm-4.6"]) {
            (SWITCHED, High, false)
        } else if any(&["deepseek-v4"]) {
            (DEEPSEEK_V4, High, true)
        } else if any(&["deepseek-v3.1", "deepseek-v3.2"]) {
            (SWITCHED, OFF, true)
        } else if any(&["gemma-4", "gemma4"]) {
            (SWITCHED, OFF, false)
        } else {
            return None;
        };
        Some(Self {
            efforts: efforts.to_vec(),
            default,
            pre_opened,
            switched_by_mode: any(&["minimax-m3"]),
        })
    }

    /// A model that thinks unless it is told not to.
    pub fn switched() -> Self {
        Self {
            efforts: SWITCHED.to_vec(),
            default: Effort::High,
            pre_opened: false,
            switched_by_mode: false,
        }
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
        self.levels()
            .min_by_key(|&level| (distance(level, wish), distance(level, Effort::High)))
            .unwrap_or(self.default)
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
pub fn template_switches(
    reasoning: Option<&Reasoning>,
    thinking: Thinking,
) -> Vec<(&'static str, Value)> {
    let setting = ThinkingSetting::new(reasoning, thinking);
    let mut switches = Vec::new();
    match setting.on {
        Some(on) if reasoning.is_some_and(|reasoning| reasoning.switched_by_mode) => {
            let mode = if on { "enabled" } else { "disabled" };
            switches.push(("thinking_mode", mode.into()));
        }
        Some(on) => switches.extend([("enable_thinking", on.into()), ("thinking", on.into())]),
        None => {}
    }
    if let Some(level) = setting.level {
        switches.push(("reasoning_effort", level.as_str().into()));
    }
    switches
}

/// A model's `reasoning = {..}` table.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ReasoningTable {
    family: Option<String>,
    efforts: Option<Vec<Effort>>,
    default: Option<Effort>,
    pre_opened: Option<bool>,
}

impl TryFrom<ReasoningTable> for Reasoning {
    type Error = &'static str;

    fn try_from(configured: ReasoningTable) -> Result<Self, Self::Error> {
        let mut reasoning = match &configured.family {
            Some(family) => Self::infer(family)
                .ok_or("unknown reasoning `family`; leave it out and list `efforts` instead")?,
            None => Self::switched(),
        };
        if let Some(mut efforts) = configured.efforts {
            efforts.sort();
            efforts.dedup();
            reasoning.efforts = efforts;
        }
        if reasoning.levels().next().is_none() {
            return Err("`efforts` needs a level other than \"none\"");
        }
        reasoning.default = match configured.default {
            Some(default) if reasoning.efforts.contains(&default) => default,
            Some(_) => return Err("`default` must be one of `efforts`"),
            None => reasoning.effort(Thinking::Effort(reasoning.default)),
        };
        reasoning.pre_opened = configured.pre_opened.unwrap_or(reasoning.pre_opened);
        Ok(reasoning)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use Effort::{High, Low, Max, Medium};

    #[test]
    fn families_are_known_by_name() {
        let family = |id| Reasoning::infer(id).map(|r| (r.is_mandatory(), r.pre_opened));
        assert_eq!(family("Qwen/Qwen3-32B"), Some((false, false)));
        assert_eq!(family("qwen3:8b"), Some((false, false)));
        assert_eq!(family("Qwen/Qwen3.5-27B"), Some((false, true)));
        assert_eq!(family("Qwen3-4B-Thinking-2507"), Some((true, true)));
        assert_eq!(family("DeepSeek-R1-0528-Qwen3-8B"), Some((true, true)));
        assert_eq!(family("openai/gpt-oss-120b"), Some((true, false)));
        assert_eq!(family("Qwen3-4B-Instruct-2507"), None);
        assert_eq!(family("qwen3-coder"), None);
        assert_eq!(family("meta-llama/Llama-3.3-70B"), None);
    }

    #[test]
    fn each_effort_maps_to_the_nearest_level() {
        let mapped = |id| {
            let reasoning = Reasoning::infer(id).unwrap();
            Effort::ALL.map(|effort| reasoning.effort(Thinking::Effort(effort)))
        };
        let off = Effort::None;
        assert_eq!(mapped("gpt-oss"), [Low, Low, Low, Medium, High, High, High]);
        assert_eq!(
            mapped("deepseek-v4"),
            [off, Low, Low, High, High, High, Max]
        );
        assert_eq!(mapped("qwen3"), [off, High, High, High, High, High, High]);

        let off_by_default = Reasoning::infer("deepseek-v3.1").unwrap();
        assert_eq!(off_by_default.effort(Thinking::ModelDefault), off);
        assert_eq!(off_by_default.effort(Thinking::On), High);
    }

    #[test]
    fn a_configured_table_is_completed_and_checked() {
        let read = toml::from_str::<Reasoning>;
        let graded = read("efforts = ['medium', 'low', 'low']").unwrap();
        assert_eq!(
            (graded.efforts, graded.default),
            (vec![Low, Medium], Medium)
        );
        assert_eq!(read("family = 'QwQ'").ok(), Reasoning::infer("qwq"));
        assert!(read("pre_opened = true").unwrap().pre_opened);
        for bad in ["efforts = ['none']", "default = 'low'", "family = 'x'"] {
            assert!(read(bad).is_err(), "{bad}");
        }
    }
}
