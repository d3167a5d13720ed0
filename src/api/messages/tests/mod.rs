//! The decoder and the encoder. `tests/gateway/messages` has the API as a client sees it.

mod reply;
mod request;

use serde_json::{Value, json};

use crate::api::testing::merged;

fn body(more: Value) -> Value {
    let messages = json!([{"role": "user", "content": "Hi"}]);
    merged(
        json!({"model": "m", "max_tokens": 9, "messages": messages}),
        more,
    )
}
