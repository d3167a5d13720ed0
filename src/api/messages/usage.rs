//! Token counts in Anthropic's terms, in which `input_tokens` leaves out those that were cached.

use crate::canonical::Usage;
use crate::json::{Put, put};

pub struct MessageUsage<'a>(pub &'a Usage);

impl Put for MessageUsage<'_> {
    fn put(&self, out: &mut Vec<u8>) {
        let tokens = self.0.tokens;
        let uncached = tokens.prompt.saturating_sub(tokens.cached);
        put!(out, r#"{"input_tokens":"#, uncached);
        put!(out, r#","cache_creation_input_tokens":0"#);
        put!(out, r#","cache_read_input_tokens":"#, tokens.cached);
        put!(out, r#","output_tokens":"#, tokens.completion);
        put!(out, r#","output_tokens_details":{"thinking_tokens":"#);
        put!(out, tokens.reasoning, "}");
        if let Some(searches) = self.0.searches {
            put!(out, r#","server_tool_use":{"web_search_requests":"#);
            put!(out, searches, r#","web_fetch_requests":0}"#);
        }
        put!(out, r#","cost":"#, self.0.cost, "}");
    }
}

/// The reply to `count_tokens`.
pub fn token_count_body(tokens: u32) -> Vec<u8> {
    let mut body = Vec::new();
    put!(&mut body, r#"{"input_tokens":"#, tokens, "}");
    body
}
