//! A route's `dialect = {..}` table: the operator's last word on how it is spoken to.

use serde::Deserialize;

use super::{
    CallIdForm, CapField, Continuation, Dialect, PrefillTrace, ReasoningField, ThinkingSwitch,
};
use crate::canonical::Abilities;

/// Each key replaces the [`Dialect`] field of the same name.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Overrides {
    pub choices_max: Option<u32>,
    pub top_logprobs_max: Option<u32>,
    pub truncates_silently: Option<bool>,
    pub cache_salt: Option<bool>,
    pub cap_field: Option<CapField>,
    pub stream_options: Option<bool>,
    pub send_stop: Option<bool>,
    pub named_tool_choice: Option<bool>,
    pub calls_as_text: Option<bool>,
    pub short_call_ids: Option<bool>,
    pub late_system: Option<bool>,
    pub alternating_roles: Option<bool>,
    pub reasoning_field: Option<ReasoningField>,
    pub thinking_switch: Option<ThinkingSwitch>,
    pub pre_opened: Option<bool>,
    /// Naming a form also vouches that the route continues.
    pub continuation: Option<Continuation>,
    pub prefill_trace: Option<PrefillTrace>,
    pub trims_prefill: Option<bool>,
    pub echoes_prefill: Option<bool>,
    pub eof_finishes: Option<bool>,
}

impl Dialect {
    #[must_use]
    pub fn with(mut self, overrides: &Overrides) -> Self {
        macro_rules! replace {
            ($($field:ident),*) => { $(self.$field = overrides.$field.unwrap_or(self.$field);)* };
        }
        replace!(
            choices_max,
            top_logprobs_max,
            truncates_silently,
            cap_field,
            stream_options,
            send_stop,
            named_tool_choice,
            calls_as_text,
            late_system,
            alternating_roles,
            reasoning_field,
            thinking_switch,
            continuation,
            prefill_trace,
            trims_prefill,
            echoes_prefill,
            eof_finishes
        );
        self.pre_opened = overrides.pre_opened.or(self.pre_opened);
        self.call_ids = match overrides.short_call_ids {
            Some(true) => CallIdForm::Short,
            Some(false) if self.call_ids == CallIdForm::Short => CallIdForm::Any,
            _ => self.call_ids,
        };
        if let Some(salted) = overrides.cache_salt {
            self.cache_salt = salted.then_some(self.cache_salt.unwrap_or("cache_salt"));
        }
        if self.calls_as_text {
            self.abilities -= Abilities::FORCED_TOOL;
        }
        if overrides.continuation.is_some() {
            self.abilities |= Abilities::CONTINUATION;
        }
        self
    }
}
