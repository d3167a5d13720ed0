//! What the repairs of text know of a request and its model.

use std::sync::Arc;

use super::markers::{CallMarkup, Markers};
use super::names::ToolNames;
use crate::canonical::{OutputFormat, Request};

/// How much all the choices of a reply may hold back together, in each step of the repair.
const REPLY_HELD_BYTES_MAX: u32 = 4 << 20;

#[derive(Clone)]
pub struct RepairRules {
    pub markers: Arc<Markers>,
    /// `None` if the model may not call.
    pub tools: Option<ToolNames>,
    /// A whole answer that has the form of a call is one, even with no marker.
    pub takes_bare_calls: bool,
    pub wants_json: bool,
    held_bytes_max: u32,
}

impl RepairRules {
    pub fn new(request: &Request, markers: &Arc<Markers>) -> Self {
        let wants_json = request.format != OutputFormat::Text && !request.must_call();
        let is_llama = markers.calls == Some(CallMarkup::Llama);
        Self {
            markers: markers.clone(),
            tools: (request.offers_tools()).then(|| ToolNames::new(&request.tools)),
            takes_bare_calls: request.must_call() || (is_llama && !wants_json),
            wants_json,
            held_bytes_max: REPLY_HELD_BYTES_MAX / request.choices.max(1),
        }
    }

    /// Whether the answer may be something else than prose.
    pub fn expects_structure(&self) -> bool {
        self.tools.is_some() || self.wants_json
    }

    pub fn held_bytes_max(&self) -> usize {
        self.held_bytes_max as usize
    }
}
