//! What a route's own usage figures say of how it turns bytes into tokens.
//!
//! These rates price what no engine or tokenizer has counted. All sizes are of decoded text.

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam::atomic::AtomicCell;

/// Each new sample leaves the earlier ones this much of their weight.
const DECAY: f64 = 0.97;
/// No vocabulary averages more bytes to a token than this, and none has less than one.
const TOKEN_BYTES_MAX: f64 = 12.0;
/// These hold until a route has given figures.
const PROMPT_TOKEN_BYTES: f64 = 3.0;
const OUTPUT_TOKEN_BYTES: f64 = 4.0;
/// How far a route's template and its tokens per byte may well be from the first guess.
const TEMPLATE_TOKENS_SPREAD: f64 = 30.0;
const TOKENS_PER_BYTE_SPREAD: f64 = 0.1;
/// Prompts of one size differ in their tokens by about this share.
const PROMPT_SPREAD: f64 = 0.05;
/// Chunks up to this average size are taken for single tokens, on a route that has given no figures
/// and on one whose figures have shown single tokens.
const CHUNK_BYTES_UNKNOWN_MAX: u32 = 8;
const CHUNK_BYTES_SINGLE_MAX: u32 = 24;
/// Tags and the final token come in no chunk, so even single tokens outnumber their chunks a little.
const UNSEEN_TOKENS: u32 = 4;
const SINGLE_TOKENS_PER_CHUNK_MAX: f64 = 1.1;

/// Reading takes no lock. A sample that arrives while another is being added is dropped.
#[derive(Default)]
pub struct TokenRates {
    prompt: AtomicCell<PromptRate>,
    output: AtomicCell<OutputRate>,
    samples: Mutex<Samples>,
    reports_cached_last: AtomicBool,
}

/// The alignment lets an `AtomicCell` hold it without a lock.
#[derive(Clone, Copy)]
#[repr(align(8))]
struct PromptRate {
    template_tokens: f32,
    tokens_per_byte: f32,
}

/// The alignment lets an `AtomicCell` hold it without a lock.
#[derive(Clone, Copy, Debug)]
#[repr(align(8))]
pub struct OutputRate {
    tokens_per_byte: f32,
    single_token_bytes_max: u32,
}

/// Decaying sums.
#[derive(Default)]
struct Samples {
    /// The weighted sums of a least-squares line: of 1, x, x², y and xy, for x bytes and y tokens.
    prompt: [f64; 5],
    /// The bytes, the chunks, the tokens, and the tokens that chunks should account for.
    output: [f64; 4],
}

impl TokenRates {
    pub fn prompt_tokens(&self, bytes: usize) -> u32 {
        let rate = self.prompt.load();
        let tokens = f64::from(rate.tokens_per_byte) * bytes as f64;
        ((tokens + f64::from(rate.template_tokens)).round() as u32).max(1)
    }

    pub fn output(&self) -> OutputRate {
        self.output.load()
    }

    /// Whether the route has been seen to give its cached count only at the end of a reply.
    pub fn reports_cached_last(&self) -> bool {
        self.reports_cached_last.load(Relaxed)
    }

    pub fn note_cached_last(&self) {
        if !self.reports_cached_last() {
            self.reports_cached_last.store(true, Relaxed);
        }
    }

    /// Fits a line that stays near the first guess where the samples say little. So short prompts
    /// teach the template's size, and long ones the rate.
    pub fn learn_prompt(&self, bytes: usize, tokens: u32) {
        let Ok(mut samples) = self.samples.try_lock() else {
            return;
        };
        let (x, y) = (bytes as f64, f64::from(tokens));
        let weight = (1.0 + PROMPT_SPREAD * y).powi(-2);
        let sample = [1.0, x, x * x, y, x * y].map(|term| weight * term);
        let [ones, xs, squares, ys, products] = add(&mut samples.prompt, sample);

        let rate_weight = TOKENS_PER_BYTE_SPREAD.powi(-2);
        let ones = ones + TEMPLATE_TOKENS_SPREAD.powi(-2);
        let squares = squares + rate_weight;
        let products = products + rate_weight / PROMPT_TOKEN_BYTES;
        let tokens_per_byte = possible((ones * products - xs * ys) / (ones * squares - xs * xs));
        self.prompt.store(PromptRate {
            template_tokens: ((ys - tokens_per_byte * xs) / ones).max(0.0) as f32,
            tokens_per_byte: tokens_per_byte as f32,
        });
    }

