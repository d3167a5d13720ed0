//! An answer in the chunks of each real engine.

use std::fmt::Write;

use crate::answer::{CALLED_TOOL, Output};
use crate::support::MODEL;

const ALTERNATIVES: usize = 5;

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    Vllm,
    Sglang,
    LlamaCpp,
    Ollama,
}

impl Dialect {
    /// As a route's `engine`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Vllm => "vllm",
            Self::Sglang => "sglang",
            Self::LlamaCpp => "llamacpp",
            Self::Ollama => "ollama",
        }
    }
}

/// Writes one reply. Each method gives one JSON document.
pub struct Chunks {
    dialect: Dialect,
    output: Output,
    prompt_tokens: usize,
    written_tokens: usize,
    has_running_usage: bool,
    /// The members that name the reply.
    envelope: String,
    chunk: String,
}

impl Chunks {
    pub fn new(dialect: Dialect, output: Output, id: u64, prompt_tokens: usize) -> Self {
        let fingerprint = match dialect {
            Dialect::Vllm | Dialect::Sglang => "",
            Dialect::LlamaCpp => r#","system_fingerprint":"b7600-1f2e3d4c""#,
            Dialect::Ollama => r#","system_fingerprint":"fp_ollama""#,
        };
        Self {
            dialect,
            output,
            prompt_tokens,
            written_tokens: 0,
            has_running_usage: false,
            envelope: format!(
                r#""id":"chatcmpl-{id:032x}","object":"chat.completion.chunk","created":1767225600,"model":"{MODEL}"{fingerprint}"#
            ),
            chunk: String::new(),
        }
    }

    pub fn whole(mut self, tokens: &[String]) -> String {
        self.written_tokens = tokens.len();
        let (envelope, text) = (self.envelope.replace(".chunk", ""), tokens.concat());
        self.chunk = format!(
            r#"{{{envelope},"choices":[{{"index":0,"message":{{"role":"assistant","content":"{text}","refusal":null,"tool_calls":[],"reasoning":null}},"logprobs":null,"finish_reason":"stop","stop_reason":null,"token_ids":null}}]"#
        );
        self.put_usage(true);
        self.chunk + "}"
    }

