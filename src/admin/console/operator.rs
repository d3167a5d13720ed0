//! `/admin/api`: routes, revenue, and the management of workspaces, keys and credit.

use serde_json::json;

use super::bodies::{CreditBody, KeyBody, RefundBody, WorkspaceBody};
use super::input::{Input, mistake, required, unknown};
use super::queries::{ReportQuery, WorkspacesQuery};
use super::request::ConsoleRequest;
use super::response::{self, ConsoleResponse};
use super::values::A_REQUEST_ID;
use super::workspace::{self, Audience};
use crate::canonical::Error;
use crate::store::{Workspace, WorkspaceSettings};

pub fn answer(request: &ConsoleRequest, path: &[&str]) -> Result<ConsoleResponse, Error> {
    let number = |id: &str| id.parse::<u64>().map_err(|_| request.not_found());
    match (request.method, path) {
        ("GET", ["models"]) => Ok(response::whole(response::JSON, request.live.models())),
        ("GET", ["routes"]) => {
            let list = [br#"{"data":"#, &request.live.routes()[..], b"}"].concat();
            Ok(response::whole(response::JSON, list))
        }
        ("GET", ["revenue"]) => revenue(request),
        ("GET", ["requests", id]) => {
            let id = id.parse().map_err(|_| request.not_found())?;
            request.one(|store| store.request(id))
        }
        ("GET", ["keys"]) => {
            let mut keys = request.stores.with(|store| store.keys(None))?;
            keys.retain(|key| key.workspace_id.is_none());
            Ok(response::list(&keys))
        }
        ("POST", ["keys"]) => create_key(request, None),
        ("DELETE", ["keys", id]) => {
            let id = number(id)?;
            request.one(|store| store.revoke_key(id))
        }
        ("GET", ["workspaces"]) => list_workspaces(request),
        ("POST", ["workspaces"]) => create_workspace(request),
        (_, ["workspaces", id, rest @ ..]) => {
            let id = number(id)?;
            manage(
                request,
                request.stores.with(|store| store.workspace(id))?,
                rest,
            )
        }
        _ => Err(request.not_found()),
    }
}

fn manage(
    request: &ConsoleRequest,
    workspace: Workspace,
    path: &[&str],
) -> Result<ConsoleResponse, Error> {
    let id = workspace.id;
    match (request.method, path) {
        ("GET", []) => Ok(response::json(&workspace)),
        ("PATCH", []) => update_workspace(request, id),
        ("POST", ["keys"]) => create_key(request, Some(id)),
        ("POST", ["credits"]) => credit(request, id),
        ("POST", ["refunds"]) => refund(request, id),
        _ => workspace::read(request, id, Audience::Operator, path),
    }
}

fn revenue(request: &ConsoleRequest) -> Result<ConsoleResponse, Error> {
    let query = ReportQuery::from_query(request.query)?;
    let days = query.days()?;
    request.list(|store| store.revenue(days, &query.groupings()))
}

fn list_workspaces(request: &ConsoleRequest) -> Result<ConsoleResponse, Error> {
    let query = WorkspacesQuery::from_query(request.query)?;
    request.list(|store| match query.name {
        Some(name) => Ok(vec![store.workspace_named(&name)?]),
        None => store.workspaces(),
    })
}

fn create_workspace(request: &ConsoleRequest) -> Result<ConsoleResponse, Error> {
    let body = WorkspaceBody::from_body(request.body)?;
    let settings = WorkspaceSettings::default().with(body.change());
    let name = required("name", body.name.flatten())?;
    request.one(|store| store.create_workspace(&name, &settings))
}

fn update_workspace(request: &ConsoleRequest, id: u64) -> Result<ConsoleResponse, Error> {
    let body = WorkspaceBody::from_body(request.body)?;
    if body.name.is_some() {
        return Err(unknown("name"));
    }
    request.one(|store| store.update_workspace(id, body.change()))
}

fn create_key(request: &ConsoleRequest, workspace: Option<u64>) -> Result<ConsoleResponse, Error> {
    let new = KeyBody::from_body(request.body)?.into_key(workspace);
    let (key, secret) = request.stores.with(|store| store.create_key(&new))?;
    let mut shown = json!(key);
    shown["secret"] = secret.into();
    Ok(response::json(&shown))
}

fn credit(request: &ConsoleRequest, workspace: u64) -> Result<ConsoleResponse, Error> {
    let body = CreditBody::from_body(request.body)?;
    let amount = required("amount", body.amount)?.0;
    request.one(|store| store.credit(workspace, amount, body.reference.as_deref()))
}

fn refund(request: &ConsoleRequest, workspace: u64) -> Result<ConsoleResponse, Error> {
    let typed = RefundBody::from_body(request.body)?.request_id;
    let id = typed.and_then(|typed| typed.parse().ok());
    let id = id.ok_or_else(|| mistake("request_id", A_REQUEST_ID))?;
    request.one(|store| store.refund(workspace, id))
}
