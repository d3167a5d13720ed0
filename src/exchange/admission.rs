//! Whether a model can serve a request at all, decided before anything is dispatched or charged.

use crate::canonical::{Abilities, Demand, Error, ErrorCode, Request, ToolChoice};
use crate::catalog::ServedModel;
use crate::routing::Unmet;
use crate::{engine, repair, tokens};

/// More text than this is not tokenized on a shard.
pub(super) const INLINE_COUNT_BYTES_MAX: usize = 8 * 1024;

/// Drops what is inert on this model, and refuses what none of its routes can honour.
pub fn screen(
    offering: &ServedModel,
    request: &mut Request,
    can_search: bool,
) -> Result<(), Error> {
    let abilities = offering.routes.abilities();
    let lacks = |ability| !abilities.contains(ability);
    let (sampling, inert) = (&mut request.sampling, &mut request.inert);
    if lacks(Abilities::TOP_K) && sampling.top_k.take().is_some() {
        inert.add("top_k");
    }
    if lacks(Abilities::MIN_P) && sampling.min_p.take().is_some() {
        inert.add("min_p");
    }
    if lacks(Abilities::REPETITION_PENALTY) && sampling.repetition_penalty.take().is_some() {
        inert.add("repetition_penalty");
    }
    if let Some(search) = request.search.take_if(|_| !can_search) {
        inert.add(search.field);
    }
    request
        .search
        .take_if(|_| request.tool_choice == ToolChoice::None);

    let mut demand = request.demand(0);
    if let Some(search) = &request.search {
        demand.abilities |= Abilities::TOOLS;
        if lacks(Abilities::TOOLS) && request.tools.is_empty() {
            return Err(unsupported(offering, search.field));
        }
    }
    match offering.routes.check(&demand) {
        Err(Unmet::Abilities(lacking)) => Err(refusal(offering, request, lacking)),
        Ok(()) | Err(Unmet::Context { .. }) => Ok(()),
    }
}

/// A prompt's size in tokens, as well as it is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PromptSize {
    Counted(u32),
    /// Not counted, since its length in bytes shows that it fits every route beside its cap.
    Fits {
        estimate: u32,
    },
    /// The engine will tell whether it fits.
    Estimated(u32),
}

impl PromptSize {
    /// Whether [`Self::measure`] would hold up a shard.
    pub fn is_slow_to_measure(offering: &ServedModel, request: &Request) -> bool {
        let counts = offering.tokenizer.is_some() && !surely_fits(offering, request);
        (counts && request.prompt_bytes() > INLINE_COUNT_BYTES_MAX)
            || repair::validation_is_slow(request, 0)
    }

    /// Refuses a prompt that is too long, and schemas that cannot be used.
    pub fn measure(offering: &ServedModel, request: &Request) -> Result<Self, Error> {
        repair::check_schemas(request)?;
        let estimate = tokens::estimate_prompt(request);
        let size = match surely_fits(offering, request) {
            true => return Ok(Self::Fits { estimate }),
            false => {
                count_prompt(offering, request).map_or(Self::Estimated(estimate), Self::Counted)
            }
        };
        match offering.routes.check(&size.demand(offering, request)) {
            Err(Unmet::Context { context_length }) => {
                Err(too_long(request, Some(size.tokens()), context_length))
            }
            _ => Ok(size),
        }
    }

    pub fn tokens(self) -> u32 {
        match self {
            Self::Counted(tokens) | Self::Fits { estimate: tokens } | Self::Estimated(tokens) => {
                tokens
            }
        }
    }

    /// What to ask of the router.
    ///
    /// An estimate is too rough to refuse on, so a prompt that seems too long still goes to the
    /// longest route, unless its engine would cut the prompt and say nothing.
    pub(super) fn demand(self, offering: &ServedModel, request: &Request) -> Demand {
        let demand = request.demand(self.tokens());
        match (self, offering.routes.check(&demand)) {
            (Self::Estimated(_), Err(Unmet::Context { context_length })) => Demand {
                prompt_tokens: context_length.saturating_sub(1),
                may_overflow: true,
                ..demand
            },
            _ => demand,
        }
    }

    /// The cap to send to a route that has `room` tokens for prompt and output together.
    ///
    /// Some engines refuse a cap that does not fit. Where the room left is not known exactly,
    /// none is sent, so that a guess never cuts an answer short; the gateway still enforces it.
    pub(super) fn fit_cap(self, cap: u32, room: u32) -> Option<u32> {
        let left = room.saturating_sub(self.tokens());
        match self {
            Self::Counted(_) => Some(cap.min(left).max(1)),
            Self::Fits { .. } => Some(cap),
            Self::Estimated(_) => (cap <= left).then_some(cap),
        }
    }
}

pub(super) fn count_prompt(offering: &ServedModel, request: &Request) -> Option<u32> {
    let tokenizer = offering.tokenizer.as_ref()?;
    let switches = engine::template_switches(offering.reasoning.as_ref(), request.thinking);
    tokenizer.count_prompt(request, &switches)
}

pub(super) fn too_long(
    request: &Request,
    prompt_tokens: Option<u32>,
    context_length: u32,
) -> Error {
    let size = match prompt_tokens {
        Some(tokens) => format!("has {tokens} tokens"),
        None => "is too long".into(),
    };
    let messages = request.names.messages;
    let message = format!(
        "This model's maximum context length is {context_length} tokens, and the prompt {size}. \
         Shorten the {messages} or send fewer tools."
    );
    Error::new(ErrorCode::ContextLengthExceeded, message).with_param(messages)
}

fn surely_fits(offering: &ServedModel, request: &Request) -> bool {
    offering.tokenizer.as_ref().is_some_and(|tokenizer| {
        let most = tokenizer.prompt_upper_bound(request);
        most.saturating_add(request.max_tokens.unwrap_or(1)) <= offering.routes.context_length_min()
    })
}

fn refusal(offering: &ServedModel, request: &Request, lacking: Abilities) -> Error {
    match request.zero_retention {
        Some(field) if lacking == Abilities::ZERO_RETENTION => {
            let message = format!(
                "Model {} cannot be served without data retention. Remove `{field}` or choose \
                 another model.",
                offering.id
            );
            Error::new(ErrorCode::UnsupportedParameter, message).with_param(field)
        }
        _ => unsupported(offering, lacking.parameter(request.names)),
    }
}

fn unsupported(offering: &ServedModel, parameter: &'static str) -> Error {
    let message = format!(
        "Model {} does not support `{parameter}` as it is used here. Remove it, or choose a model \
         whose `supported_parameters` in /v1/models has it.",
        offering.id
    );
    Error::new(ErrorCode::UnsupportedParameter, message).with_param(parameter)
}
