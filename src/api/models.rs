//! `GET /v1/models`, with the fields of both OpenAI's and Anthropic's lists.

use serde_json::{Value, json};

use crate::canonical::{Abilities, Effort, ModelKind, Prices};
use crate::json::serialize;

/// This is the same for every model, so that no client sorts or filters by it; `added` is the real date.
const CREATED: u64 = 1_700_000_000;
const CREATED_AT: &str = "2023-11-14T22:13:20Z";

/// The abilities that are listed as a parameter of the same name.
const LISTED_BY_NAME: Abilities = Abilities::all().difference(
    Abilities::FORCED_TOOL
        .union(Abilities::LOGPROBS_WITH_TOOLS)
        .union(Abilities::JSON_OBJECT)
        .union(Abilities::JSON_SCHEMA)
        .union(Abilities::IMAGES)
        .union(Abilities::CONTINUATION)
        .union(Abilities::TRACE_CONTINUATION),
);

/// Each entry of `supported_parameters`, and the abilities of which a model needs one for it.
pub fn parameters() -> impl Iterator<Item = (&'static str, Abilities)> {
    let always = ["max_tokens", "max_completion_tokens", "stop"];
    let by_name = Abilities::NAMED.into_iter();
    let by_name = by_name.filter(|&(_, ability)| LISTED_BY_NAME.contains(ability));
    let others = [
        ("tool_choice", Abilities::TOOLS),
        ("parallel_tool_calls", Abilities::TOOLS),
        (
            "response_format",
            Abilities::JSON_OBJECT | Abilities::JSON_SCHEMA,
        ),
        ("structured_outputs", Abilities::JSON_SCHEMA),
    ];
    let always = always.into_iter().map(|name| (name, Abilities::empty()));
    always.chain(by_name).chain(others)
}

#[derive(Clone, Copy, Debug)]
pub struct Listing<'a> {
    pub id: &'a str,
    pub kind: ModelKind,
    pub vectors: VectorShape,
    /// The Unix time at which the model first joined.
    pub added: u64,
    pub context_length: u32,
    pub prices: Prices,
    /// The union over the model's routes.
    pub abilities: Abilities,
    pub reasoning: Option<ListedReasoning<'a>>,
    pub performance: Option<ListedPerformance>,
}

/// The vectors of an embedding model.
#[derive(Clone, Copy, Debug, Default)]
pub struct VectorShape {
    /// It is known once the model has a fingerprint.
    pub dimensions: Option<u32>,
    /// The first dimensions are a vector of their own, so a client may ask for fewer.
    pub matryoshka: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct ListedReasoning<'a> {
    pub efforts: &'a [Effort],
    pub default: Effort,
}

#[derive(Clone, Copy, Debug, serde::Serialize)]
pub struct ListedPerformance {
    pub tps_p50: f64,
    pub ttft_p50_ms: f64,
    /// Unix time.
    pub as_of: u64,
}

pub fn list(listings: &[Listing]) -> Vec<u8> {
    let data: Vec<_> = listings.iter().map(entry).collect();
    let [first, last] = [listings.first(), listings.last()].map(|it| it.map(|it| it.id));
    body(&json!({
        "object": "list", "data": data, "has_more": false, "first_id": first, "last_id": last,
    }))
}

pub fn one(listing: &Listing) -> Vec<u8> {
    body(&entry(listing))
}

fn body(value: &Value) -> Vec<u8> {
    let mut body = Vec::new();
    serialize(&mut body, value);
    body
}

