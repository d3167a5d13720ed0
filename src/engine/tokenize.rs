//! Asks a route's own engine to count tokens.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Map, Value, json};

use super::dialect::TokenizeApi;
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
                let body = as_native_chat(&prompt).ok_or(CountError::Unsupported)?;
                let reply: NativeReply = self.post("/api/chat", body)?;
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

/// Rewrites a prompt for Ollama's own API, since only that can be told not to truncate it.
fn as_native_chat(prompt: &Splice) -> Option<Splice> {
    let mut body: Map<String, Value> = serde_json::from_slice(&prompt.to_vec()).ok()?;
    for message in body.get_mut("messages")?.as_array_mut()? {
        let message = message.as_object_mut()?;
        for (from, to) in [("reasoning", "thinking"), ("name", "tool_name")] {
            if let Some(value) = message.remove(from) {
                message.insert(to.into(), value);
            }
        }
        if let Some(Value::Array(parts)) = message.get("content") {
            let texts: Vec<_> = parts.iter().filter_map(|it| it["text"].as_str()).collect();
            let urls = parts
                .iter()
                .filter_map(|it| it["image_url"]["url"].as_str());
            let images: Value = urls.filter_map(|url| url.rsplit(',').next()).collect();
            message.extend([
                ("content".into(), texts.join("\n").into()),
                ("images".into(), images),
            ]);
        }
        let calls = message.get_mut("tool_calls").and_then(Value::as_array_mut);
        for call in calls.into_iter().flatten() {
            let arguments = call.pointer_mut("/function/arguments")?;
            *arguments = serde_json::from_str(arguments.as_str()?).ok()?;
        }
    }
    let think = body.remove("reasoning_effort");
    let think = think.map(|effort| {
        if effort == "none" {
            json!(false)
        } else {
            effort
        }
    });
    let members = [
        ("think", json!(think)),
        ("stream", json!(false)),
        ("truncate", json!(false)),
        ("options", json!({"num_predict": 1})),
    ];
    body.extend(members.map(|(name, value)| (name.to_owned(), value)));
    let mut out = Splice::default();
    serde_json::to_writer(out.tail(), &body).ok()?;
    Some(out)
}
