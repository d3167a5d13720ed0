//! The synthetic requests of a round: new ones, and ones that a route has answered before.

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use super::prompts;
use crate::canonical::{Message, Request, Role, Tool};

const OUTPUT_TOKENS: u32 = 10;
/// A reasoning model needs more, since its trace opens with stock phrases and repeats the question.
const TRACE_TOKENS: u32 = 64;
const STORY_TOKENS: u32 = 96;
const LONG_PROMPT_TOKENS_MAX: u32 = 1024;

/// Each kind is also judged by itself, since a host may serve only one of them from another model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum QuestionKind {
    Short,
    Long,
    Tools,
    /// It asks for a long answer, and only where that ends is compared.
    Story,
}

impl QuestionKind {
    pub const ALL: [Self; 4] = [Self::Short, Self::Long, Self::Tools, Self::Story];
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Question {
    pub(super) kind: QuestionKind,
    pub(super) system: Option<String>,
    prompt: String,
    cap: u32,
}

impl Question {
    pub(super) fn request(&self) -> Request {
        let system = self.system.as_deref();
        let system = system.map(|text| Message::text(Role::System, text));
        let user = Message::text(Role::User, self.prompt.as_str());
        // The tool has no parameters, since honest engines render those in different orders.
        let tool = (self.kind == QuestionKind::Tools).then(|| Tool {
            name: "get_time".into(),
            description: Some("Get the current time".into()),
            parameters: None,
            strict: false,
        });
        Request {
            max_tokens: Some(self.cap),
            tools: tool.into_iter().collect(),
            ..Request::new("", system.into_iter().chain([user]).collect())
        }
    }
}

/// Gives a round its questions. They follow from the seed.
pub struct QuestionSource {
    seed: u64,
    cap: u32,
    long_prompt_tokens: u32,
    /// New questions carry this system message.
    pub system: Option<String>,
    /// How many new questions of each kind have been given out.
    given: [u32; QuestionKind::ALL.len()],
    remembered: Vec<Question>,
}

impl QuestionSource {
    /// A long prompt takes at most a quarter of `context_length`.
    pub fn new<'a>(
        seed: u64,
        context_length: u32,
        remembered: impl Iterator<Item = &'a Question>,
    ) -> Self {
        let mut remembered = Vec::from_iter(remembered);
        remembered
            .sort_by_cached_key(|it| XxHash3_64::oneshot_with_seed(seed, it.prompt.as_bytes()));
        remembered.dedup();
        Self {
            seed,
            cap: OUTPUT_TOKENS,
            long_prompt_tokens: LONG_PROMPT_TOKENS_MAX.min(context_length / 4),
            system: None,
            given: Default::default(),
            remembered: remembered.into_iter().cloned().collect(),
        }
    }

    pub fn make_room_for_traces(&mut self) {
        self.cap = TRACE_TOKENS;
    }

    /// The round's new question of this kind and number, whether or not it has been given out.
    pub fn numbered(&self, kind: QuestionKind, number: u32, system: Option<&str>) -> Question {
        let place = [kind as u32, number].map(u32::to_le_bytes);
        let seed = XxHash3_64::oneshot_with_seed(self.seed, place.as_flattened());
        let mut random = fastrand::Rng::with_seed(seed);
        let prompt = match kind {
            QuestionKind::Long => prompts::generate_long(&mut random, self.long_prompt_tokens),
            QuestionKind::Short | QuestionKind::Tools => prompts::generate(&mut random),
            QuestionKind::Story => prompts::generate_story(&mut random),
        };
        Question {
            kind,
            system: system.map(Into::into),
            prompt,
            cap: match kind {
                QuestionKind::Story => STORY_TOKENS,
                _ => self.cap,
            },
        }
    }

    pub fn next_new(&mut self, kind: QuestionKind) -> Question {
        let number = self.given(kind);
        self.given[kind as usize] += 1;
        self.numbered(kind, number, self.system.as_deref())
    }

    pub fn given(&self, kind: QuestionKind) -> u32 {
        self.given[kind as usize]
    }

    pub fn next_remembered(&mut self, is_wanted: impl Fn(&Question) -> bool) -> Option<Question> {
        let position = self.remembered.iter().position(is_wanted)?;
        Some(self.remembered.remove(position))
    }
}
