//! Enforces `max_tokens` on a route that ignores it.

/// Counts upstream chunks. A chunk is at least one token, so a route that obeys is never cut.
#[derive(Clone, Copy, Debug)]
pub struct Cap {
    remaining: Option<u32>,
}

impl Cap {
    pub fn new(max_tokens: Option<u32>) -> Self {
        Self {
            remaining: max_tokens,
        }
    }

    /// Counts the tokens, or returns false if they would pass the cap.
    pub fn admit(&mut self, tokens: u32) -> bool {
        match &mut self.remaining {
            Some(remaining) if tokens > *remaining => return false,
            Some(remaining) => *remaining -= tokens,
            None => {}
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_token_past_the_cap_is_refused() {
        let mut cap = Cap::new(Some(2));
        assert_eq!(
            [1, 1, 0, 1].map(|n| cap.admit(n)),
            [true, true, true, false]
        );
        assert!(Cap::new(None).admit(u32::MAX));
    }
}
