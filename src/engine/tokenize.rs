//! Counts tokens with a route's own tokenize endpoint.

use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::dialect::TokenizeApi;
use super::upstream::Target;
use super::writer::write_prompt;
use crate::canonical::Request;
use crate::json::{ObjectWriter, Splice, Text};
use crate::net::{BlockingBody, Deadline, Endpoint};

/// All the counts of one [`RemoteTokenizer`] share this time.
const WAIT_MAX: Duration = Duration::from_secs(3);
/// A reply lists every token, so this is room for two million of them.
const REPLY_BYTES_MAX: usize = 16 << 20;

/// Its methods block. They give `None` if the engine has no count to give in time.
pub struct RemoteTokenizer<'a> {
    target: &'a Target,
    endpoint: &'a Arc<Endpoint>,
    api: TokenizeApi,
    deadline: Deadline,
}

#[derive(Deserialize)]
struct Tokenized {
    tokens: Vec<IgnoredAny>,
}

#[derive(Deserialize)]
struct Rendered {
    prompt: String,
}

impl<'a> RemoteTokenizer<'a> {
    /// `None` if the engine has no such endpoint.
    pub fn new(target: &'a Target, endpoint: &'a Arc<Endpoint>) -> Option<Self> {
        Some(Self {
            target,
            endpoint,
            api: target.dialect.tokenize?,
            deadline: Deadline::after(WAIT_MAX),
        })
    }

    /// The prompt's tokens as the engine would report them.
    pub fn count_prompt(&self, request: &Request) -> Option<u32> {
        let prompt = write_prompt(self.target, request);
        let tokens = match self.api {
            TokenizeApi::Messages => self.tokenize(prompt)?,
            TokenizeApi::Content => {
                let rendered: Rendered = self.post("/apply-template", prompt)?;
                self.tokenize(self.write_text(&rendered.prompt, true))?
            }
        };
        Some(tokens.saturating_sub(self.target.prompt_surplus)).filter(|&tokens| tokens > 0)
    }

    pub fn count_text(&self, text: &str) -> Option<u32> {
        // A token has at least one byte.
        let is_possible = |&tokens: &u32| (1..=text.len()).contains(&(tokens as usize));
        self.tokenize(self.write_text(text, false))
            .filter(is_possible)
    }

    fn write_text(&self, text: &str, is_prompt: bool) -> Splice {
        let (text_field, specials_field) = match self.api {
            TokenizeApi::Messages => ("prompt", "add_special_tokens"),
            TokenizeApi::Content => ("content", "add_special"),
        };
        let mut out = Splice::default();
        ObjectWriter::write(&mut out, |body| {
            body.value("model", &self.target.model);
            body.text(text_field, &Text::encode(text));
            body.value(specials_field, is_prompt);
        });
        out
    }

    fn tokenize(&self, body: Splice) -> Option<u32> {
        let tokenized: Tokenized = self.post("/tokenize", body)?;
        u32::try_from(tokenized.tokens.len()).ok()
    }

    fn post<T: DeserializeOwned>(&self, path: &str, body: Splice) -> Option<T> {
        let wait = self.deadline.time_left()?;
        let request = self.endpoint.post_to_root(path, body);
        let (head, mut body) = BlockingBody::fetch(self.endpoint, request, wait).ok()?;
        let mut reply = Vec::new();
        while let Some(piece) = body.next_piece().ok()? {
            if !head.status.is_success() || reply.len() + piece.len() > REPLY_BYTES_MAX {
                return None;
            }
            reply.extend(piece);
        }
        serde_json::from_slice(&reply).ok()
    }
}
