//! What clients speak: each API is a decoder into `Request` and an encoder from `Event`.
//!
//! A new API is a folder like `chat`, and a row in `table.rs`.

mod chat;
mod decode;
mod encoder;
mod error;
mod inert;
mod key;
mod messages;
pub mod models;
mod paths;
mod refusal;
mod responses;
mod retrieval;
mod shared;
mod table;
#[cfg(test)]
mod testing;
mod usage;

pub use decode::{decode, decode_retrieval, decode_within};
pub use encoder::Encoder;
pub use error::{error_body, is_final, status};
pub use inert::inert_header;
pub use key::{api_key, bearer_token};
pub use messages::token_count_body;
pub use paths::Resource;
pub use table::{Api, wrong_endpoint};
