//! The special tokens with which models mark a trace, a tool call and the end of a turn.

use serde::Deserialize;

/// The opener and the closer of a think block, as each family's template writes them. Those that a
/// template may open in the prompt come first.
pub const THINK_MARKERS: [[&str; 2]; 8] = [
    ["<think>", "</think>"],
    ["<mm:think>", "</mm:think>"],
    ["<seed:think>", "</seed:think>"],
    ["<|open|>think<|sep|>", "<|close|>think<|sep|>"],
    ["<|channel>thought\n", "<channel|>"],
    ["<|channel|>analysis<|message|>", "<|end|>"],
    ["[THINK]", "[/THINK]"],
    ["◁think▷", "◁/think▷"],
];

/// Markers that end a turn. `</s>` and `[EOS]` are also ordinary text, so only a family names them.
pub const END_MARKERS: [&str; 22] = [
    "<|im_end|>",
    "<|endoftext|>",
    "<｜end▁of▁sentence｜>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|eot|>",
    "<|eom|>",
    "<|end_of_text|>",
    "<end_of_turn>",
    "<turn|>",
    "<|tool_response>",
    "<|end|>",
    "<|return|>",
    "<|call|>",
    "<|user|>",
    "<|observation|>",
    "<seed:eos>",
    "<SPECIAL_12>",
    "<|close|>response<|sep|>",
    "<|close|>message<|sep|>",
    "<|end_of_msg|>",
    "[e~[",
];

/// What one model writes. The built-in markers are known on every model, whatever this says.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Markers {
    /// The opener and the closer of a think block.
    pub think: Option<[String; 2]>,
    pub calls: Option<CallMarkup>,
    pub ends: Vec<String>,
}

impl Markers {
    /// The model's own think markers, and then the built-in ones.
    pub fn all_think(&self) -> impl Iterator<Item = [&str; 2]> + Clone {
        let own = self
            .think
            .iter()
            .map(|[opener, closer]| [&**opener, closer]);
        own.chain(THINK_MARKERS.iter().copied())
    }

    pub fn all_ends(&self) -> impl Iterator<Item = &str> + Clone {
        let own = self.ends.iter().map(String::as_str);
        own.chain(END_MARKERS.iter().copied())
    }
}

/// How a family writes a tool call. `docs/repair.md` shows each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CallMarkup {
    Hermes,
    QwenXml,
    Glm,
    Kimi,
    #[serde(rename = "deepseek")]
    DeepSeek,
    Dsml,
    #[serde(rename = "minimax")]
    MiniMax,
    Harmony,
    Gemma,
    Mistral,
    Seed,
    /// A whole answer that is a JSON object or a Python list may be a call, with no marker.
    Llama,
    Nemotron,
    Olmo,
}

impl CallMarkup {
    /// The markup that a chat template writes calls in.
    pub fn of_template(template: &str) -> Option<Self> {
        // Several markups share `<tool_call>`, so the ones that add to it come first.
        const SIGNS: [(&str, CallMarkup); 19] = [
            ("<seed:tool_call>", CallMarkup::Seed),
            ("<minimax:tool_call>", CallMarkup::MiniMax),
            ("]<]minimax[>[", CallMarkup::MiniMax),
            ("<arg_key>", CallMarkup::Glm),
            ("<parameter=", CallMarkup::QwenXml),
            ("<|tool_call_begin|>", CallMarkup::Kimi),
            ("<|open|>", CallMarkup::Kimi),
            ("｜DSML｜", CallMarkup::Dsml),
            ("<｜tool▁call▁begin｜>", CallMarkup::DeepSeek),
            ("<|channel|>", CallMarkup::Harmony),
            ("<|tool_call>", CallMarkup::Gemma),
            ("[TOOL_CALLS]", CallMarkup::Mistral),
            ("<TOOLCALL>", CallMarkup::Nemotron),
            ("<function_calls>", CallMarkup::Olmo),
            ("<tool_call>", CallMarkup::Hermes),
            ("<|python_tag|>", CallMarkup::Llama),
            ("<|python_start|>", CallMarkup::Llama),
            ("<|start_header_id|>ipython", CallMarkup::Llama),
            ("<|header_start|>ipython", CallMarkup::Llama),
        ];
        let found = SIGNS.iter().find(|(sign, _)| template.contains(sign));
        found.map(|&(_, markup)| markup)
    }
}
