//! What one attempt asks of one route.

use std::sync::Arc;

use super::dialect::Dialect;
use super::joining::JoiningEvidence;
use super::patterns::ChunkPatterns;
use super::reasoning::Reasoning;
use crate::canonical::{Effort, Request};
use crate::json::{Escaped, Text};
use crate::memo::Memo;
use crate::repair::{Markers, TraceEvidence};

/// A model on a route.
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    /// The upstream's name for the model.
    pub model: String,
    pub dialect: Dialect,
    pub reasoning: Option<Reasoning>,
    /// What the template writes before a trace, and between the trace and the answer.
    pub think: [String; 2],
    /// This is sent when a request has no system message, so that the host adds none of its own.
    pub explicit_system: Option<Text>,
    /// Tokens that the host injects. The reader takes them off the reported prompt.
    pub prompt_surplus: u32,
    pub markers: Arc<Markers>,
    pub trace_evidence: TraceEvidence,
    pub patterns: ChunkPatterns,
    pub joining: JoiningEvidence,
}

impl Target {
    /// A model of which nothing is known.
    pub(super) fn plain(model: String, dialect: Dialect) -> Self {
        Self {
            reasoning: None,
            think: ["<think>\n", "</think>\n\n"].map(str::to_owned),
            model,
            dialect,
            explicit_system: None,
            prompt_surplus: 0,
            markers: Arc::default(),
            trace_evidence: TraceEvidence::default(),
            patterns: ChunkPatterns::default(),
            joining: JoiningEvidence::default(),
        }
    }

    /// The tokens to ask for in each chunk, if nobody watches the reply and it may have them joined.
    pub fn tokens_per_chunk(&self, request: &Request, token_seconds: f32) -> Option<u32> {
        let tokens = (self.joining).tokens_per_chunk(&self.dialect, request, token_seconds);
        // A long chunk would hide the token at which a trace ends.
        tokens.filter(|_| !self.thinks(request))
    }

    pub(super) fn thinks(&self, request: &Request) -> bool {
        (self.reasoning.as_ref()).is_some_and(|it| it.effort(request.thinking) != Effort::None)
    }
}

#[derive(Clone, Copy)]
pub struct UpstreamRequest<'a> {
    pub request: &'a Request,
    /// This replaces the request's own cap.
    pub max_tokens: Option<u32>,
    pub resume: Option<Resume<'a>>,
    pub cache_salt: Option<&'a str>,
    pub tokens_per_chunk: Option<u32>,
    /// Where to note the schemas that need no change, and the workspace that sent them.
    pub memo: Option<(&'a Memo, u64)>,
}

impl<'a> UpstreamRequest<'a> {
    pub fn new(request: &'a Request) -> Self {
        Self {
            request,
            max_tokens: request.max_tokens,
            resume: None,
            cache_salt: None,
            tokens_per_chunk: None,
            memo: None,
        }
    }
}

/// What earlier attempts wrote. With no content, the trace is continued.
#[derive(Clone, Copy, Debug)]
pub struct Resume<'a> {
    pub reasoning: Escaped<'a>,
    pub content: Escaped<'a>,
}
