//! Lets one attempt at a time outlive its race, on an engine that loads its model on demand.
//!
//! Such an engine aborts the load when the request that began it hangs up. A cold route loses every
//! race, so it would never warm up.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_channel::oneshot;
use futures_lite::future::or;

use super::local::ShardState;
use crate::catalog::Route;
use crate::json::Splice;
use crate::net::{ResponseHead, UpstreamBody, UpstreamError};
use crate::routing::LoadingClaim;

/// How long an attempt that nobody waits for any more is kept open.
const LOAD_WAIT_MAX: Duration = Duration::from_secs(300);

/// Like [`UpstreamBody::fetch`], but if it is dropped the connection closes only once the engine
/// has begun to answer.
pub async fn fetch(
    shard: Rc<ShardState>,
    route: Arc<Route>,
    claim: LoadingClaim,
    request: Splice,
    sent: impl FnOnce(),
) -> Result<(ResponseHead, UpstreamBody), UpstreamError> {
    let (tell_sent, was_sent) = oneshot::channel();
    let (mut tell_response, response) = oneshot::channel();
    monoio::spawn(async move {
        let _claim = claim;
        let sent = || _ = tell_sent.send(());
        let fetched =
            async { Some(UpstreamBody::fetch(&route.endpoint, &shard.pool, request, sent).await) };
        let given_up = async {
            tell_response.cancellation().await;
            monoio::time::sleep(LOAD_WAIT_MAX).await;
            None
        };
        if let Some(fetched) = or(fetched, given_up).await {
            _ = tell_response.send(fetched);
        }
    });
    if was_sent.await.is_ok() {
        sent();
    }
    response.await.unwrap_or(Err(UpstreamError::Unanswered))
}
