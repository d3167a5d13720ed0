//! The steps of admission, in order.

use std::sync::Arc;
use std::time::Instant;

use super::host::Host;
use super::kind::RequestKind;
use super::memory::RequestMemory;
use super::offer;
use super::quota::{Quota, QuotaShare};
use crate::api::{self, Api, Encoder};
use crate::billing::{Caller, Hold, HoldPlan, ModelAccess};
use crate::canonical::{Error, Tokens};
use crate::catalog::ServedModel;

/// A larger body is decoded, measured and rewritten off the shard.
pub const INLINE_BODY_BYTES_MAX: usize = 512 * 1024;

/// What all requests share, and no workspace can take all of.
#[derive(Clone, Copy)]
pub struct Quotas {
    /// The connections on which a request is in progress.
    pub connections: &'static Quota,
    pub memory: &'static Quota,
}

impl Quotas {
    pub(super) fn reserve_connection(self, caller: &Caller) -> Result<QuotaShare, Error> {
        let mut connection = self.connections.share(caller.workspace());
        if caller.has_neighbours() {
            connection.grow_to(1)?;
        }
        Ok(connection)
    }
}

/// A request that has been read and decoded.
pub(super) struct Received<K> {
    pub request: K,
    pub memory: RequestMemory,
    pub arrived: Instant,
    pub is_large: bool,
}

/// A request that may run, with all that has been reserved for it.
pub struct Admission<K: RequestKind> {
    pub request: K::Admitted,
    pub encoder: Box<dyn Encoder>,
    pub hold: Hold,
    /// It is kept until the reply has been sent.
    pub connection: QuotaShare,
    pub admitted: Admitted,
}

/// What the exchange needs of an admission, whatever the kind of work.
pub struct Admitted {
    /// When the whole request had arrived.
    pub arrived: Instant,
    pub workspace: u64,
    pub has_neighbours: bool,
    pub streams: bool,
    pub memory: RequestMemory,
}

/// Admits a request whose key is the `caller`'s. A refusal gives back all that was reserved.
pub async fn admit<K: RequestKind>(
    host: &mut impl Host,
    quotas: Quotas,
    caller: &Caller,
    api: Api,
) -> Result<Admission<K>, Error> {
    let workspace = caller.workspace();

    // A request that would be refused whatever it says is refused before its body is read.
    let mut hold = caller.admit(host.now(), host.request_id())?;
    let connection = quotas.reserve_connection(caller)?;
    host.wait_for_money(|now, waker| hold.check_funds(now, waker))
        .await?;

    let conversation = host.conversation(api);
    let Received::<K> {
        mut request,
        mut memory,
        arrived,
        is_large,
    } = receive(host, quotas, workspace, api).await?;
    if let Some(name) = conversation {
        request.join_conversation(name);
    }

    let model = screen(host, caller.access(), &mut request)?;
    let estimate = request.estimate(&model, workspace);
    hold.admit_prompt(arrived, estimate.prompt_tokens)?;
    let held_bytes = memory.request_bytes() + estimate.working_bytes;
    memory.plan_attempts(estimate.attempt_bytes);
    memory.set_request_bytes(held_bytes)?;

    // Counting, compiling and downloading are done only for a request that can pay.
    let has_links = request.has_links();
    let measures_elsewhere = is_large || estimate.measuring_bytes.is_some();
    if measures_elsewhere || has_links {
        let target = HoldPlan::new(model.prices, &Tokens::default(), estimate.round).target(0);
        host.wait_for_money(|now, waker| hold.reserve(now, target.need, target.want, waker))
            .await?;
    }

    if measures_elsewhere {
        let model = model.clone();
        let measure = move || {
            let scratch_bytes = estimate.measuring_bytes.unwrap_or(0);
            memory.with_scratch(scratch_bytes, || request.measure(&model))??;
            Ok::<_, Error>((request, memory))
        };
        (request, memory) = Box::pin(host.compute(workspace, measure)).await??;
    } else {
        request.measure(&model)?;
    }

    if has_links {
        let download = move || {
            request.download(&mut |bytes| memory.set_request_bytes(held_bytes + bytes))?;
            Ok::<_, Error>((request, memory))
        };
        (request, memory) = Box::pin(host.fetch(workspace, download)).await??;
    }

    let admitted = Admitted {
        arrived,
        workspace,
        has_neighbours: caller.has_neighbours(),
        streams: request.streams(),
        memory,
    };
    let (request, encoder) = request.into_admitted(model, is_large);
    Ok(Admission {
        request,
        encoder,
        hold,
        connection,
        admitted,
    })
}

/// Reads and decodes the body, with memory reserved for each before it is taken.
pub(super) async fn receive<K: RequestKind>(
    host: &mut impl Host,
    quotas: Quotas,
    workspace: u64,
    api: Api,
) -> Result<Received<K>, Error> {
    let mut memory = RequestMemory::new(quotas.memory.share(workspace));
    let body = host
        .read_body(|bytes| memory.set_request_bytes(bytes))
        .await?;
    let (arrived, body_bytes) = (host.now(), body.len());
    let is_large = body_bytes > INLINE_BODY_BYTES_MAX;

    let decode = move || {
        let request = K::decode(api, body, &mut |bytes| {
            memory.set_request_bytes(body_bytes + bytes)
        })?;
        Ok::<_, Error>((request, memory))
    };
    let (request, memory) = match is_large {
        true => Box::pin(host.compute(workspace, decode)).await??,
        false => decode()?,
    };
    Ok(Received {
        request,
        memory,
        arrived,
        is_large,
    })
}

/// Finds the model, and checks that the key may use it and that it has the abilities that the request needs.
pub(super) fn screen(
    host: &mut impl Host,
    access: &ModelAccess,
    request: &mut impl RequestKind,
) -> Result<Arc<ServedModel>, Error> {
    let (model, screened) = host.with_catalog(|catalog| {
        let model = catalog.find(request.model_name())?;
        if model.kind != request.model_kind() {
            return Err(api::wrong_endpoint(&model.id, model.kind));
        }
        let screened =
            offer::check(model, access).and_then(|()| request.screen(catalog, model, access));
        Ok((offer::offered_model(model, access), screened))
    })?;
    host.note_model(&model.id);
    host.note_inert(request.inert_fields());
    screened.map(|()| model)
}
