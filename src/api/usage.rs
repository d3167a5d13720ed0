//! The `usage` object of chat replies, which error bodies have too.

use crate::canonical::Usage;
use crate::json::{Put, put};

pub struct ChatUsage<'a>(pub &'a Usage);

impl Put for ChatUsage<'_> {
    fn put(&self, out: &mut Vec<u8>) {
        let tokens = self.0.tokens;
        put!(out, r#"{"prompt_tokens":"#, tokens.prompt);
        put!(out, r#","completion_tokens":"#, tokens.completion);
        put!(out, r#","total_tokens":"#, tokens.total());
        put!(out, r#","prompt_tokens_details":{"#);
        put!(out, r#""cached_tokens":"#, tokens.cached);
        put!(out, r#"},"completion_tokens_details":{"#);
        put!(out, r#""reasoning_tokens":"#, tokens.reasoning, "}");
        if let Some(searches) = self.0.searches {
            put!(out, r#","web_search_requests":"#, searches);
        }
        put!(out, r#","cost":"#, self.0.cost, "}");
    }
}
