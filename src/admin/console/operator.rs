//! `/admin/api`: routes, revenue, and the management of workspaces, keys and credit.

use serde_json::json;

use super::Call;
use super::input::{Body, Query, mistake, required};
use super::reply::{self, Reply};
use super::workspace::{self, Reader};
use crate::canonical::Error;
use crate::store::{NewKey, RevenueBy, SettingsChange, Workspace, WorkspaceSettings};

const A_STRING: &str = "a string";

pub fn answer(call: &Call, path: &[&str]) -> Result<Reply, Error> {
    let number = |id: &str| id.parse::<u64>().map_err(|_| call.unknown());
    match (call.method, path) {
        ("GET", ["models"]) => Ok(reply::whole(reply::JSON, call.live.models())),
        ("GET", ["routes"]) => {
            let list = [br#"{"data":"#, &call.live.routes()[..], b"}"].concat();
            Ok(reply::whole(reply::JSON, list))
        }
        ("GET", ["revenue"]) => revenue(call),
        ("GET", ["keys"]) => {
            let mut keys = call.stores.with(|store| store.keys(None))?;
            keys.retain(|key| key.workspace_id.is_none());
            Ok(reply::list(&keys))
        }
        ("POST", ["keys"]) => create_key(call, None),
        ("DELETE", ["keys", id]) => {
            let id = number(id)?;
            call.one(|store| store.revoke_key(id))
        }
        ("GET", ["workspaces"]) => list_workspaces(call),
        ("POST", ["workspaces"]) => create_workspace(call),
        (_, ["workspaces", id, rest @ ..]) => {
            let id = number(id)?;
            manage(call, call.stores.with(|store| store.workspace(id))?, rest)
        }
        _ => Err(call.unknown()),
    }
}

fn manage(call: &Call, workspace: Workspace, path: &[&str]) -> Result<Reply, Error> {
    let id = workspace.id;
    match (call.method, path) {
        ("GET", []) => Ok(reply::json(&workspace)),
        ("PATCH", []) => {
            let change = Body::read(call.body, settings_change)?;
            call.one(|store| store.update_workspace(id, change))
        }
        ("POST", ["keys"]) => create_key(call, Some(id)),
        ("POST", ["credits"]) => credit(call, id),
        ("POST", ["refunds"]) => refund(call, id),
        _ => workspace::read(call, id, Reader::Operator, path),
    }
}

fn revenue(call: &Call) -> Result<Reply, Error> {
    let choices = [
        ("day", RevenueBy::Day),
        ("model", RevenueBy::Model),
        ("route", RevenueBy::Route),
    ];
    let (days, by) = Query::read(call.query, |query| Ok((query.days()?, query.by(choices)?)))?;
    call.list(|store| store.revenue(days, &by))
}

fn list_workspaces(call: &Call) -> Result<Reply, Error> {
    let name = Query::read(call.query, |query| query.parsed::<String>("name", A_STRING))?;
    call.list(|store| match name {
        Some(name) => Ok(vec![store.workspace_named(&name)?]),
        None => store.workspaces(),
    })
}

fn create_workspace(call: &Call) -> Result<Reply, Error> {
    let (name, settings): (Option<String>, _) = Body::read(call.body, |body| {
        Ok((
            body.optional("name", A_STRING)?,
            WorkspaceSettings::default().with(settings_change(body)?),
        ))
    })?;
    let name = required("name", name)?;
    call.one(|store| store.create_workspace(&name, &settings))
}

fn settings_change(body: &mut Body) -> Result<SettingsChange, Error> {
    const A_LIMIT: &str = "a whole number, or null for no limit";
    Ok(SettingsChange {
        kind: body.given("kind", "personal or team")?,
        metered: body.given("metered", "true or false")?,
        requests_per_minute: body.given("requests_per_minute", A_LIMIT)?,
        tokens_per_minute: body.given("tokens_per_minute", A_LIMIT)?,
        concurrent_requests: body.given("concurrent_requests", A_LIMIT)?,
    })
}

fn create_key(call: &Call, workspace: Option<u64>) -> Result<Reply, Error> {
    let new = Body::read(call.body, |body| {
        Ok(NewKey {
            workspace,
            name: body.optional("name", A_STRING)?,
            models: body.optional("models", "a list of model ids")?,
            spend_cap: body.money("spend_cap")?,
            expires_at: body.deadline("expires_at")?,
        })
    })?;
    let (key, secret) = call.stores.with(|store| store.create_key(&new))?;
    let mut shown = json!(key);
    shown["secret"] = secret.into();
    Ok(reply::json(&shown))
}

fn credit(call: &Call, workspace: u64) -> Result<Reply, Error> {
    let (amount, reference): (_, Option<String>) = Body::read(call.body, |body| {
        Ok((body.money("amount")?, body.optional("reference", A_STRING)?))
    })?;
    let amount = required("amount", amount)?;
    call.one(|store| store.credit(workspace, amount, reference.as_deref()))
}

fn refund(call: &Call, workspace: u64) -> Result<Reply, Error> {
    const AN_ID: &str = "the x-request-id of a reply";
    let typed = Body::read(call.body, |body| {
        body.optional::<String>("request_id", AN_ID)
    })?;
    let request = typed.and_then(|typed| typed.parse().ok());
    let request = request.ok_or_else(|| mistake("request_id", AN_ID))?;
    call.one(|store| store.refund(workspace, request))
}
