//! The admission of a request to generate text.

mod abilities;
mod extensions;
mod images;
mod notes;
mod prompt_size;
mod recall;

use std::sync::Arc;

use bytes::Bytes;

use prompt_size::ESTIMATE_PER_COUNT_MAX;
pub use prompt_size::{PromptSize, too_long};

use super::kind::{Estimate, RequestKind, Reserve, WORKSPACE_RETENTION};
use crate::api::{self, Api, Encoder};
use crate::billing::ModelAccess;
use crate::canonical::{Error, InertFields, ModelKind, Request};
use crate::catalog::{Catalog, SearchService, ServedModel};
use crate::json::Text;
use crate::net::download::Downloader;
use crate::repair::Stop;
use crate::routing::Prefix;
use crate::{engine, repair, tokens};

/// What each choice takes in the transcript and the readers before it has any output.
const CHOICE_BYTES: usize = 2048;
/// Counting a prompt takes this many times its size.
pub(super) const COUNT_BYTES_PER_BYTE: usize = 8;
/// A hedge is written while the first attempt may still be being sent.
const LIVE_ATTEMPTS_MAX: usize = 2;

pub struct ChatRequest {
    request: Request,
    encoder: Box<dyn Encoder>,
    prompt: PromptSize,
    /// It is hashed here only if the prompt is too long to be sure of by its length.
    prefix: Option<Prefix>,
    /// The key of schemas that have yet to be checked.
    unchecked_schemas: Option<u64>,
    search: Option<SearchService>,
}

pub struct AdmittedChat {
    pub model: Arc<ServedModel>,
    pub request: Request,
    pub prompt: PromptSize,
    /// The prompt's hashes, if admission has needed them.
    pub prefix: Option<Prefix>,
    /// It is set if the request asks for web search, and the gateway has it.
    pub search: Option<SearchService>,
    /// Writing the request for an engine would hold up a shard.
    pub is_large: bool,
    /// How many copies of the output the encoder makes, beyond the events of a stream.
    pub output_copies: usize,
}

impl ChatRequest {
    /// Tries the prompt's length, then what is known of its earlier turns, and then a sample of it.
    fn judge_fit(&mut self, model: &ServedModel, workspace: u64) {
        let (Some(tokenizer), request) = (&model.tokenizer, &self.request) else {
            return;
        };
        let most = tokenizer.prompt_upper_bound(request);
        self.prompt = self.prompt.judged_by_bound(model, request, most);
        // What follows is no proof, and only an engine that refuses would catch a mistake.
        if !self.prompt.needs_count(model) || model.may_truncate || most == u32::MAX {
            return;
        }
        let prefix = self.prefix.insert(model.routes.prefix(workspace, request));
        if let Some(most) = recall::prompt_tokens_max(model, request, prefix) {
            self.prompt = self.prompt.judged_by_bound(model, request, most);
            recall::keep_prompt(model, request, prefix, most);
        }
        if self.prompt.needs_count(model) && request.prompt_bytes() > tokens::QUICK_BYTES_MAX {
            let most = tokenizer.likely_tokens_max(request, most);
            self.prompt = self.prompt.judged_by_bound(model, request, most);
            recall::keep_prompt(model, request, prefix, most);
        }
    }
}

impl RequestKind for ChatRequest {
    type Admitted = AdmittedChat;

    fn decode(api: Api, body: Bytes, reserve: &mut Reserve) -> Result<Self, Error> {
        let (request, encoder) = api::decode_within(api, body, reserve)?;
        Ok(Self {
            prompt: PromptSize::Estimated(tokens::estimate_prompt(&request)),
            request,
            encoder,
            prefix: None,
            unchecked_schemas: None,
            search: None,
        })
    }

    fn join_conversation(&mut self, name: Text) {
        self.request.cache_key.get_or_insert(name);
    }

    fn model_name(&self) -> &str {
        &self.request.model
    }

