//! Asks a route's own engine to count tokens.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::json;

use super::dialect::TokenizeApi;
use super::ollama_chat;
use super::reader::fault_of_reply;
use super::upstream::Target;
use super::writer::write_prompt;
use crate::canonical::{Fault, Request};
use crate::json::{ObjectWriter, Splice, Text};
use crate::net::{BlockingBody, Deadline, Endpoint};

/// All the counts of one [`RemoteTokenizer`] share this time.
const WAIT_MAX: Duration = Duration::from_secs(3);
/// A count by a reply waits its turn at the engine, where the prompt has just been cached.
const CACHED_REPLY_WAIT_MAX: Duration = Duration::from_secs(10);
/// The engine has to read a new prompt first. The request that follows finds it cached.
const NEW_REPLY_WAIT_MAX: Duration = Duration::from_secs(120);
/// A reply lists every token, so this is room for two million of them.
const REPLY_BYTES_MAX: usize = 16 << 20;

/// Its methods block.
pub struct RemoteTokenizer<'a> {
    target: &'a Target,
    endpoint: &'a Arc<Endpoint>,
    api: TokenizeApi,
    deadline: Deadline,
}

/// Whether the route has been sent the prompt already.
#[derive(Clone, Copy)]
pub enum CountMoment {
    BeforeSending,
    AfterSending,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CountError {
    /// The engine refused to count a prompt that exceeds its context.
    TooLong,
    /// The engine has no way to count this.
    Unsupported,
    /// The endpoint that counts is missing, or a proxy hides it.
    Absent,
    /// The engine was down, busy or slow.
    Failed,
}

#[derive(Deserialize)]
struct Tokenized {
    tokens: Vec<IgnoredAny>,
}

#[derive(Deserialize)]
struct Rendered {
    prompt: String,
}

#[derive(Deserialize)]
struct NativeReply {
    prompt_eval_count: u32,
}

impl<'a> RemoteTokenizer<'a> {
    /// `None` if the engine cannot count.
    pub fn new(target: &'a Target, endpoint: &'a Arc<Endpoint>, when: CountMoment) -> Option<Self> {
        let api = target.dialect.tokenize?;
        let wait = match (api, when) {
            (TokenizeApi::OneTokenReply, CountMoment::BeforeSending) => NEW_REPLY_WAIT_MAX,
            (TokenizeApi::OneTokenReply, CountMoment::AfterSending) => CACHED_REPLY_WAIT_MAX,
            (TokenizeApi::Messages | TokenizeApi::Content, _) => WAIT_MAX,
        };
        Some(Self {
            target,
            endpoint,
            api,
            deadline: Deadline::after(wait),
        })
    }

    /// The prompt's tokens as the engine would report them.
    pub fn count_prompt(&self, request: &Request) -> Result<u32, CountError> {
        let prompt = write_prompt(self.target, request);
        let tokens = match self.api {
            TokenizeApi::Messages => self.tokenize(prompt)?,
            TokenizeApi::Content => {
                let rendered: Rendered = self.post("/apply-template", prompt)?;
                let body = self.write_text(&rendered.prompt, true);
                self.tokenize(body.ok_or(CountError::Unsupported)?)?
            }
            TokenizeApi::OneTokenReply => {
                let body = ollama_chat::rewrite(&prompt, json!({"num_predict": 1}));
                let body = body.ok_or(CountError::Unsupported)?;
                let reply: NativeReply = self.post(ollama_chat::PATH, body)?;
                reply.prompt_eval_count
            }
        };
        match tokens.saturating_sub(self.target.prompt_surplus) {
            0 => Err(CountError::Unsupported),
            tokens => Ok(tokens),
        }
    }

    pub fn count_text(&self, text: &str) -> Option<u32> {
        // A token has at least one byte.
        let is_possible = |&tokens: &u32| (1..=text.len()).contains(&(tokens as usize));
        self.tokenize(self.write_text(text, false)?)
            .ok()
            .filter(is_possible)
    }

    fn write_text(&self, text: &str, is_prompt: bool) -> Option<Splice> {
        let (text_field, specials_field) = match self.api {
            TokenizeApi::Messages => ("prompt", "add_special_tokens"),
            TokenizeApi::Content => ("content", "add_special"),
            TokenizeApi::OneTokenReply => return None,
        };
        let mut out = Splice::default();
        ObjectWriter::write(&mut out, |body| {
            body.value("model", &self.target.model);
            body.text(text_field, &Text::encode(text));
            body.value(specials_field, is_prompt);
        });
        Some(out)
    }

    fn tokenize(&self, body: Splice) -> Result<u32, CountError> {
        let tokenized: Tokenized = self.post("/tokenize", body)?;
        u32::try_from(tokenized.tokens.len()).or(Err(CountError::Unsupported))
    }

    fn post<T: DeserializeOwned>(&self, path: &str, body: Splice) -> Result<T, CountError> {
        let (status, reply) = self.fetch(path, body).ok_or(CountError::Failed)?;
        if status.is_success() {
            return serde_json::from_slice(&reply).map_err(|error| match error.is_data() {
                true => CountError::Unsupported,
                false => CountError::Absent,
            });
        }
        // Ollama answers 404 for a model that it lacks too, and then names the model.
        let names_model =
            String::from_utf8_lossy(&reply).contains(&format!("'{}'", self.target.model));
        Err(match fault_of_reply(status.as_u16(), &reply) {
            Fault::ContextOverflow { .. } => CountError::TooLong,
            Fault::Rejected(_) => CountError::Unsupported,
            Fault::Misconfigured { .. } if !names_model => CountError::Absent,
            _ => CountError::Failed,
        })
    }

    fn fetch(&self, path: &str, body: Splice) -> Option<(StatusCode, Vec<u8>)> {
        let wait = self.deadline.time_left()?;
        let request = self.endpoint.post_to_root(path, body);
        let (head, mut body) = BlockingBody::fetch(self.endpoint, request, wait).ok()?;
        let mut reply = Vec::new();
        while let Some(piece) = body.next_piece().ok()? {
            if reply.len() + piece.len() > REPLY_BYTES_MAX {
                return None;
            }
            reply.extend(piece);
        }
        Some((head.status, reply))
    }
}

impl TokenizeApi {
    /// Whether it counts any text, and not only a prompt.
    pub fn counts_text(self) -> bool {
        self != Self::OneTokenReply
    }
}
