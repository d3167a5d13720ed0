//! What a client asked for, whichever API it spoke.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::ability::{Abilities, Demand};
use super::conventions::Conventions;
use super::extensions::{Constraint, Extensions};
use super::fields::{FieldNames, InertFields};
use crate::json::{RawJson, Text};

/// A checked request. Values that do nothing (`n: 1`, a penalty of 0) have been dropped.
#[derive(Clone, Debug)]
pub struct Request {
    /// The model's id, in lowercase and with any routing suffix stripped.
    pub model: String,
    /// A final assistant message is the client's own prefill.
    pub messages: Vec<Message>,
    pub stream: bool,
    pub sampling: Sampling,
    /// The cap covers reasoning and answer together.
    pub max_tokens: Option<u32>,
    /// No stop string is empty.
    pub stop: Vec<Text>,
    /// There is at least one choice.
    pub choices: u32,
    /// How many alternatives to report beside each token; `None` for no logprobs at all.
    pub logprobs: Option<u32>,
    pub tools: Vec<Tool>,
    pub tool_choice: ToolChoice,
    pub parallel_tool_calls: bool,
    /// Whether calls are streamed as they are written; `None` leaves that to the model's settings.
    pub tool_stream: Option<bool>,
    /// The tools whose calls are held even then.
    pub held_tools: Vec<Text>,
    pub format: OutputFormat,
    pub thinking: Thinking,
    /// Requests with the same key are parts of one conversation.
    pub cache_key: Option<Text>,
    /// The field in which the client forbade routes that retain data.
    pub zero_retention: Option<&'static str>,
    pub search: Option<SearchOptions>,
    pub extensions: Option<Box<Extensions>>,
    pub inert: InertFields,
    pub names: &'static FieldNames,
    pub conventions: Conventions,
}

impl Request {
    pub fn new(model: impl Into<String>, messages: Vec<Message>) -> Self {
        Self {
            model: model.into(),
            messages,
            stream: false,
            sampling: Sampling::default(),
            max_tokens: None,
            stop: Vec::new(),
            choices: 1,
            logprobs: None,
            tools: Vec::new(),
            tool_choice: ToolChoice::Auto,
            parallel_tool_calls: true,
            tool_stream: None,
            held_tools: Vec::new(),
            format: OutputFormat::Text,
            thinking: Thinking::ModelDefault,
            cache_key: None,
            zero_retention: None,
            search: None,
            extensions: None,
            inert: InertFields::default(),
            names: &FieldNames::CANONICAL,
            conventions: Conventions::empty(),
        }
    }

    /// Whether the model may call a tool in this turn.
    pub fn offers_tools(&self) -> bool {
        !self.tools.is_empty() && self.tool_choice != ToolChoice::None
    }

    /// Whether the turn has to end in a call.
    pub fn must_call(&self) -> bool {
        self.offers_tools() && self.tool_choice != ToolChoice::Auto
    }

    /// Whether `tool_choice` lets the model call this tool.
    pub fn allows_call_of(&self, tool: &Text) -> bool {
        match &self.tool_choice {
            ToolChoice::None => false,
            ToolChoice::Named(named) => named.decode() == tool.decode(),
            ToolChoice::Auto | ToolChoice::Required => true,
        }
    }

    /// Whether a call may reach the client before the turn has ended.
    pub fn may_stream_calls(&self) -> bool {
        let has_idle_limit = self.conventions.contains(Conventions::IDLE_LIMIT);
        self.stream && (self.tool_stream == Some(true) || has_idle_limit)
    }

    pub fn constraint(&self) -> Option<&Constraint> {
        self.extensions.as_ref()?.constraint.as_ref()
    }

