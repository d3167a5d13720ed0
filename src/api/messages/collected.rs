//! A message as one JSON object.

use super::blocks::{
    BlockKind, BlockWriter, MessageHead, OutputBlock, SIGNATURE, SearchCitation, StopFields,
};
use super::usage::MessageUsage;
use crate::canonical::Usage;
use crate::json::{Escaped, Raw, put};

/// Room for the message around a short answer.
const FIRST_BYTES: usize = 512;

#[derive(Default)]
pub struct CollectedBlocks {
    /// The message so far.
    message: Vec<u8>,
    open: Option<BlockKind>,
    has_blocks: bool,
    /// Those of the open block, with commas between them.
    citations: Vec<u8>,
}

impl BlockWriter for CollectedBlocks {
    const OUTPUT_COPIES: usize = 4;

    fn begin(&mut self, head: MessageHead, _: u32) {
        self.message.reserve(FIRST_BYTES);
        put!(&mut self.message, head);
    }

    fn open(&mut self, block: OutputBlock, _: &mut Vec<u8>) {
        let comma = if self.has_blocks { "," } else { "" };
        let is_string = matches!(block.kind(), BlockKind::Text | BlockKind::Thinking);
        put!(
            &mut self.message,
            comma,
            block,
            if is_string { "\"" } else { "" }
        );
        (self.open, self.has_blocks) = (Some(block.kind()), true);
    }

    fn append(&mut self, text: Escaped, _: &mut Vec<u8>) {
        match self.open {
            Some(BlockKind::Input) => put!(&mut self.message, &*text.decode()),
            _ => put!(&mut self.message, Raw(text.as_bytes())),
        }
    }

    fn cite(&mut self, citation: SearchCitation, _: &mut Vec<u8>) {
        let comma = if self.citations.is_empty() { "" } else { "," };
        put!(&mut self.citations, comma, citation);
    }

    fn close(&mut self, _: &mut Vec<u8>) {
        let (message, citations) = (&mut self.message, std::mem::take(&mut self.citations));
        match self.open.take() {
            None => {}
            Some(BlockKind::Text) if citations.is_empty() => put!(message, "\"}"),
            Some(BlockKind::Text) => put!(message, r#"","citations":["#, Raw(&citations), "]}"),
            Some(BlockKind::Thinking) => put!(message, r#"","signature":"#, SIGNATURE, "}"),
            Some(BlockKind::Input | BlockKind::Nothing) => put!(message, "}"),
        }
    }

    fn open_kind(&self) -> Option<BlockKind> {
        self.open
    }

    fn end(&mut self, stop: &StopFields, usage: &Usage, out: &mut Vec<u8>) {
        put!(out, Raw(&std::mem::take(&mut self.message)), "],", stop);
        put!(out, r#","usage":"#, MessageUsage(usage), "}");
    }
}
