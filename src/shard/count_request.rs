//! A request for the size of a prompt, which is not charged for.

use std::time::Instant;

use http::StatusCode;

use super::connection::{AfterRequest, Connection};
use super::host::AdmissionHost;
use super::response::ResponseHeaders;
use crate::admission;
use crate::api::{self, Api};
use crate::net::RequestHead;

pub async fn serve(
    connection: &mut Connection,
    api: Api,
    head: Box<RequestHead>,
    response: &mut ResponseHeaders<'_>,
) -> AfterRequest {
    let quotas = response.shard.shared.quotas;
    let mut host = AdmissionHost::new(connection, response, api, head);
    let counted = host.run_for_caller(async |host, caller| {
        admission::count_tokens(host, quotas, caller, api).await
    });
    let tokens = match counted.await {
        Ok(tokens) => tokens,
        Err(error) => return host.refuse(error).await,
    };
    let record = host.take_record();
    response.shard.shared.records.submit(Instant::now(), record);
    connection.handle.end_request();
    let bytes = response.json(StatusCode::OK, &api::token_count_body(tokens));
    connection.answer(bytes, response.mode).await
}
