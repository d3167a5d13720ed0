//! What the engines say.

use std::sync::LazyLock;
use std::time::Duration;

const TOKENS_MAX: usize = 1000;
/// The tokens of an answer that is JSON.
pub const JSON_TOKENS: usize = 40;
/// The tool that an answer calls. It has one parameter, the string `text`.
pub const CALLED_TOOL: &str = "write_note";

/// What an engine says, and how fast.
#[derive(Clone, Copy)]
pub struct Answer {
    pub output: Output,
    pub tokens: usize,
    pub first_token: Duration,
    /// With no gap, the whole reply is one write.
    pub gap: Duration,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Output {
    Text,
    /// A trace comes first, and is as long as the text.
    Reasoned,
    /// Each token has five alternatives.
    Logprobs,
    Json,
    Call,
    /// The client asks for the arguments as they are written.
    LiveCall,
}

impl Answer {
    pub const fn at_once(tokens: usize) -> Self {
        Self::paced(tokens, 0)
    }

    pub const fn paced(tokens: usize, gap_ms: u64) -> Self {
        Self {
            output: Output::Text,
            tokens,
            first_token: Duration::ZERO,
            gap: Duration::from_millis(gap_ms),
        }
    }

    pub const fn of(output: Output, tokens: usize) -> Self {
        Self {
            output,
            ..Self::at_once(tokens)
        }
    }
}

impl Output {
    pub fn is_call(self) -> bool {
        matches!(self, Self::Call | Self::LiveCall)
    }

    /// Every answer is a run of these, escaped as in a JSON string. No two are alike, so a client
    /// can tell if one is lost or repeated.
    pub fn tokens(self) -> &'static [String] {
        static TEXT: LazyLock<Vec<String>> = LazyLock::new(|| {
            let marks = [
                "", "", ",", "", "", ".", "", r#"\""#, "", "é", "", r"\n", "→",
            ];
            words(TOKENS_MAX, &marks).collect()
        });
        static JSON: LazyLock<Vec<String>> = LazyLock::new(|| {
            let mut tokens = vec![r#"{\"text\":\""#.to_owned()];
            tokens.extend(words(JSON_TOKENS - 2, &["", ",", "", "é", r"\\n"]));
            tokens.push(r#"\"}"#.to_owned());
            tokens
        });
        match self {
            Self::Text | Self::Reasoned | Self::Logprobs => &TEXT,
            Self::Json | Self::Call | Self::LiveCall => &JSON,
        }
    }
}

fn words(count: usize, marks: &[&str]) -> impl Iterator<Item = String> {
    const STEMS: [&str; 7] = ["a", "the", "of", "value", "is", "function", "to"];
    let parts = STEMS.iter().cycle().zip(marks.iter().cycle());
    (parts.zip(0..count)).map(|((stem, mark), number)| format!(" {stem}{number}{mark}"))
}
