//! Finds the fields of a plain request that a route refuses, as OpenAI's reasoning models do.

use serde::{Deserialize, Serialize};

use crate::canonical::{Abilities, Fault, Message, Refusal, Request, Role};
use crate::engine::{Answer, CapField, Dialect, Target, UpstreamRequest};

/// Some hosts refuse a lower cap, whatever its field is called.
const USUAL_CAP_MIN: u32 = 16;

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct RefusedFields {
    temperature: bool,
    max_tokens: bool,
}

impl RefusedFields {
    /// Notes the field that a refusal blames. False if that gives nothing new to try.
    pub(super) fn learn(
        &mut self,
        cause: Refusal,
        target: &Target,
        mut complete: impl FnMut(&Target, &UpstreamRequest<'_>) -> Result<Answer, Fault>,
    ) -> bool {
        let former = *self;
        match cause {
            Refusal::Parameter(Abilities::TEMPERATURE) => self.temperature = true,
            Refusal::Cap if target.dialect.cap_field == CapField::MaxTokens => {
                let mut request = Request::new("", vec![Message::text(Role::User, "Hi")]);
                request.max_tokens = Some(USUAL_CAP_MIN);
                let answer = complete(target, &UpstreamRequest::new(&request));
                self.max_tokens = matches!(answer, Err(Fault::Rejected(Refusal::Cap)));
            }
            _ => {}
        }
        *self != former
    }

    pub(super) fn apply(self, dialect: &mut Dialect) {
        if self.temperature {
            dialect.abilities -= Abilities::TEMPERATURE;
        }
        if self.max_tokens {
            dialect.cap_field = CapField::MaxCompletionTokens;
        }
    }
}
