//! Counts tokens with a model's own tokenizer and chat template.

mod bound;
mod list;
mod normalizer;
mod openai_ids;
mod python_json;
mod sample;
mod source;
mod template;
mod variables;

use std::path::Path;

use serde_json::Value;
use tokenizers::EncodeOptions;

use crate::canonical::Batch;
use crate::canonical::Request;
use bound::Overheads;
use normalizer::Growth;
pub use openai_ids::decode_openai_ids;
pub use source::TokenizerSource;
pub use template::Template;

const BYTES_PER_TOKEN_ESTIMATE: usize = 3;
/// An image's encoded size says little of its tokens. Common models take about this many.
const IMAGE_TOKENS: u32 = 1024;
/// The tokenizer needs many times the size of its text, so a longer text is counted in pieces.
const PIECE_BYTES_MAX: usize = 256 << 10;
/// The most text that a shard counts by itself.
pub const QUICK_BYTES_MAX: usize = 8 << 10;
/// Messages, calls and tools cost a template work even when they are empty.
const QUICK_ITEMS_MAX: usize = 64;

/// The count of a prompt for a model with no tokenizer.
pub fn estimate_prompt(request: &Request) -> u32 {
    saturate(request.prompt_bytes() / BYTES_PER_TOKEN_ESTIMATE).max(1)
}

/// The same for the inputs of a batch, each of which has at least one token.
pub fn estimate_batch(batch: Batch<'_>) -> u32 {
    saturate(
        batch
            .sizes()
            .map(|it| it.div_ceil(BYTES_PER_TOKEN_ESTIMATE))
            .sum(),
    )
}

/// The tokens of a prompt's images, which no count includes.
pub fn estimate_images(request: &Request) -> u32 {
    IMAGE_TOKENS.saturating_mul(saturate(request.images().count()))
}

/// Whether [`Tokenizer::count_prompt`] could hold up a shard.
pub fn counting_is_slow(request: &Request) -> bool {
    let in_messages = request.messages.iter().map(|it| 1 + it.calls.len());
    let items = request.tools.len() + in_messages.sum::<usize>();
    items > QUICK_ITEMS_MAX || request.prompt_bytes() > QUICK_BYTES_MAX
}

/// [`Tokenizer::default_system`], from an object that holds a `chat_template` and its `*_token`s.
pub fn default_system_in(config: &Value) -> Option<String> {
    let template = Template::new(&config["chat_template"], config.as_object()?);
    template.ok()?.default_system()
}

pub struct Tokenizer {
    vocabulary: tokenizers::Tokenizer,
    /// Without a chat template, only output can be counted.
    template: Option<(Template, Overheads)>,
}

/// What could be made of a model's files.
pub struct LoadedTokenizer {
    pub tokenizer: Option<Tokenizer>,
    /// What keln could not use, and what follows from that.
    pub shortfall: Option<String>,
}

impl Tokenizer {
    /// This blocks, and downloads a hub model's files into `cache_dir` unless they are at hand.
    ///
    /// A source that is not there is an error, since it is probably mistyped. Files in a format
    /// that keln cannot read are not, since the engine can still count.
    pub fn load(source: &TokenizerSource, cache_dir: &Path) -> anyhow::Result<LoadedTokenizer> {
        let folder = source.folder(cache_dir)?;
        let (vocabulary, growth) = match source::read_vocabulary(&folder)?.map(|it| parse(&it)) {
            Some(Ok(parsed)) => parsed,
            unusable => {
                let file = source::VOCABULARY;
                let why = match unusable {
                    Some(Err(error)) => format!("keln cannot read {file} of {source} ({error})"),
                    _ => format!("{source} has no {file}, the only format that keln reads"),
                };
                return Ok(LoadedTokenizer {
                    tokenizer: None,
                    shortfall: Some(format!("{why}, so the engine's counts are used")),
                });
            }
        };
        let template = Template::load(&folder).map(|template| {
            let count =
                |request: &_| Some(count(&vocabulary, &template.render(request, &[]).ok()?));
            let overheads = Overheads::measure(growth, count);
            (template, overheads)
        });
        let shortfall = template.as_ref().err().map(|error| {
            format!(
                "keln cannot use the chat template of {source} ({error:#}), so it counts output \
                 itself, and the engine's counts are used for prompts"
            )
        });
        let template = template.ok();
        Ok(LoadedTokenizer {
            tokenizer: Some(Self {
                vocabulary,
                template,
            }),
            shortfall,
        })
    }