    /// The client's name for the field that needs the first of these abilities.
    pub fn parameter(&self, abilities: Abilities) -> Cow<'static, str> {
        let first = abilities.iter().next().unwrap_or_default();
        let formats = Abilities::JSON_OBJECT | Abilities::JSON_SCHEMA;
        let is_constraint = first.intersects(formats | Abilities::REGEX | Abilities::GRAMMAR);
        let own = self.extensions.as_ref().and_then(|it| match is_constraint {
            true => it.constraint_field.map(Cow::Borrowed),
            false => (it.fields.iter().find(|field| field.needs.intersects(first)))
                .map(|field| field.name.to_string().into()),
        });
        own.unwrap_or(first.parameter(self.names).into())
    }

    pub fn images(&self) -> impl Iterator<Item = &Image> {
        let parts = self.messages.iter().flat_map(|message| &message.content);
        parts.filter_map(|part| match part {
            Part::Image(image) => Some(image),
            Part::Text(_) => None,
        })
    }

    /// The escaped size of everything but images that a chat template will render.
    pub fn prompt_bytes(&self) -> usize {
        self.prompt_texts().map(<[u8]>::len).sum::<usize>() + self.passed_bytes()
    }

    /// The size of the values that an engine is given as they are, and may add to the prompt.
    pub fn passed_bytes(&self) -> usize {
        let bytes = |all: &Extensions| all.passed().map(|it| it.value.0.len()).sum();
        self.extensions.as_deref().map_or(0, bytes)
    }

    /// Everything but images that a chat template will render, as it is escaped.
    pub fn prompt_texts(&self) -> impl Iterator<Item = &[u8]> {
        let messages = self.messages.iter().flat_map(Message::rendered_texts);
        messages.chain(self.tools.iter().flat_map(Tool::rendered_texts))
    }

    /// What a route must be able to do to serve this request.
    pub fn demand(&self, prompt_tokens: u32) -> Demand {
        let Sampling {
            temperature,
            top_p,
            top_k,
            min_p,
            repetition_penalty,
            frequency_penalty,
            presence_penalty,
            seed,
            logit_bias,
            applies_to_trace,
        } = &self.sampling;
        let tools = self.offers_tools();
        let schema = matches!(self.format, OutputFormat::JsonSchema { .. });
        let logprobs = self.logprobs.is_some();
        let needs = [
            (
                Abilities::TEMPERATURE,
                temperature.is_some_and(|it| it != 1.0),
            ),
            (Abilities::TOP_P, top_p.is_some_and(|it| it != 1.0)),
            (Abilities::TOP_K, top_k.is_some()),
            (
                Abilities::LARGE_TOP_K,
                *top_k > Some(Abilities::SMALL_TOP_K_MAX),
            ),
            (Abilities::MIN_P, min_p.is_some()),
            (Abilities::REPETITION_PENALTY, repetition_penalty.is_some()),
            (Abilities::FREQUENCY_PENALTY, frequency_penalty.is_some()),
            (Abilities::PRESENCE_PENALTY, presence_penalty.is_some()),
            (Abilities::SAMPLING_WHILE_THINKING, *applies_to_trace),
            (Abilities::SEED, seed.is_some()),
            (Abilities::LOGIT_BIAS, logit_bias.is_some()),
            (Abilities::CHOICES, self.choices > 1),
            (Abilities::LOGPROBS, logprobs),
            (Abilities::TOP_LOGPROBS, self.logprobs > Some(0)),
            (Abilities::TOOLS, tools),
            (
                Abilities::MANY_TOOLS,
                tools && self.tools.len() > Abilities::FEW_TOOLS_MAX,
            ),
            (Abilities::FORCED_TOOL, self.must_call()),
            (Abilities::LOGPROBS_WITH_TOOLS, tools && logprobs),
            (
                Abilities::JSON_OBJECT,
                self.format == OutputFormat::JsonObject,
            ),
            (Abilities::JSON_SCHEMA, schema),
            (Abilities::IMAGES, self.images().next().is_some()),
            (Abilities::ZERO_RETENTION, self.zero_retention.is_some()),
        ];
        let needed = needs.into_iter().filter(|&(_, needed)| needed);
        let extensions = self.extensions.as_deref().map(Extensions::needs);
        Demand {
            abilities: needed
                .map(|(ability, _)| ability)
                .chain(extensions)
                .collect(),
            choices: self.choices,
            top_logprobs: self.logprobs.unwrap_or(0),
            prompt_tokens,
            may_overflow: false,
        }
    }
}

/// Most messages have one part, which is then kept inline.
pub type Parts = SmallVec<[Part; 1]>;

#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    pub role: Role,
    pub content: Parts,
    /// A participant's name, or on a tool result the tool's.
    pub name: Option<Text>,
    /// The trace of an earlier assistant turn.
    pub reasoning: Option<Text>,
    pub calls: Vec<ToolCall>,
    /// The call that a tool result answers.
    pub call_id: Option<Text>,
}

