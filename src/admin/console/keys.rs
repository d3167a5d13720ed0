//! The calls that manage keys, which the operator and a workspace's owner share.

use super::bodies::{KeyBody, RotationBody};
use super::input::{Input, unknown};
use super::request::ConsoleRequest;
use super::response::ConsoleResponse;
use super::writes::Writes;
use crate::canonical::Error;
use crate::store::{KeyManager, NewKey};

pub fn create(
    request: &ConsoleRequest,
    writes: &Writes,
    by: KeyManager,
    workspace: Option<u64>,
) -> Result<ConsoleResponse, Error> {
    let body = KeyBody::from_body(request.body)?;
    let new = NewKey {
        workspace,
        is_owner: body.owner.unwrap_or(false),
        settings: body.into_change(&request.live.catalog()),
    };
    writes.run(|edit| edit.create_key(by, &new))
}

/// Answers under `/keys/ID`.
pub fn manage(
    request: &ConsoleRequest,
    writes: &Writes,
    by: KeyManager,
    id: &str,
    path: &[&str],
) -> Result<ConsoleResponse, Error> {
    let id = id.parse().map_err(|_| request.not_found())?;
    match (request.method, path) {
        ("PATCH", []) => {
            let body = KeyBody::from_body(request.body)?;
            if body.owner.is_some() {
                return Err(unknown("owner"));
            }
            let change = body.into_change(&request.live.catalog());
            writes.run(|edit| edit.update_key(by, id, &change))
        }
        ("POST", ["rotate"]) => {
            let overlap = RotationBody::from_body(request.body)?.overlap();
            writes.run(|edit| edit.rotate_key(by, id, overlap))
        }
        ("DELETE", []) => writes.run(|edit| edit.revoke_key(by, id)),
        _ => Err(request.not_found()),
    }
}
