//! `/admin/api`: routes, revenue, and the management of workspaces, keys and credit.

use serde_json::json;

use super::bodies::{CreditBody, RefundBody, WorkspaceBody};
use super::input::{Input, mistake, required};
use super::queries::{ReportQuery, WorkspacesQuery};
use super::request::{Audience, ConsoleRequest};
use super::response::{self, ConsoleResponse};
use super::values::A_REQUEST_ID;
use super::workspace;
use super::writes::Writes;
use super::{folds, keys, reports};
use crate::billing::ModelAccess;
use crate::canonical::Error;
use crate::store::KeyManager::Operator;
use crate::store::{LoggedChange, Workspace};

pub fn answer(
    request: &ConsoleRequest,
    writes: &Writes,
    path: &[&str],
) -> Result<ConsoleResponse, Error> {
    let number = |id: &str| id.parse::<u64>().map_err(|_| request.not_found());
    match (request.method, path) {
        ("GET", ["models"]) => Ok(workspace::models(request, &ModelAccess::default())),
        ("GET", ["session"]) => Ok(response::json(&json!({"key": writes.credentials.key}))),
        ("GET", ["history"]) => history(request, None),
        ("GET", ["routes"]) => {
            let list = [br#"{"data":"#, &request.live.routes()[..], b"}"].concat();
            Ok(response::whole(response::JSON, list))
        }
        ("GET", ["revenue"]) => revenue(request),
        ("GET", ["foldable"]) => folds::count(request),
        ("GET", ["foldable.csv"]) => folds::export(request),
        ("GET", ["folds"]) => request.list(|store| store.folds()),
        ("POST", ["folds"]) => folds::create(request, writes),
        ("GET", ["keys"]) => {
            let mut keys = request.stores.with(|store| store.keys(None))?;
            keys.retain(|key| key.workspace_id.is_none());
            Ok(response::list(&keys))
        }
        ("POST", ["keys"]) => keys::create(request, writes, Operator, None),
        (_, ["keys", id, rest @ ..]) => keys::manage(request, writes, Operator, id, rest),
        ("GET", ["workspaces"]) => list_workspaces(request),
        ("POST", ["workspaces"]) => create_workspace(request, writes),
        (_, ["workspaces", id, rest @ ..]) => {
            let id = number(id)?;
            manage(
                request,
                writes,
                request.stores.with(|store| store.workspace(id))?,
                rest,
            )
        }
        _ => reports::of_all(request, path),
    }
}

fn manage(
    request: &ConsoleRequest,
    writes: &Writes,
    workspace: Workspace,
    path: &[&str],
) -> Result<ConsoleResponse, Error> {
    let id = workspace.id;
    match (request.method, path) {
        ("GET", []) => Ok(response::json(&workspace)),
        ("PATCH", []) => {
            let change =
                WorkspaceBody::from_body(request.body)?.into_change(&request.live.catalog());
            writes.run(|edit| edit.update_workspace(id, &change))
        }
        ("GET", ["models"]) => Ok(workspace::models(
            request,
            &ModelAccess::new(&workspace.settings, None),
        )),
        ("GET", ["history"]) => history(request, Some(id)),
        ("POST", ["keys"]) => keys::create(request, writes, Operator, Some(id)),
        ("POST", [entries @ ("credits" | "debits")]) => {
            let body = CreditBody::from_body(request.body)?;
            let (amount, reference) = (
                required("amount", body.amount)?.0,
                body.reference.as_deref(),
            );
            writes.run(|edit| match *entries {
                "debits" => edit.debit(id, amount, reference),
                _ => edit.credit(id, amount, reference),
            })
        }
        ("POST", ["refunds"]) => refund(request, writes, id),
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

fn history(request: &ConsoleRequest, of: Option<u64>) -> Result<ConsoleResponse, Error> {
    workspace::newest_first(
        request,
        |change: &LoggedChange| change.id,
        |store, before, limit| store.change_log(of, before, limit),
    )
}

fn create_workspace(request: &ConsoleRequest, writes: &Writes) -> Result<ConsoleResponse, Error> {
    let change = WorkspaceBody::from_body(request.body)?.into_change(&request.live.catalog());
    let name = required("name", change.name.as_ref())?;
    writes.run(|edit| edit.create_workspace(name, &change))
}

fn refund(
    request: &ConsoleRequest,
    writes: &Writes,
    workspace: u64,
) -> Result<ConsoleResponse, Error> {
    let typed = RefundBody::from_body(request.body)?.request_id;
    let id = typed.and_then(|typed| typed.parse().ok());
    let id = id.ok_or_else(|| mistake("request_id", A_REQUEST_ID))?;
    writes.run(|edit| edit.refund(workspace, id))
}