impl Message {
    pub fn new(role: Role, content: impl IntoIterator<Item = Part>) -> Self {
        Self {
            role,
            content: Parts::from_iter(content),
            name: None,
            reasoning: None,
            calls: Vec::new(),
            call_id: None,
        }
    }

    pub fn text(role: Role, text: impl Into<Text>) -> Self {
        Self::new(role, [Part::Text(text.into())])
    }

    pub fn texts(&self) -> impl Iterator<Item = &Text> + Clone {
        self.content.iter().filter_map(|part| match part {
            Part::Text(text) => Some(text),
            Part::Image(_) => None,
        })
    }

    fn rendered_texts(&self) -> impl Iterator<Item = &[u8]> {
        let calls = self.calls.iter();
        self.texts()
            .chain(&self.name)
            .chain(&self.reasoning)
            .chain(&self.call_id)
            .chain(calls.flat_map(|call| [&call.id, &call.name, &call.arguments]))
            .map(Text::as_bytes)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    System,
    User,
    Assistant,
    Tool,
}

impl Role {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::System => "system",
            Self::User => "user",
            Self::Assistant => "assistant",
            Self::Tool => "tool",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Part {
    Text(Text),
    Image(Image),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Image {
    /// A `data:` URL.
    Inline { url: Text, detail: Option<Text> },
    /// An `http` or `https` URL, which the gateway fetches before any engine sees the request.
    Remote { url: Text, detail: Option<Text> },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Tool {
    pub name: Text,
    pub description: Option<Text>,
    pub parameters: Option<RawJson>,
    /// Arguments must satisfy `parameters`.
    pub strict: bool,
}

impl Tool {
    fn rendered_texts(&self) -> impl Iterator<Item = &[u8]> {
        let texts = [&self.name].into_iter().chain(&self.description);
        let schema = self.parameters.iter().map(RawJson::as_bytes);
        texts.map(Text::as_bytes).chain(schema)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct ToolCall {
    pub id: Text,
    pub name: Text,
    /// A string that holds JSON, as on the wire.
    pub arguments: Text,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ToolChoice {
    Auto,
    None,
    Required,
    Named(Text),
}

#[derive(Clone, Debug, PartialEq)]
pub enum OutputFormat {
    Text,
    JsonObject,
    JsonSchema {
        name: Text,
        description: Option<Text>,
        schema: RawJson,
        strict: bool,
    },
}

impl OutputFormat {
    /// The size of the schema, with its name and description.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Text | Self::JsonObject => 0,
            Self::JsonSchema {
                name,
                description,
                schema,
                ..
            } => name.len() + description.as_ref().map_or(0, Text::len) + schema.0.len(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sampling {
    pub temperature: Option<f64>,
    pub top_p: Option<f64>,
    pub top_k: Option<u32>,
    pub min_p: Option<f64>,
    pub repetition_penalty: Option<f64>,
    pub frequency_penalty: Option<f64>,
    pub presence_penalty: Option<f64>,
    pub seed: Option<i64>,
    /// An object from token id to bias.
    pub logit_bias: Option<RawJson>,
    /// The model will think, and the request has a setting that some providers then ignore or refuse.
    pub applies_to_trace: bool,
}

/// How much the client wants the model to reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Thinking {
    ModelDefault,
    /// Switched on with no level named.
    On,
    Effort(Effort),
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Deserialize, serde::Serialize,
)]
#[serde(rename_all = "lowercase")]
pub enum Effort {
    None,
    Minimal,
    Low,
    Medium,
    High,
    XHigh,
    Max,
}

impl Effort {
    pub const ALL: [Self; 7] = [
        Self::None,
        Self::Minimal,
        Self::Low,
        Self::Medium,
        Self::High,
        Self::XHigh,
        Self::Max,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Minimal => "minimal",
            Self::Low => "low",
            Self::Medium => "medium",
            Self::High => "high",
            Self::XHigh => "xhigh",
            Self::Max => "max",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SearchOptions {
    /// The field that asked for search, named as inert when there is no back end.
    pub field: &'static str,
    /// The first round must search.
    pub forced: bool,
    pub results_max: Option<u32>,
    pub searches_max: Option<u32>,
    /// Empty for any domain.
    pub allowed_domains: Vec<String>,
    pub blocked_domains: Vec<String>,
}