    fn model_kind(&self) -> ModelKind {
        ModelKind::Chat
    }

    fn screen(
        &mut self,
        catalog: &Catalog,
        model: &ServedModel,
        access: &ModelAccess,
    ) -> Result<(), Error> {
        if access.zero_retention {
            self.request.zero_retention = Some(WORKSPACE_RETENTION);
        }
        self.request.tool_stream.get_or_insert(model.tool_stream);
        notes::add(model, &mut self.request, catalog.search.is_some());
        abilities::screen(model, &mut self.request, catalog.search.is_some())?;
        self.search = (self.request.search.as_ref()).and_then(|_| catalog.search.clone());
        if let Some(search) = &mut self.search {
            search.price = access.discount.off(search.price);
        }
        Ok(())
    }

    fn inert_fields(&self) -> &InertFields {
        &self.request.inert
    }

    fn estimate(&mut self, model: &ServedModel, workspace: u64) -> Estimate {
        let prompt_tokens = self.prompt.tokens();
        self.judge_fit(model, workspace);
        self.unchecked_schemas = recall::unchecked_schemas(model, workspace, &self.request);
        let request = &self.request;
        let counts = self.prompt.needs_count(model);
        // A request must not be refused for money that its count will show it not to need.
        let (least, counted_bytes) = match counts {
            true => (
                PromptSize::Counted(prompt_tokens / ESTIMATE_PER_COUNT_MAX),
                request.prompt_bytes(),
            ),
            false => (self.prompt, 0),
        };
        let is_slow = (counts && tokens::counting_is_slow(request))
            || (self.unchecked_schemas.is_some()
                && repair::validation_is_slow(request, 0, |_| true));
        let choices = request.choices as usize;
        Estimate {
            prompt_tokens,
            round: least.round_size(model, request),
            attempt_bytes: LIVE_ATTEMPTS_MAX * engine::body_bytes_max(request),
            working_bytes: Stop::memory_bytes(&request.stop, choices) + choices * CHOICE_BYTES,
            measuring_bytes: is_slow.then(|| {
                (COUNT_BYTES_PER_BYTE * counted_bytes).max(repair::schema_memory_bytes(request))
            }),
        }
    }

    fn measure(&mut self, model: &ServedModel) -> Result<(), Error> {
        if let Some(key) = self.unchecked_schemas {
            repair::check_schemas(&self.request)?;
            recall::keep_schemas(model, key);
        }
        self.prompt = self.prompt.counted(model, &self.request)?;
        if self.request.images().next().is_some() || self.request.passed_bytes() > 0 {
            // The count leaves out images, and whatever the engine makes of passed fields.
            self.prompt = PromptSize::Estimated(self.prompt.tokens());
        }
        if let (Some(prefix), PromptSize::Counted(tokens)) = (&self.prefix, self.prompt) {
            recall::keep_prompt(model, &self.request, prefix, tokens);
        }
        Ok(())
    }

    fn has_links(&self) -> bool {
        images::links(&self.request) > 0
    }

    fn download(&mut self, reserve: &mut Reserve) -> Result<(), Error> {
        let downloader = Downloader::public(images::DOWNLOAD_BYTES_MAX, images::DOWNLOAD_WAIT_MAX);
        images::inline_all(&mut self.request, downloader, reserve)
    }

    fn streams(&self) -> bool {
        self.request.stream
    }

    fn into_admitted(
        mut self,
        model: Arc<ServedModel>,
        is_large: bool,
    ) -> (AdmittedChat, Box<dyn Encoder>) {
        self.encoder.prepare(&self.request, self.prompt.tokens());
        let admitted = AdmittedChat {
            model,
            request: self.request,
            prompt: self.prompt,
            prefix: self.prefix,
            search: self.search,
            is_large,
            output_copies: self.encoder.output_copies(),
        };
        (admitted, self.encoder)
    }
}
