//! Finds out whether an upstream's model chats, embeds or reranks.

use std::thread;
use std::time::Duration;

use serde_json::json;

use super::sample::{SampleError, take_sample};
use crate::canonical::{Fault, Message, ModelKind, Request, Role};
use crate::engine::detect::{Path, Server};
use crate::engine::retrieval::{RetrievalDialect, RetrievalTarget};
use crate::engine::{Engine, Target, UpstreamRequest};
use crate::fleet::upstream::Upstream;
use crate::json::LenientDocument;

const DESCRIPTION_WAIT_MAX: Duration = Duration::from_secs(10);
/// Some hosts refuse a lower cap.
const CHAT_TOKENS_MAX: u32 = 16;
const RETRIES_MAX: usize = 3;
const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// It fails if the engine keeps failing, since a guess would stand until the next reload.
pub fn find_kind(upstream: &Upstream, server: &Server, model: &str) -> Result<ModelKind, Fault> {
    let is_library = server.models.len() > 1;
    let find = || match server.engine {
        Engine::Ollama => by_description(upstream, model),
        // Trying every model of a library would load each in turn, or be billed.
        _ if is_library => Ok(by_name(model)),
        _ => by_trying(upstream, server, model),
    };
    let mut found = find();
    for _ in 0..RETRIES_MAX {
        found = found.or_else(|_| {
            thread::sleep(RETRY_PAUSE);
            find()
        });
    }
    match found {
        // One broken model must not keep the others from being served.
        Err(_) if is_library => Ok(by_name(model)),
        found => found,
    }
}

fn by_description(upstream: &Upstream, model: &str) -> Result<ModelKind, Fault> {
    let request = json!({"model": model}).to_string();
    let path = Path::Root("/api/show");
    let page = match upstream.post(path, request.as_bytes(), DESCRIPTION_WAIT_MAX) {
        Ok(page) => page,
        Err(error) if error.is_absent_page() => return Ok(by_name(model)),
        Err(error) => return Err(Fault::from(&error)),
    };
    let page = String::from_utf8_lossy(&page);
    let page = LenientDocument::scan(&page);
    let mut capabilities = page.root().get("capabilities").items();
    Ok(match capabilities.any(|it| it.inside() == "embedding") {
        true => ModelKind::Embedding,
        false => ModelKind::Chat,
    })
}

fn by_name(model: &str) -> ModelKind {
    match model.to_lowercase() {
        name if name.contains("rerank") => ModelKind::Rerank,
        name if name.contains("embed") => ModelKind::Embedding,
        _ => ModelKind::Chat,
    }
}

/// Embeddings come first, since vLLM also ranks by an embedding model's cosines.
fn by_trying(upstream: &Upstream, server: &Server, model: &str) -> Result<ModelKind, Fault> {
    let engine = server.engine;
    let chats = || {
        let mut request = Request::new(model, vec![Message::text(Role::User, "Hi")]);
        request.max_tokens = Some(CHAT_TOKENS_MAX);
        let target = Target::new(model, engine.dialect());
        (upstream.complete(&target, &UpstreamRequest::new(&request))).is_ok()
    };
    for kind in [ModelKind::Embedding, ModelKind::Rerank] {
        let mut dialect = RetrievalDialect::new(engine, kind);
        dialect.may_truncate = false;
        dialect.batch_inputs_max = server.batch_inputs_max.unwrap_or(dialect.batch_inputs_max);
        let target = RetrievalTarget::new(model, dialect, u32::MAX);
        match take_sample(upstream, &target, None) {
            // Some servers also give embeddings from a chat model.
            Ok(_) if engine == Engine::Generic && chats() => break,
            Ok(_) => return Ok(kind),
            Err(SampleError::Unusable(_)) => {}
            Err(SampleError::Unanswered(Fault::Misconfigured { .. } | Fault::Rejected(_))) => {}
            Err(SampleError::Unanswered(_)) if chats() => break,
            Err(SampleError::Unanswered(fault)) => return Err(fault),
        }
    }
    Ok(ModelKind::Chat)
}
