//! Turns OpenAI's token ids back into text. LangChain sends them in place of text by default.

use std::sync::LazyLock;

use tiktoken_rs::CoreBPE;

/// The vocabulary of OpenAI's embedding models, which LangChain also uses for unknown ones.
static CL100K: LazyLock<CoreBPE> =
    LazyLock::new(|| tiktoken_rs::cl100k_base().expect("the vocabulary is built in"));

/// `None` if an id is not in the vocabulary. The first call loads that, which would hold up a shard.
///
/// A list that was cut to a length may begin or end inside a character, which becomes U+FFFD.
pub fn decode_openai_ids(ids: &[u32]) -> Option<String> {
    let bytes = CL100K.decode_bytes(ids).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}
