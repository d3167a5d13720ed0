//! The alerts that a workspace's budgets and balance call for.

use std::collections::HashMap;

use serde_json::json;

use crate::canonical::Money;
use crate::store::{Budget, BudgetUse, FundsVersion, Key, NewAlert, Store, StoreError, Workspace};

const WARNING_PERCENT: i128 = 80;

/// The version at which each workspace was last looked at.
pub type FundsWatch = HashMap<u64, FundsVersion>;

/// It gives those that have been raised before too.
pub fn alerts(store: &mut Store, workspace: u64) -> Result<Vec<NewAlert>, StoreError> {
    // The balance is read second, so that a new top-up is never paired with the balance before it.
    let top_up = store.latest_top_up(workspace)?;
    let workspace = store.workspace(workspace)?;
    let mut alerts = Vec::from_iter(balance_alert(store, &workspace, top_up)?);
    if let Some((budget, used)) = workspace.settings.budget.zip(workspace.budget_use) {
        alerts.extend(budget_alert(&workspace, None, budget, used));
    }
    for key in store.keys_with_budgets(workspace.id)? {
        if let (true, Some(budget), Some(used)) =
            (key.is_valid(), key.limits.budget, key.budget_use)
        {
            alerts.extend(budget_alert(&workspace, Some(&key), budget, used));
        }
    }
    Ok(alerts)
}

/// Each is raised once for a period and an amount.
fn budget_alert(
    workspace: &Workspace,
    key: Option<&Key>,
    budget: Budget,
    used: BudgetUse,
) -> Option<NewAlert> {
    let (amount, period) = (budget.amount, budget.period.as_str());
    let (spent, resets_at) = (used.spent, used.resets_at);
    let (kind, state) = match used.is_used_up {
        _ if spent == Money::ZERO => return None,
        true => ("budget.spent", "has used up"),
        false if i128::from(spent.0) * 100 >= i128::from(amount.0) * WARNING_PERCENT => {
            ("budget.warning", "is close to")
        }
        false => return None,
    };
    let (id, name, key_id) = (workspace.id, &workspace.name, key.map(|key| key.id));
    let spender = match key {
        Some(key) => format!("The key {} of the workspace {name}", key.name),
        None => format!("The workspace {name}"),
    };
    Some(NewAlert {
        kind,
        subject: json!([id, key_id, amount, period, resets_at]).to_string(),
        quiet_for: NewAlert::ONCE,
        workspace: Some(id),
        message: format!(
            "{spender} {state} its budget of {amount} USD a {period}: {spent} USD is spent. \
             The budget resets on {}.",
            resets_at.strftime("%F at %R UTC")
        ),
        data: json!({
            "workspace_id": id,
            "workspace": name,
            "key_id": key_id,
            "key_name": key.map(|key| &key.name),
            "budget": amount,
            "period": period,
            "spent": spent,
            "resets_at": resets_at,
        }),
    })
}

/// Each is raised once for a top-up and a threshold, and only for a workspace that is in use.
fn balance_alert(
    store: &mut Store,
    workspace: &Workspace,
    top_up: u64,
) -> Result<Option<NewAlert>, StoreError> {
    let pace = store.pace(workspace)?;
    let (kind, state, threshold) = match pace.days_left {
        Some(_) if pace.is_spent => ("balance.spent", "has used up its balance", None),
        Some(_) if pace.is_low => (
            "balance.low",
            "has a low balance",
            workspace.settings.low_balance,
        ),
        _ => return Ok(None),
    };
    let (id, name, balance) = (workspace.id, &workspace.name, workspace.balance);
    Ok(Some(NewAlert {
        kind,
        subject: json!([id, top_up, threshold]).to_string(),
        quiet_for: NewAlert::ONCE,
        workspace: Some(id),
        message: format!("The workspace {name} {state}: {balance} USD is left."),
        data: json!({
            "workspace_id": id,
            "workspace": name,
            "balance": balance,
            "daily_spend": pace.daily_spend,
        }),
    }))
}
