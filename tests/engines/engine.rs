//! How the engines differ. Tests read this, and never ask which engine they have.

pub struct RealEngine {
    /// Its name to keln and to `launch/serve`.
    pub name: &'static str,
    /// The page that gives 200 once it is ready.
    pub ready_path: &'static str,
    /// JSON members that turn reasoning off and on in a request that does not pass through keln.
    pub reasoning_switch: [&'static str; 2],
    pub repetition_field: &'static str,
    /// The parameters that keln must refuse.
    pub lacks: &'static [&'static str],
    /// The parameters that keln must name as inert.
    pub ignores: &'static [&'static str],
    /// Whether `SAY[text]END` in a prompt forces the reply.
    pub forces_text: bool,
    pub reports_cached_tokens: bool,
    /// Whether a stream can carry usage in every chunk.
    pub has_running_usage: bool,
}

pub const VLLM: RealEngine = RealEngine {
    name: "vllm",
    ready_path: "/health",
    reasoning_switch: [
        r#"{"chat_template_kwargs": {"enable_thinking": false}}"#,
        r#"{"chat_template_kwargs": {"enable_thinking": true}}"#,
    ],
    repetition_field: "repetition_penalty",
    lacks: &[],
    ignores: &[],
    forces_text: true,
    reports_cached_tokens: true,
    has_running_usage: true,
};

pub const SGLANG: RealEngine = RealEngine {
    name: "sglang",
    ready_path: "/ready",
    ignores: &["seed"],
    ..VLLM
};

pub const LLAMA_CPP: RealEngine = RealEngine {
    name: "llamacpp",
    repetition_field: "repeat_penalty",
    lacks: &["regex"],
    forces_text: false,
    has_running_usage: false,
    ..VLLM
};

pub const OLLAMA: RealEngine = RealEngine {
    name: "ollama",
    ready_path: "/",
    reasoning_switch: [
        r#"{"reasoning_effort": "none"}"#,
        r#"{"reasoning_effort": "high"}"#,
    ],
    lacks: &["grammar", "regex", "logit_bias", "n"],
    ignores: &["min_p", "repetition_penalty", "top_k"],
    reports_cached_tokens: false,
    ..LLAMA_CPP
};
