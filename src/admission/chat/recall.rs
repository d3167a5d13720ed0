//! Spares a request the work that its workspace's earlier requests have done: counting the old
//! turns of a conversation, and checking the same schemas again.

use crate::canonical::Request;
use crate::catalog::ServedModel;
use crate::repair;
use crate::routing::Prefix;

/// A client may send the last few messages of a prompt again in another form.
const KEPT_MARKS: usize = 4;

/// The most tokens that a prompt has, if it begins like one that has been measured.
pub fn prompt_tokens_max(model: &ServedModel, request: &Request, prefix: &Prefix) -> Option<u32> {
    // A mark before the end of the first message may lie inside the tools.
    let known = |(hash, messages)| Some((model.memo.get(hash)?, messages));
    let (tokens, messages) = prefix
        .marks()
        .rev()
        .find_map(known)
        .filter(|&(_, it)| it > 0)?;
    let added = model
        .tokenizer
        .as_ref()?
        .added_tokens_max(request, messages);
    Some(tokens.saturating_add(added))
}

/// Notes that the prompt has at most so many tokens, which then holds for each of its beginnings.
pub fn keep_prompt(model: &ServedModel, request: &Request, prefix: &Prefix, tokens_max: u32) {
    // Tools that are not offered are not counted, but the next turn may offer them.
    if request.tools.is_empty() || request.offers_tools() {
        for (hash, _) in prefix.marks().rev().take(KEPT_MARKS) {
            model.memo.lower(hash, tokens_max);
        }
    }
}

/// The key under which the request's schemas are noted once they have passed their check. It is
/// `None` if they need no check.
pub fn unchecked_schemas(model: &ServedModel, workspace: u64, request: &Request) -> Option<u64> {
    let mut schemas = repair::enforced_schemas(request).peekable();
    schemas.peek()?;
    // The choices share the work that a check may take.
    let choices = request.choices.to_le_bytes();
    let parts = schemas.map(|it| it.as_bytes()).chain([&choices[..]]);
    Some(model.memo.key(workspace, parts)).filter(|&key| model.memo.get(key).is_none())
}

pub fn keep_schemas(model: &ServedModel, key: u64) {
    model.memo.lower(key, 0);
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::time::Instant;

    use serde_json::{Value, json};

    use super::super::{ChatRequest, RequestKind};
    use super::*;
    use crate::api::Api;
    use crate::canonical::{ErrorCode, Prices};
    use crate::engine::Engine;
    use crate::routing::{Learner, RouteSpec};
    use crate::testing::{MODEL, served_model};
    use crate::tokens::tests::{SMOL, load};

    fn model() -> ServedModel {
        let now = Instant::now();
        let spec = RouteSpec::new(MODEL, "a", Engine::Vllm.dialect().capability(8192));
        let mut learner = Learner::new(now, [0; 32]);
        ServedModel {
            tokenizer: Some(Arc::new(load(&SMOL).unwrap())),
            ..served_model(now, &mut learner, Prices::default(), [spec])
        }
    }

    /// Whether the request took work off the shard.
    fn measure(model: &ServedModel, workspace: u64, body: &Value) -> Result<bool, ErrorCode> {
        let decoded = ChatRequest::decode(Api::Chat, body.to_string().into(), &mut |_| Ok(()));
        let mut request = decoded.unwrap();
        let estimate = request.estimate(model, workspace);
        request.measure(model).map_err(|error| error.code)?;
        Ok(estimate.measuring_bytes.is_some())
    }

    /// Each turn has so many tokens, of five bytes each.
    fn conversation(turns: &[usize]) -> Value {
        let roles = ["user", "assistant"].iter().cycle();
        let turn = |(role, &words)| json!({"role": role, "content": " word".repeat(words)});
        json!({"model": MODEL, "messages": Vec::from_iter(roles.zip(turns).map(turn))})
    }

    #[test]
    fn a_conversation_is_counted_again_only_when_it_may_be_too_long() {
        let mut model = model();
        for (workspace, turns, expected) in [
            (1, &[6000][..], Ok(true)),
            (1, &[6000, 20, 20], Ok(false)),
            (1, &[6000, 20, 30], Ok(false)),
            (2, &[6000, 20, 20], Ok(true)),
            (1, &[6000, 20, 20, 20, 1000], Ok(true)),
            (1, &[6000, 20, 2200], Err(ErrorCode::ContextLengthExceeded)),
        ] {
            let measured = measure(&model, workspace, &conversation(turns));
            assert_eq!(measured, expected, "{turns:?}");
        }
        model.may_truncate = true;
        assert_eq!(measure(&model, 1, &conversation(&[6000, 20, 20])), Ok(true));
    }

    #[test]
    fn a_new_prompt_is_counted_unless_a_sample_shows_it_to_be_far_from_the_limit() {
        fastrand::seed(1);
        let refused = Err(ErrorCode::ContextLengthExceeded);
        for (text, expected) in [
            (" word".repeat(4000), Ok(false)),
            (" word".repeat(7000), Ok(true)),
            ("1".repeat(9000), refused),
            (" word".repeat(3000) + &"1".repeat(5500), refused),
            (("1".repeat(60) + &" word".repeat(30)).repeat(95), refused),
        ] {
            let body = json!({"model": MODEL, "messages": [{"role": "user", "content": text}]});
            let model = model();
            for workspace in 0..5 {
                assert_eq!(
                    measure(&model, workspace, &body),
                    expected,
                    "{}",
                    text.len()
                );
            }
        }
    }

    #[test]
    fn a_good_schema_is_checked_once_for_each_workspace_and_a_bad_one_every_time() {
        let model = model();
        let refused = Err(ErrorCode::InvalidRequest);
        for (workspace, pattern, expected) in [
            (1, "a+", Ok(true)),
            (1, "a+", Ok(false)),
            (2, "a+", Ok(true)),
            (1, "a(", refused),
            (1, "a(", refused),
        ] {
            let mut body = conversation(&[1]);
            let format = json!({"name": "a", "schema": {"type": "string", "pattern": pattern}});
            body["response_format"] = json!({"type": "json_schema", "json_schema": format});
            assert_eq!(measure(&model, workspace, &body), expected, "{pattern}");
        }
    }
}
