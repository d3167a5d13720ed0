//! Counts tokens with a model's own tokenizer and chat template.

mod bound;
mod python_json;
mod source;
mod template;

use std::path::Path;

use anyhow::{Context, anyhow};
use serde_json::Value;
use tokenizers::EncodeOptions;

use crate::canonical::Request;
use bound::Overheads;
pub use source::TokenizerSource;
use template::Template;

const BYTES_PER_TOKEN_ESTIMATE: usize = 3;

/// The count of a prompt for a model with no tokenizer.
pub fn estimate_prompt(request: &Request) -> u32 {
    saturate(request.prompt_bytes() / BYTES_PER_TOKEN_ESTIMATE).max(1)
}

/// [`Tokenizer::default_system`], from an object that holds a `chat_template` and its `*_token`s.
pub fn default_system_in(config: &Value) -> Option<String> {
    let template = Template::new(&config["chat_template"], config.as_object()?);
    template.ok()?.default_system()
}

pub struct Tokenizer {
    vocabulary: tokenizers::Tokenizer,
    template: Template,
    overheads: Overheads,
}

impl Tokenizer {
    /// Blocks, and downloads a hub model's files into `cache_dir` unless they are there.
    pub fn load(source: &TokenizerSource, cache_dir: &Path) -> anyhow::Result<Self> {
        let folder = source.folder(cache_dir)?;
        let vocabulary = tokenizers::from_str(&source::read(&folder.join(source::VOCABULARY))?)
            .map_err(|error| anyhow!("{error}"))
            .with_context(|| format!("{} of {source} is not a tokenizer", source::VOCABULARY))?;
        let template = Template::load(&folder)
            .with_context(|| format!("cannot use the chat template of {source}"))?;
        let overheads = Overheads::measure(|request| {
            Some(count(&vocabulary, &template.render(request, &[]).ok()?))
        });
        Ok(Self {
            vocabulary,
            template,
            overheads,
        })
    }

    /// The prompt as an engine would see it, less its images. `None` if the template refuses it.
    pub fn count_prompt(&self, request: &Request, switches: &[(&str, Value)]) -> Option<u32> {
        Some(self.count_text(&self.template.render(request, switches).ok()?))
    }

    pub fn count_text(&self, text: &str) -> u32 {
        count(&self.vocabulary, text)
    }

    /// At least [`Self::count_prompt`], from lengths alone.
    pub fn prompt_upper_bound(&self, request: &Request) -> u32 {
        saturate(self.overheads.upper_bound(request))
    }

    /// The system message that the template supplies when a request has none.
    pub fn default_system(&self) -> Option<String> {
        self.template.default_system()
    }
}

fn count(vocabulary: &tokenizers::Tokenizer, text: &str) -> u32 {
    // The template writes the special tokens itself.
    let options = EncodeOptions::no_specials()
        .without_truncation()
        .without_padding();
    saturate(match vocabulary.encode(text, &options).wait() {
        Ok(encodings) => encodings.iter().map(|encoding| encoding.ids().len()).sum(),
        Err(_) => text.len().div_ceil(BYTES_PER_TOKEN_ESTIMATE),
    })
}

fn saturate(count: usize) -> u32 {
    u32::try_from(count).unwrap_or(u32::MAX)
}

#[cfg(test)]
mod tests;
