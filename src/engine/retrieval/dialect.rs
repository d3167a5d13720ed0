//! How each engine is asked for embeddings and scores. One reader takes all their replies.

use crate::canonical::ModelKind;
use crate::engine::Engine;
use crate::engine::detect::Path;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RetrievalDialect {
    pub kind: ModelKind,
    pub path: Path,
    /// The field that holds the texts.
    pub(super) inputs_field: &'static str,
    /// The members that every request has, each as its name and its JSON.
    pub(super) fixed: &'static [(&'static str, &'static str)],
    /// How many texts one request may have.
    pub batch_inputs_max: u32,
    /// The engine may cut an input that is too long, and cannot be told not to.
    pub may_truncate: bool,
}

impl RetrievalDialect {
    pub fn new(engine: Engine, kind: ModelKind) -> Self {
        let (batch_inputs_max, may_truncate) = match engine {
            Engine::Vllm => (512, false),
            Engine::Sglang => (512, true),
            // The first two work through a batch text by text, and the third refuses a larger one.
            Engine::LlamaCpp | Engine::Ollama | Engine::Tei => (32, false),
            _ => (64, true),
        };
        const WHOLE: &[(&str, &str)] = &[("truncate", "false")];
        let (path, inputs_field, fixed): (_, _, &[_]) = match (kind, engine) {
            (ModelKind::Rerank, Engine::Tei) => (Path::Root("/rerank"), "texts", WHOLE),
            (ModelKind::Rerank, Engine::Sglang) => {
                let fixed = &[("return_documents", "false")];
                (Path::Base("/rerank"), "documents", fixed)
            }
            (ModelKind::Rerank, _) => (Path::Base("/rerank"), "documents", &[]),
            // On these two, only the engine's own path can be told not to cut an input.
            (_, Engine::Ollama) => (Path::Root("/api/embed"), "input", WHOLE),
            (_, Engine::Tei) => (Path::Root("/embed"), "inputs", WHOLE),
            _ => {
                let fixed = &[("encoding_format", "\"base64\"")];
                (Path::Base("/embeddings"), "input", fixed)
            }
        };
        Self {
            kind,
            path,
            inputs_field,
            fixed,
            batch_inputs_max,
            may_truncate,
        }
    }

    /// Has Ollama unload the model again right after the request.
    pub fn unload_afterwards(&mut self) {
        self.fixed = &[("truncate", "false"), ("keep_alive", "1")];
    }
}
