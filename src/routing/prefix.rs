//! A prompt as a short chain of salted hashes, each of which stands for all that precedes it.

use twox_hash::XxHash3_64;

use crate::canonical::{Image, Message, Part, Request, Role, TOKEN_CHARS_MAX};
use crate::json::Text;

/// Marks inside messages start here, and each lies a quarter further in than the one before.
const FIRST_MARK_BYTES: usize = 256;
/// Ends of messages are marked where prompts tend to diverge: after the opening, and near the end.
const OPENING_MESSAGES: usize = 2;
const CLOSING_MESSAGES: usize = 16;
/// The template's tokens around a message or a call count as this many bytes.
const FRAME_BYTES: usize = 16;
/// An image counts as this many bytes, since its encoded size says little about its tokens.
const IMAGE_BYTES: usize = 4096;

#[derive(Debug)]
pub struct Prefix {
    /// The marks run from the shortest prefix to the whole prompt.
    pub(super) marks: Vec<Mark>,
    /// The hash of the client's `prompt_cache_key`.
    pub(super) key: Option<u64>,
    /// The end of the first user message, which all turns of a conversation share.
    pub(super) opening: Option<Mark>,
    /// The length of the previous turn's prompt, or 0 in a first turn.
    pub(super) previous_bytes: usize,
    bytes: usize,
    last_image_end: usize,
}

/// The hash of a prompt's first `bytes`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Mark {
    pub hash: u64,
    pub bytes: usize,
    /// How many whole messages lie before it.
    messages: u32,
}

impl Prefix {
    /// A request with this prefix has no affinity for any route.
    pub const NONE: Self = Self {
        marks: Vec::new(),
        key: None,
        opening: None,
        previous_bytes: 0,
        bytes: 0,
        last_image_end: 0,
    };

    pub(super) fn new(salt: u64, request: &Request) -> Self {
        let key = request.cache_key.as_ref();
        let mut hasher = PrefixHasher {
            hash: salt,
            next_mark: FIRST_MARK_BYTES,
            messages: 0,
            prefix: Self {
                key: key.map(|key| XxHash3_64::oneshot_with_seed(!salt, key.as_bytes())),
                ..Self::NONE
            },
        };
        for tool in &request.tools {
            hasher.add_texts([&tool.name].into_iter().chain(&tool.description));
            hasher.add(tool.parameters.as_ref().map_or(&[], |json| json.as_bytes()));
        }
        for (position, message) in request.messages.iter().enumerate() {
            if message.role == Role::Assistant {
                hasher.prefix.previous_bytes = hasher.prefix.bytes;
            }
            hasher.add_message(message);
            hasher.messages += 1;
            if message.role == Role::User {
                let here = hasher.here();
                hasher.prefix.opening.get_or_insert(here);
            }
            if position < OPENING_MESSAGES || request.messages.len() - position <= CLOSING_MESSAGES
            {
                hasher.mark();
            }
        }
        hasher.prefix
    }

    /// Each mark's hash, and how many whole messages lie before it.
    pub fn marks(&self) -> impl DoubleEndedIterator<Item = (u64, usize)> {
        (self.marks.iter()).map(|mark| (mark.hash, mark.messages as usize))
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// How much of the previous turn the index can know. It is `None` for the first turn.
    pub(super) fn previous_turn_bytes(&self) -> Option<usize> {
        Some(self.last_mark_within(self.previous_bytes)?.bytes)
    }

    /// How many messages are known to end within the first `bytes`.
    pub(super) fn messages_within(&self, bytes: usize) -> u32 {
        self.last_mark_within(bytes).map_or(0, |mark| mark.messages)
    }

    fn last_mark_within(&self, bytes: usize) -> Option<&Mark> {
        self.marks.iter().rfind(|mark| mark.bytes <= bytes)
    }

    /// About how many of the prompt's tokens lie in its first `bytes`.
    pub(super) fn tokens_within(&self, bytes: usize, prompt_tokens: u32) -> u32 {
        (u64::from(prompt_tokens) * bytes as u64 / self.bytes.max(1) as u64) as u32
    }

    /// A low estimate of the tokens in the first `bytes`. A client cannot raise it by padding the
    /// rest of the prompt with dense text.
    pub(super) fn tokens_surely_within(&self, bytes: usize, prompt_tokens: u32) -> u32 {
        let narrow = |count: usize| u32::try_from(count).unwrap_or(u32::MAX);
        let sparse = narrow(bytes / TOKEN_CHARS_MAX).min(self.tokens_within(bytes, prompt_tokens));
        if bytes == 0 || bytes < self.last_image_end {
            return sparse;
        }
        // The rest has at most a token to a byte.
        sparse.max(prompt_tokens.saturating_sub(narrow(self.bytes - bytes)))
    }
}

struct PrefixHasher {
    hash: u64,
    next_mark: usize,
    messages: u32,
    prefix: Prefix,
}

impl PrefixHasher {
    fn add_message(&mut self, message: &Message) {
        self.add_opaque(message.role.as_str().as_bytes(), FRAME_BYTES);
        let heading = [&message.name, &message.call_id, &message.reasoning];
        self.add_texts(heading.into_iter().flatten());
        for part in &message.content {
            match part {
                Part::Text(text) => self.add(text.as_bytes()),
                Part::Image(Image::Inline { url, .. } | Image::Remote { url, .. }) => {
                    self.add_opaque(url.as_bytes(), IMAGE_BYTES);
                    self.prefix.last_image_end = self.prefix.bytes;
                }
            }
        }
        for call in &message.calls {
            self.add_opaque(call.id.as_bytes(), FRAME_BYTES);
            self.add_texts([&call.name, &call.arguments]);
        }
    }

    fn add_texts<'a>(&mut self, texts: impl IntoIterator<Item = &'a Text>) {
        for text in texts {
            self.add(text.as_bytes());
        }
    }

    fn add(&mut self, mut text: &[u8]) {
        while !text.is_empty() {
            let (piece, rest) = text.split_at(text.len().min(self.next_mark - self.prefix.bytes));
            self.add_opaque(piece, piece.len());
            text = rest;
        }
    }

    /// Adds something that is never marked inside, and counts as `bytes` long.
    fn add_opaque(&mut self, content: &[u8], bytes: usize) {
        self.hash = XxHash3_64::oneshot_with_seed(self.hash, content);
        self.prefix.bytes += bytes;
        if self.prefix.bytes >= self.next_mark {
            self.mark();
            self.next_mark = self.prefix.bytes + (self.prefix.bytes / 4).max(FIRST_MARK_BYTES);
        }
    }

    fn mark(&mut self) {
        self.prefix.marks.push(self.here());
    }

    fn here(&self) -> Mark {
        Mark {
            hash: self.hash,
            bytes: self.prefix.bytes,
            messages: self.messages,
        }
    }
}