    pub fn opening(&mut self, has_running_usage: bool) -> &str {
        self.has_running_usage = has_running_usage;
        match self.dialect {
            Dialect::LlamaCpp => {
                self.entry(&[r#""role":"assistant","content":null"#], None, "null")
            }
            _ => self.entry(&[r#""role":"assistant","content":"""#], None, "null"),
        }
    }

    pub fn trace(&mut self, token: &str) -> &str {
        self.written_tokens += 1;
        let name = match self.dialect {
            Dialect::Vllm | Dialect::Ollama => r#""reasoning":""#,
            Dialect::Sglang | Dialect::LlamaCpp => r#""reasoning_content":""#,
        };
        self.entry(&[name, token, "\""], None, "null")
    }

    pub fn joined(&mut self, tokens: &[String]) -> &str {
        self.written_tokens += tokens.len() - 1;
        self.token(&tokens.concat())
    }

    pub fn token(&mut self, token: &str) -> &str {
        self.written_tokens += 1;
        if self.output.is_call() {
            let call = match self.written_tokens {
                1 => &format!(
                    r#""id":"chatcmpl-tool-5f1c","type":"function","index":0,"function":{{"name":"{CALLED_TOOL}","#
                ),
                _ => r#""index":0,"function":{"#,
            };
            let delta = [
                r#""tool_calls":[{"#,
                call,
                r#""arguments":""#,
                token,
                "\"}}]",
            ];
            return self.entry(&delta, None, "null");
        }
        let (before, after) = match self.dialect {
            Dialect::Vllm | Dialect::LlamaCpp => ("", ""),
            Dialect::Sglang => (
                r#""role":null,"#,
                r#","reasoning_content":null,"tool_calls":null"#,
            ),
            Dialect::Ollama => (r#""role":"assistant","#, ""),
        };
        let scored = (self.output == Output::Logprobs).then_some(token);
        self.entry(
            &[before, r#""content":""#, token, "\"", after],
            scored,
            "null",
        )
    }

    pub fn ending(&mut self) -> &str {
        match self.output.is_call() {
            true => self.entry(&[], None, r#""tool_calls""#),
            false => self.entry(&[], None, r#""stop""#),
        }
    }

    pub fn usage(&mut self) -> &str {
        self.chunk = format!(r#"{{{},"choices":[]"#, self.envelope);
        self.put_usage(true);
        self.chunk += "}";
        &self.chunk
    }

    fn entry(&mut self, delta: &[&str], scored: Option<&str>, finish: &str) -> &str {
        let chunk = &mut self.chunk;
        chunk.clear();
        if self.dialect == Dialect::LlamaCpp {
            chunk.extend([
                r#"{"choices":[{"finish_reason":"#,
                finish,
                r#","index":0,"delta":{"#,
            ]);
            chunk.extend(delta.iter().copied().chain(["}}],", &self.envelope]));
        } else {
            chunk.extend(["{", &self.envelope, r#","choices":[{"index":0,"delta":{"#]);
            chunk.extend(delta.iter().copied().chain(["}"]));
            match scored {
                Some(token) => put_logprobs(chunk, token, self.written_tokens),
                None if self.dialect == Dialect::Ollama => {}
                None => *chunk += r#","logprobs":null"#,
            }
            let last = match self.dialect {
                Dialect::Vllm => r#","token_ids":null"#,
                Dialect::Sglang => r#","matched_stop":null"#,
                Dialect::LlamaCpp | Dialect::Ollama => "",
            };
            chunk.extend([r#","finish_reason":"#, finish, last, "}]"]);
        }
        match self.dialect {
            _ if !self.has_running_usage => {}
            Dialect::LlamaCpp => self.put_timings(),
            _ => self.put_usage(self.written_tokens == 0),
        }
        self.chunk += "}";
        &self.chunk
    }

    fn put_usage(&mut self, has_details: bool) {
        let (prompt, completion) = (self.prompt_tokens, self.written_tokens);
        for (name, count) in [
            (r#","usage":{"prompt_tokens":"#, prompt),
            (r#","total_tokens":"#, prompt + completion),
            (r#","completion_tokens":"#, completion),
        ] {
            self.chunk.extend([name, itoa::Buffer::new().format(count)]);
        }
        if has_details {
            self.chunk += r#","prompt_tokens_details":{"cached_tokens":0}"#;
        }
        self.chunk += "}";
    }

    fn put_timings(&mut self) {
        let (prompt, count) = (self.prompt_tokens, self.written_tokens);
        write!(
            self.chunk,
            r#","timings":{{"cache_n":0,"prompt_n":{prompt},"prompt_ms":41.736,"prompt_per_token_ms":1.3911999999999998,"prompt_per_second":718.8039103,"predicted_n":{count},"predicted_ms":1{count}.118,"predicted_per_token_ms":10.{count}7866666666,"predicted_per_second":93.{count}41862730251}}"#
        )
        .unwrap();
    }
}

fn put_logprobs(chunk: &mut String, token: &str, position: usize) {
    let put_entry = |chunk: &mut String, token: &str, rank: usize| {
        let digits = 1_000_000_000_000_003 + 7_919_000_000_000 * position as u64;
        let text: String = serde_json::from_str(&format!("\"{token}\"")).unwrap();
        let bytes = serde_json::to_string(text.as_bytes()).unwrap();
        write!(
            chunk,
            r#"{{"token":"{token}","logprob":-{rank}.{digits},"bytes":{bytes}"#
        )
        .unwrap();
    };
    *chunk += r#","logprobs":{"content":["#;
    put_entry(chunk, token, 0);
    let others = Output::Text.tokens()[position..].iter().map(String::as_str);
    for (rank, token) in (0..ALTERNATIVES).zip([token].into_iter().chain(others)) {
        *chunk += if rank == 0 {
            r#","top_logprobs":["#
        } else {
            "},"
        };
        put_entry(chunk, token, rank);
    }
    *chunk += "}]}]}";
}