    pub fn learn_output(&self, bytes: usize, chunks: u32, tokens: u32) {
        let (Ok(mut samples), 1..) = (self.samples.try_lock(), bytes) else {
            return;
        };
        let seen = tokens.saturating_sub(UNSEEN_TOKENS);
        let sample = [bytes as f64, chunks.into(), tokens.into(), seen.into()];
        let [bytes, chunks, tokens, seen] = add(&mut samples.output, sample);
        let is_single = seen <= chunks * SINGLE_TOKENS_PER_CHUNK_MAX;
        self.output.store(OutputRate {
            tokens_per_byte: possible(tokens / bytes) as f32,
            single_token_bytes_max: u32::from(is_single) * CHUNK_BYTES_SINGLE_MAX,
        });
    }
}

impl OutputRate {
    /// The tokens of output that came in this many chunks.
    pub fn tokens(self, bytes: usize, chunks: u32) -> u32 {
        match self.has_single_tokens(bytes, chunks) {
            true => chunks,
            false => chunks.max(self.tokens_by_size(bytes)),
        }
    }

    pub fn has_single_tokens(self, bytes: usize, chunks: u32) -> bool {
        bytes as u64 <= u64::from(chunks) * u64::from(self.single_token_bytes_max)
    }

    pub fn tokens_by_size(self, bytes: usize) -> u32 {
        (f64::from(self.tokens_per_byte) * bytes as f64).round() as u32
    }
}

impl Default for PromptRate {
    fn default() -> Self {
        Self {
            template_tokens: 0.0,
            tokens_per_byte: PROMPT_TOKEN_BYTES.recip() as f32,
        }
    }
}

impl Default for OutputRate {
    fn default() -> Self {
        Self {
            tokens_per_byte: OUTPUT_TOKEN_BYTES.recip() as f32,
            single_token_bytes_max: CHUNK_BYTES_UNKNOWN_MAX,
        }
    }
}

fn add<const N: usize>(sums: &mut [f64; N], sample: [f64; N]) -> [f64; N] {
    for (sum, term) in sums.iter_mut().zip(sample) {
        *sum = *sum * DECAY + term;
    }
    *sums
}

fn possible(tokens_per_byte: f64) -> f64 {
    tokens_per_byte.clamp(TOKEN_BYTES_MAX.recip(), 1.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_prompts_teach_the_template_and_long_ones_the_rate() {
        assert!(AtomicCell::<PromptRate>::is_lock_free());
        let (rates, truth) = (TokenRates::default(), |bytes| 30 + bytes as u32 / 5);
        assert_eq!(rates.prompt_tokens(300), 100);
        for bytes in [10, 4_000] {
            rates.learn_prompt(bytes, truth(bytes));
        }
        for bytes in [2, 200, 20_000, 2_000_000] {
            let error = rates.prompt_tokens(bytes).abs_diff(truth(bytes));
            assert!(error * 20 <= truth(bytes), "{error} of {bytes} bytes");
        }
    }

    #[test]
    fn chunks_count_as_tokens_only_where_the_figures_agree() {
        assert!(AtomicCell::<OutputRate>::is_lock_free());
        let [single, batching] = [100, 25].map(|chunks| {
            let rates = TokenRates::default();
            rates.learn_output(200, chunks, 100);
            rates.output()
        });
        assert_eq!([80, 400].map(|it| single.tokens(it, 10)), [10, 200]);
        assert_eq!([10, 80].map(|it| batching.tokens(it, 10)), [10, 40]);
    }
}
