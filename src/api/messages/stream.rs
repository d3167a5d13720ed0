//! A message as server-sent events.

use smallvec::SmallVec;

use super::blocks::{
    BlockKind, BlockWriter, MessageHead, OutputBlock, SIGNATURE, SearchCitation, StopFields,
};
use super::error::error_body;
use super::usage::MessageUsage;
use crate::canonical::{Error, RequestId, Usage};
use crate::json::{Escaped, Raw, put};

/// An event up to the end of its `type`. SDKs skip an event that has no `event:` line.
macro_rules! event {
    ($name:literal) => {
        concat!("event: ", $name, "\ndata: {\"type\":\"", $name, "\"")
    };
}

const END: &str = "}\n\n";
/// Enough for a model id of 60 bytes.
const START_BYTES: usize = 416;
const DELTA_PREFIX_BYTES: usize = 128;

#[derive(Default)]
pub struct StreamedBlocks {
    /// What each delta of the open block starts with. It is inline, which saves a cache miss.
    delta_prefix: SmallVec<[u8; DELTA_PREFIX_BYTES]>,
    open: Option<BlockKind>,
    /// The index of the open block, or else of the next one.
    index: u32,
    /// `message_start` waits for the first other event, so that a refusal has its own status.
    unsent_start: Vec<u8>,
}

impl BlockWriter for StreamedBlocks {
    const OUTPUT_COPIES: usize = 0;

    fn begin(&mut self, head: MessageHead, prompt_tokens: u32) {
        let start = &mut self.unsent_start;
        start.reserve(START_BYTES);
        put!(start, event!("message_start"), r#","message":"#, head);
        put!(start, r#"],"stop_reason":null,"stop_sequence":null"#);
        put!(start, r#","usage":{"input_tokens":"#, prompt_tokens);
        put!(start, r#","cache_creation_input_tokens":0"#);
        put!(
            start,
            r#","cache_read_input_tokens":0,"output_tokens":0}}"#,
            END
        );
    }

    fn open(&mut self, block: OutputBlock, out: &mut Vec<u8>) {
        let (empty, delta) = match block.kind() {
            BlockKind::Text => (r#""""#, r#""text_delta","text":"#),
            BlockKind::Thinking => (r#""","signature":"""#, r#""thinking_delta","thinking":"#),
            BlockKind::Input => ("{}", r#""input_json_delta","partial_json":"#),
            BlockKind::Nothing => ("", ""),
        };
        self.start(out);
        put!(
            out,
            event!("content_block_start"),
            r#","index":"#,
            self.index
        );
        put!(out, r#","content_block":"#, block, empty, "}", END);
        self.open = Some(block.kind());

        // The end of the output serves as scratch space.
        let written = out.len();
        self.open_delta(out);
        put!(out, r#"{"type":"#, delta);
        self.delta_prefix = SmallVec::from_slice(&out[written..]);
        out.truncate(written);
    }

    #[inline]
    fn append(&mut self, text: Escaped, out: &mut Vec<u8>) {
        put!(out, Raw(&self.delta_prefix), text, "}}\n\n");
    }

    fn cite(&mut self, citation: SearchCitation, out: &mut Vec<u8>) {
        self.open_delta(out);
        put!(
            out,
            r#"{"type":"citations_delta","citation":"#,
            citation,
            "}",
            END
        );
    }

    fn close(&mut self, out: &mut Vec<u8>) {
        let Some(kind) = self.open.take() else {
            return;
        };
        if kind == BlockKind::Thinking {
            self.open_delta(out);
            put!(
                out,
                r#"{"type":"signature_delta","signature":"#,
                SIGNATURE,
                "}",
                END
            );
        }
        put!(
            out,
            event!("content_block_stop"),
            r#","index":"#,
            self.index,
            END
        );
        self.index += 1;
    }

    fn open_kind(&self) -> Option<BlockKind> {
        self.open
    }

    fn end(&mut self, stop: &StopFields, usage: &Usage, out: &mut Vec<u8>) {
        self.start(out);
        put!(out, event!("message_delta"), r#","delta":{"#, stop);
        put!(out, r#"},"usage":"#, MessageUsage(usage), END);
        put!(out, event!("message_stop"), END);
    }

    /// Pings keep Claude Code waiting for only some minutes, so an open block gets an empty delta.
    fn keep_alive(&mut self, out: &mut Vec<u8>) {
        self.start(out);
        match self.open {
            Some(_) => self.append(Escaped::default(), out),
            None => put!(out, event!("ping"), END),
        }
    }

    /// The open block stays open, since Claude Code keeps a closed one and runs a closed call.
    fn fail(&mut self, id: RequestId, error: &Error, usage: Option<&Usage>, out: &mut Vec<u8>) {
        put!(
            out,
            "event: error\ndata: ",
            Raw(&error_body(id, error, usage)),
            "\n\n"
        );
    }
}

impl StreamedBlocks {
    fn start(&mut self, out: &mut Vec<u8>) {
        out.extend_from_slice(&std::mem::take(&mut self.unsent_start));
    }

    fn open_delta(&self, out: &mut Vec<u8>) {
        put!(
            out,
            event!("content_block_delta"),
            r#","index":"#,
            self.index,
            r#","delta":"#
        );
    }
}