    pub fn template(&self) -> Option<&Template> {
        Some(&self.template.as_ref()?.0)
    }

    pub fn counts_prompts(&self) -> bool {
        self.template.is_some()
    }

    /// Counts the prompt as an engine would see it, less its images. The result is `None` if there
    /// is no template, if it refuses the prompt, or if rendering reaches a bound.
    pub fn count_prompt(&self, request: &Request, switches: &[(&str, Value)]) -> Option<u32> {
        let (template, _) = self.template.as_ref()?;
        Some(self.count_text(&template.render(request, switches).ok()?))
    }

    pub fn count_text(&self, text: &str) -> u32 {
        count(&self.vocabulary, text)
    }

    /// An upper bound on the prompt's tokens, worked out without tokenizing it.
    pub fn prompt_upper_bound(&self, request: &Request) -> u32 {
        let bound = self
            .template
            .as_ref()
            .and_then(|(_, it)| it.upper_bound(request));
        bound.map_or(u32::MAX, saturate)
    }

    /// Lowers the prompt's upper bound by what a sample shows. Only rare chance makes the result too low.
    pub fn likely_tokens_max(&self, request: &Request, upper_bound: u32) -> u32 {
        let spared = sample::spared_tokens(request, |text| self.count_text(text));
        upper_bound.saturating_sub(saturate(spared))
    }

    /// An upper bound on what the prompt adds to one that has its tools and its first `messages`.
    pub fn added_tokens_max(&self, request: &Request, messages: usize) -> u32 {
        let added = &request.messages[messages..];
        if added.len() > QUICK_ITEMS_MAX || request.images().next().is_some() {
            return u32::MAX;
        }
        let mut rest = Request::new("", added.to_vec());
        (rest.format, rest.extensions) = (request.format.clone(), request.extensions.clone());
        self.prompt_upper_bound(&rest)
    }

    /// The system message that the template supplies when a request has none.
    pub fn default_system(&self) -> Option<String> {
        self.template.as_ref()?.0.default_system()
    }
}

fn parse(text: &str) -> Result<(tokenizers::Tokenizer, Growth), String> {
    let growth = Growth::of(text).map_err(|error| error.to_string())?;
    let vocabulary = tokenizers::from_str(text).map_err(|error| error.to_string())?;
    Ok((vocabulary, growth))
}

fn count(vocabulary: &tokenizers::Tokenizer, text: &str) -> u32 {
    // The template writes the special tokens itself.
    let options = EncodeOptions::no_specials()
        .without_truncation()
        .without_padding();
    let count_piece = |piece: &str| match vocabulary.encode(piece, &options).wait() {
        Ok(encodings) => encodings.iter().map(|encoding| encoding.ids().len()).sum(),
        Err(_) => piece.len().div_ceil(BYTES_PER_TOKEN_ESTIMATE),
    };
    saturate(pieces(text).map(count_piece).sum())
}

/// Cuts before a space between two words if it can, since hardly any token spans such a place.
fn pieces(mut text: &str) -> impl Iterator<Item = &str> {
    let is_between_words = |bytes: &[u8]| matches!(bytes, [a, b' ', b] if a.is_ascii_alphanumeric() && b.is_ascii_alphabetic());
    std::iter::from_fn(move || {
        let mut end = text.floor_char_boundary(PIECE_BYTES_MAX);
        if end < text.len() {
            let second_half = &text.as_bytes()[end / 2..end];
            let gap = second_half.windows(3).rposition(is_between_words);
            end = gap.map_or(end, |at| end / 2 + at + 1);
        }
        let piece;
        (piece, text) = text.split_at(end);
        (!piece.is_empty()).then_some(piece)
    })
}

fn saturate(count: usize) -> u32 {
    u32::try_from(count).unwrap_or(u32::MAX)
}

#[cfg(test)]
pub(crate) mod tests;
