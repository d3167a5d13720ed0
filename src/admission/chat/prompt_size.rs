//! A prompt's size in tokens, and what follows from how well it is known.

use std::sync::Arc;

use crate::billing::RoundSize;
use crate::canonical::{Demand, Error, ErrorCode, Money, Overflow, Request};
use crate::catalog::{Route, ServedModel};
use crate::routing::Unmet;
use crate::{engine, tokens};

/// A prompt is taken to have at least its estimate divided by this.
pub(super) const ESTIMATE_PER_COUNT_MAX: u32 = 8;
/// An estimate is a token for three bytes, and text such as digits can take one for each byte.
const UNDERCOUNT_PER_TOKEN_MAX: u32 = 2;
/// What a chat template may add to a prompt that has only been estimated.
const TEMPLATE_TOKENS: u32 = 64;
const TEMPLATE_TOKENS_PER_MESSAGE: u32 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PromptSize {
    Counted(u32),
    /// It was not counted, since a bound on its tokens shows that it fits every route with its cap.
    Fits {
        estimate: u32,
    },
    /// The engine will tell whether it fits.
    Estimated(u32),
}

impl PromptSize {
    /// The prompt's tokens by the model's own tokenizer and template, if it has them.
    pub fn count(model: &ServedModel, request: &Request) -> Option<u32> {
        let tokenizer = model.tokenizer.as_ref()?;
        let switches = engine::template_switches(model.reasoning.as_ref(), request.thinking);
        tokenizer.count_prompt(request, &switches)
    }

    pub fn tokens(self) -> u32 {
        match self {
            Self::Counted(tokens) | Self::Fits { estimate: tokens } | Self::Estimated(tokens) => {
                tokens
            }
        }
    }

    /// What to hold money for.
    pub fn round_size(self, model: &ServedModel, request: &Request) -> RoundSize {
        let messages = u32::try_from(request.messages.len()).unwrap_or(u32::MAX);
        let margin_tokens = match self {
            Self::Counted(_) => 0,
            Self::Fits { estimate } | Self::Estimated(estimate) => {
                let undercount = estimate.saturating_mul(UNDERCOUNT_PER_TOKEN_MAX);
                let template = TEMPLATE_TOKENS_PER_MESSAGE.saturating_mul(messages);
                let most = undercount.saturating_add(template.saturating_add(TEMPLATE_TOKENS));
                most.min(model.context_length.saturating_sub(estimate))
            }
        };
        let cap = request.max_tokens.unwrap_or(u32::MAX);
        RoundSize {
            prompt_tokens: self.tokens(),
            margin_tokens,
            output_tokens_max: cap.saturating_mul(request.choices),
            other_costs: Money::ZERO,
        }
    }

    /// What to ask of the router.
    ///
    /// An estimate is too rough to refuse on, so a prompt that seems too long still goes to the
    /// longest route, unless its engine would cut the prompt and say nothing.
    pub fn demand(self, model: &ServedModel, request: &Request) -> Demand {
        let demand = request.demand(self.tokens());
        match (self, model.routes.check(&demand)) {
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
    /// Unless it `clamps` a cap that does not fit, an engine refuses it. Where the room left is not
    /// known exactly, it is then sent none, so that a guess never cuts an answer short. The gateway
    /// still enforces the cap.
    pub fn fit_cap(self, cap: u32, room: u32, clamps: bool) -> Option<u32> {
        let left = room.saturating_sub(self.tokens());
        match self {
            Self::Counted(_) => Some(cap.min(left).max(1)),
            Self::Fits { .. } => Some(cap),
            Self::Estimated(_) if clamps => Some(cap.min(room.saturating_sub(1)).max(1)),
            Self::Estimated(_) => (cap <= left).then_some(cap),
        }
    }

    /// Spares a prompt its count if a bound on its tokens proves that it fits.
    pub(super) fn judged_by_bound(self, model: &ServedModel, request: &Request, most: u32) -> Self {
        let fits = most.saturating_add(request.max_tokens.unwrap_or(1))
            <= model.routes.context_length_min();
        let estimate = self.tokens().min(most);
        if fits { Self::Fits { estimate } } else { self }
    }

    pub(super) fn needs_count(self, model: &ServedModel) -> bool {
        matches!(self, Self::Estimated(_)) && model.counts_prompts()
    }

    /// Counts the prompt if that is needed and possible, and refuses one that is too long.
    pub(super) fn counted(self, model: &ServedModel, request: &Request) -> Result<Self, Error> {
        let size = match self {
            Self::Estimated(_) => Self::count(model, request).map_or(self, Self::Counted),
            Self::Counted(_) | Self::Fits { .. } => return Ok(self),
        };
        match size.check_fit(model, request) {
            Err(_) if size.awaits_route_count(model) => Ok(size),
            fit => fit.map(|()| size),
        }
    }

    /// Whether a route will be asked about a prompt that seems too long, before it is refused.
    fn awaits_route_count(self, model: &ServedModel) -> bool {
        let can_count = |route: &Arc<Route>| route.target.dialect.tokenize.is_some();
        matches!(self, Self::Estimated(it) if it / ESTIMATE_PER_COUNT_MAX < model.context_length)
            && model.routes.current().iter().any(can_count)
    }

    /// Refuses a prompt that is too long for every route.
    pub fn check_fit(self, model: &ServedModel, request: &Request) -> Result<(), Error> {
        match model.routes.check(&self.demand(model, request)) {
            Err(Unmet::Context { context_length }) => {
                Err(too_long(request, Some(self.tokens()), context_length))
            }
            _ => Ok(()),
        }
    }
}

pub fn too_long(request: &Request, prompt_tokens: Option<u32>, context_length: u32) -> Error {
    let size = match prompt_tokens {
        Some(tokens) => format!("has {tokens} tokens"),
        None => "is too long".into(),
    };
    let messages = request.names.messages;
    let message = format!(
        "This model's maximum context length is {context_length} tokens, and the prompt {size}. \
         Shorten the {messages} or send fewer tools."
    );
    let estimate = || tokens::estimate_prompt(request).max(context_length.saturating_add(1));
    Error::new(ErrorCode::ContextLengthExceeded, message)
        .with_param(messages)
        .with_overflow(Overflow {
            prompt_tokens: prompt_tokens.unwrap_or_else(estimate),
            context_length,
        })
}