fn entry(listing: &Listing) -> Value {
    let sees_images = listing.abilities.contains(Abilities::IMAGES);
    let inputs: &[&str] = if sees_images {
        &["text", "image"]
    } else {
        &["text"]
    };
    let output = match listing.kind {
        ModelKind::Chat => "text",
        ModelKind::Embedding => "embeddings",
        ModelKind::Rerank => "rerank",
    };
    let mut entry = json!({
        "id": listing.id,
        "object": "model",
        "created": CREATED,
        "owned_by": "keln",
        "type": "model",
        "kind": listing.kind,
        "display_name": listing.id,
        "created_at": CREATED_AT,
        "lifecycle": "active",
        "max_input_tokens": listing.context_length,
        "max_tokens": listing.context_length,
        "added": listing.added,
        "context_length": listing.context_length,
        "input_modalities": inputs,
        "output_modalities": [output],
        "supported_parameters": supported_parameters(listing),
        "pricing": {
            "prompt": listing.prices.input.per_token().to_string(),
            "completion": listing.prices.output.per_token().to_string(),
            "input_cache_read": listing.prices.cached.per_token().to_string(),
        },
    });
    if let Some(dimensions) = listing.vectors.dimensions {
        entry["dimensions"] = dimensions.into();
    }
    if let Some(reasoning) = listing.reasoning {
        entry["reasoning"] = json!({
            "mandatory": !reasoning.efforts.contains(&Effort::None),
            "supported_efforts": reasoning.efforts,
            "default_effort": reasoning.default,
        });
    }
    if let Some(performance) = listing.performance {
        entry["performance"] = json!(performance);
    }
    entry
}

fn supported_parameters(listing: &Listing) -> Vec<&'static str> {
    match listing.kind {
        ModelKind::Chat => chat_parameters(listing),
        ModelKind::Embedding if listing.vectors.matryoshka => vec!["encoding_format", "dimensions"],
        ModelKind::Embedding => vec!["encoding_format"],
        ModelKind::Rerank => vec!["top_n", "return_documents"],
    }
}

fn chat_parameters(listing: &Listing) -> Vec<&'static str> {
    let is_met = |needs: Abilities| needs.is_empty() || listing.abilities.intersects(needs);
    let supported = parameters().filter(|&(_, needs)| is_met(needs));
    let mut names: Vec<_> = supported.map(|(name, _)| name).collect();
    if listing.reasoning.is_some() {
        names.extend(["reasoning", "reasoning_effort"]);
    }
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plain() -> Listing<'static> {
        Listing {
            id: "acme/small",
            kind: ModelKind::Chat,
            vectors: VectorShape::default(),
            added: 1_790_000_000,
            context_length: 8192,
            prices: Prices {
                input: "0.30".parse().unwrap(),
                cached: "0.003".parse().unwrap(),
                output: "0".parse().unwrap(),
            },
            abilities: Abilities::SEED | Abilities::JSON_OBJECT,
            reasoning: None,
            performance: None,
        }
    }

    #[test]
    fn a_listing_shows_exact_prices_and_only_what_the_model_can_do() {
        let body: Value = serde_json::from_slice(&list(&[plain()])).unwrap();
        let expected = json!({"object": "list", "data": [{
            "id": "acme/small", "object": "model", "created": CREATED, "owned_by": "keln",
            "type": "model", "display_name": "acme/small", "created_at": CREATED_AT,
            "kind": "chat", "lifecycle": "active", "max_input_tokens": 8192, "max_tokens": 8192,
            "added": 1_790_000_000, "context_length": 8192,
            "input_modalities": ["text"], "output_modalities": ["text"],
            "supported_parameters":
                ["max_tokens", "max_completion_tokens", "stop", "seed", "response_format"],
            "pricing": {"prompt": "0.0000003", "completion": "0", "input_cache_read": "0.000000003"},
        }], "has_more": false, "first_id": "acme/small", "last_id": "acme/small"});
        assert_eq!(body, expected);
    }

    #[test]
    fn reasoning_is_mandatory_when_it_cannot_be_turned_off() {
        for (lowest, mandatory) in [(Effort::None, false), (Effort::Low, true)] {
            let efforts = &[lowest, Effort::High];
            let default = Effort::High;
            let reasoning = Some(ListedReasoning { efforts, default });
            let body = one(&Listing {
                reasoning,
                ..plain()
            });
            let expected = json!({
                "mandatory": mandatory,
                "supported_efforts": [lowest.as_str(), "high"],
                "default_effort": "high",
            });
            assert_eq!(
                serde_json::from_slice::<Value>(&body).unwrap()["reasoning"],
                expected
            );
        }
    }
}
