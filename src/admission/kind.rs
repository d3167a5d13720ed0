//! What admission needs to know of a kind of request.

use std::sync::Arc;

use bytes::Bytes;

use crate::api::{Api, Encoder};
use crate::billing::{ModelAccess, RoundSize};
use crate::canonical::{Error, ErrorCode, InertFields, ModelKind};
use crate::catalog::{Catalog, ServedModel};
use crate::json::Text;

/// Stands for the field that asks for zero retention, where it is the workspace that requires it.
pub(super) const WORKSPACE_RETENTION: &str = "model";

/// Is told the total of bytes that is about to be held, and may refuse it.
pub type Reserve<'a> = dyn FnMut(usize) -> Result<(), Error> + 'a;

/// A decoded request for one kind of work. Its methods are called in the order given here.
pub trait RequestKind: Sized + Send + 'static {
    /// What the kind's `Work` is made from.
    type Admitted;

    fn decode(api: Api, body: Bytes, reserve: &mut Reserve) -> Result<Self, Error>;

    /// Takes the name that the request's headers give its conversation.
    fn join_conversation(&mut self, _name: Text) {}

    /// The model's name as the client gave it, in lowercase.
    fn model_name(&self) -> &str;

    /// The kind of model that can serve the request.
    fn model_kind(&self) -> ModelKind;

    /// Takes on the workspace's terms, drops what has no effect on this model, and refuses what none
    /// of its routes can honour.
    fn screen(
        &mut self,
        catalog: &Catalog,
        model: &ServedModel,
        access: &ModelAccess,
    ) -> Result<(), Error>;

    fn inert_fields(&self) -> &InertFields;

    /// What the request will use, as far as that is known without reading its text.
    fn estimate(&mut self, model: &ServedModel, workspace: u64) -> Estimate;

    /// Counts the input and compiles its schemas, and refuses what is too long or cannot be used.
    fn measure(&mut self, model: &ServedModel) -> Result<(), Error>;

    /// Whether the request links to files that have to be fetched.
    fn has_links(&self) -> bool {
        false
    }

    /// Fetches those files. It blocks.
    fn download(&mut self, _reserve: &mut Reserve) -> Result<(), Error> {
        Ok(())
    }

    fn streams(&self) -> bool;

    /// `is_large` says that writing the request for an engine would hold up a shard.
    fn into_admitted(
        self,
        model: Arc<ServedModel>,
        is_large: bool,
    ) -> (Self::Admitted, Box<dyn Encoder>);
}

/// The answer to a `field` that asks for zero retention, on a model that has no such route.
pub(super) fn retention_refusal(model: &ServedModel, field: &'static str) -> Error {
    let id = &model.id;
    let message = match field {
        WORKSPACE_RETENTION => format!(
            "Model {id} cannot serve this request with the zero data retention that this \
             workspace requires. Choose another model."
        ),
        _ => format!(
            "Model {id} cannot be served without data retention. Remove `{field}` or choose \
             another model."
        ),
    };
    Error::new(ErrorCode::UnsupportedParameter, message).with_param(field)
}

#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    /// What counts against the workspace's limit on tokens until the real figure is known.
    pub prompt_tokens: u32,
    /// What money is held for before the request is measured.
    pub round: RoundSize,
    /// The memory that running the request takes, apart from its attempts and its output.
    pub working_bytes: usize,
    /// The memory that its attempts take until one of them has answered.
    pub attempt_bytes: usize,
    /// The memory that measuring takes, if measuring would hold up a shard.
    pub measuring_bytes: Option<usize>,
}
