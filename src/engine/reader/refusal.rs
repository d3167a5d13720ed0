//! Reads from an engine's error what it objects to in a request.

use crate::canonical::{Abilities, Refusal};

/// The first row with a phrase that is in the error decides.
const CAUSES: [(Refusal, &[&str]); 11] = [
    (
        Refusal::Moderation,
        &[
            "requires moderation",
            "was flagged",
            "content_filter",
            "content_policy_violation",
            "content exists risk",
        ],
    ),
    (
        Refusal::UnknownToken(Abilities::LOGIT_BIAS),
        &["in logit_bias contain", "logit_bias must has keys in"],
    ),
    (
        Refusal::UnknownToken(Abilities::STOP_TOKEN_IDS),
        &["in stop_token_ids contain"],
    ),
    (
        Refusal::UnreadableImage,
        &[
            "failed to load image",
            "cannot identify image",
            "invalid image",
            "invalid_image",
            "image_parse_error",
        ],
    ),
    (
        Refusal::Parameter(Abilities::IMAGES),
        &["image input", "multimodal", "image(s)", "image_url"],
    ),
    (
        Refusal::CallArguments,
        &["tool call arguments", "function.arguments"],
    ),
    (
        Refusal::Schema,
        &["json schema", "invalid schema", "grammar", "regex"],
    ),
    (
        Refusal::History,
        &[
            "jinja exception",
            "roles must alternate",
            "system message must",
            "expected last role",
            "unexpected role",
            "tool_call_id",
            "thought_signature",
        ],
    ),
    (Refusal::Thinking, &["does not support thinking"]),
    (
        Refusal::Parameter(Abilities::CHOICES),
        &["n must be 1", "n must be at most", "'n' :", "n_cmpl"],
    ),
    (
        Refusal::Parameter(Abilities::TOOLS),
        &["tool choice requires", "does not support tools"],
    ),
];

/// The fields of an upstream request that are not named after an ability.
const FIELDS: [(&str, Refusal); 7] = [
    ("max_tokens", Refusal::Cap),
    ("max_completion_tokens", Refusal::Cap),
    ("reasoning_effort", Refusal::Thinking),
    ("response_format", Refusal::Schema),
    ("random_seed", Refusal::Parameter(Abilities::SEED)),
    (
        "repeat_penalty",
        Refusal::Parameter(Abilities::REPETITION_PENALTY),
    ),
    ("messages", Refusal::History),
];

/// `text` is the error's code and message, and `param` the field that it blames. Both are lowercase.
pub(super) fn cause(text: &str, param: &str) -> Refusal {
    let by_phrase = CAUSES
        .into_iter()
        .find(|(_, phrases)| phrases.iter().any(|phrase| text.contains(phrase)));
    // In a message, `n` is more often the end of an escaped line break than a field.
    let mut named = words(param).chain(words(text).filter(|&word| word != "n"));
    by_phrase
        .map(|(cause, _)| cause)
        .or_else(|| named.find_map(field))
        .unwrap_or(Refusal::Unknown)
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_')
}

fn field(word: &str) -> Option<Refusal> {
    let abilities = Abilities::NAMED.map(|(name, ability)| (name, Refusal::Parameter(ability)));
    let mut fields = FIELDS.into_iter().chain(abilities);
    Some(fields.find(|&(name, _)| name == word)?.1)
}
