//! What an engine objected to in a request, in our own terms.

use super::ability::Abilities;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The parameter that needs this ability, or its value.
    Parameter(Abilities),
    /// The parameter that needs this ability names a token that the model lacks.
    UnknownToken(Abilities),
    Cap,
    Thinking,
    /// A schema, grammar or regular expression that the engine cannot enforce.
    Schema,
    /// The order or the roles of the messages.
    History,
    /// An earlier call whose arguments are not JSON.
    CallArguments,
    UnreadableImage,
    Moderation,
    Unknown,
}

impl Refusal {
    /// Whether any route would refuse the request too. The other causes are limits of one engine.
    pub fn is_the_requests(self) -> bool {
        matches!(
            self,
            Self::UnknownToken(_) | Self::CallArguments | Self::UnreadableImage
        )
    }

    /// Its name in the log.
    pub fn class(self) -> &'static str {
        match self {
            Self::Parameter(ability) => ability.names().next().unwrap_or("parameter"),
            Self::UnknownToken(_) => "unknown_token",
            Self::Cap => "max_tokens",
            Self::Thinking => "reasoning_effort",
            Self::Schema => "schema",
            Self::History => "history",
            Self::CallArguments => "call_arguments",
            Self::UnreadableImage => "unreadable_image",
            Self::Moderation => "moderation",
            Self::Unknown => "unknown",
        }
    }
}
