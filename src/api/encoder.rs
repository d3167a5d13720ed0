//! The side of an API that writes replies.

use crate::canonical::{Event, Request, RetrievalRequest};

/// A checked request, and the encoder of its reply.
pub type Decoded = (Request, Box<dyn Encoder>);

/// The same for embeddings or scores. Inputs that came as token ids are beside the request.
pub type RetrievalParts = (RetrievalRequest, Vec<Vec<u32>>, Box<dyn Encoder>);

/// Writes the body of one reply. A collected reply is not sent until `Done`.
pub trait Encoder: Send {
    /// Is shown the request as it was admitted, and its prompt's counted or estimated tokens.
    fn prepare(&mut self, _request: &Request, _prompt_tokens: u32) {}

    fn encode(&mut self, event: Event<'_>, out: &mut Vec<u8>);

    /// How many copies of the whole output there are at the end of the reply, for the memory limit.
    /// A collected reply keeps it, writes it and has it framed, in buffers with room to grow.
    fn output_copies(&self) -> usize {
        4
    }
}
