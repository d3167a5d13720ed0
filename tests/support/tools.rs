//! Where the real tools are. `scripts/setup` gets each on first use.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::Outcome;

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// The small model as a GGUF file: `F16`, or a quantization such as `Q8_0`.
pub fn model(precision: &str) -> PathBuf {
    setup(precision)
}

/// The small model's tokenizer folder.
pub fn tokenizer() -> PathBuf {
    setup("tokenizer")
}

pub fn llama_server() -> PathBuf {
    setup("llama").join("llama-server")
}

/// An interpreter that has the packages of `tests/requirements.txt`.
pub fn python() -> PathBuf {
    setup("python").join("bin/python")
}

/// The packages of `package.json`. Any script in the repository can import them once this has run.
pub fn node_modules() -> PathBuf {
    setup("node")
}

pub fn setup(tool: &str) -> PathBuf {
    Outcome::of(Command::new(repository().join("scripts/setup")).arg(tool))
        .ok()
        .trim_end()
        .into()
}
