// Making a workspace, and changing what the operator allows it.

import { bodyOf, fieldsOf, labelOf, showSetting } from "../shared/settings.js";
import { openWrite } from "../shared/write.js";
import { div, html } from "../ui/dom.js";
import { exactMoney } from "../ui/format.js";
import { facts, notice } from "../ui/widgets.js";

/** @import { Api } from "../shared/api.js" */
/** @import { Model, Workspace } from "../shared/types.js" */
/** @import { Visit } from "../shared/viewer.js" */

/** A change to one of these is confirmed first. */
const OF_MONEY = ["metered", "budget", "budget_period", "discount"];

/** @param {Visit} visit */
export function createWorkspace(visit) {
  const field = fieldsOf({});
  openWrite(visit, {
    title: "New workspace",
    action: "Create workspace",
    fields: [field("name"), div("pair", field("kind"), field("metered")), div("pair", field("budget"), field("budget_period"))],
    async send(typed, changed) {
      /** @type {Workspace} */
      const { id, name } = await visit.api.send("POST", "/workspaces", bodyOf(typed, changed));
      return { said: `Created ${name}.`, next: () => visit.change({ id, tab: "keys", search: null }) };
    },
  });
}

/**
 * @param {Visit} visit
 * @param {Api} api The workspace's part of the API.
 * @param {Workspace} workspace
 * @param {Model[]} models
 */
export function editSettings(visit, api, workspace, models) {
  const field = fieldsOf(workspace, models.map((model) => model.id));
  openWrite(visit, {
    title: "Settings",
    target: workspace.name,
    action: "Save",
    onlyChanges: true,
    fields: [
      field("name"),
      div("pair", field("kind"), field("metered")),
      div("pair", field("budget"), field("budget_period")),
      div("pair", field("discount"), field("low_balance", "Empty for 3 days' spending.")),
      div("pair", field("requests_per_minute"), field("tokens_per_minute"), field("concurrent_requests")),
      field("models"),
      field("zero_retention", "Its requests go only to routes that keep no data."),
    ],
    async review(typed, changed) {
      const body = bodyOf(typed, changed);
      return OF_MONEY.some((name) => name in body) && { action: "Confirm", body: consequences(await api.get(""), body) };
    },
    async send(typed, changed) {
      /** @type {Workspace} */
      const { name } = await api.send("PATCH", "", bodyOf(typed, changed));
      return { said: `Saved the settings of ${name}.` };
    },
  });
}

/**
 * @param {Workspace & Record<string, unknown>} present
 * @param {Partial<Workspace>} changes
 */
function consequences(present, changes) {
  const lines = facts(Object.entries(changes).map(([name, value]) => [labelOf(name), `${showSetting(name, present[name])} → ${showSetting(name, value)}`]));
  const { balance, budget_spent, budget_period } = present;
  const stops = changes.metered && Number(balance) <= 0;
  const isSpent = changes.budget && !changes.budget_period && budget_spent !== null && Number(changes.budget) <= Number(budget_spent);
  return [
    lines,
    stops && notice("warn", `Its balance is ${exactMoney(balance)}, so its requests are refused until you add credit.`),
    isSpent && notice("warn", `It has spent ${exactMoney(budget_spent)} already, so its requests are refused for the rest of the ${budget_period}.`),
  ];
}

/**
 * @param {Visit} visit
 * @param {Api} api The workspace's part of the API.
 * @param {Workspace} workspace
 */
export function suspendOrResume(visit, api, { name, suspended }) {
  const [verb, done, effect] = suspended
    ? ["Resume", "Resumed", "Its keys can call models again."]
    : ["Suspend", "Suspended", "Its keys cannot call models until you resume it. It keeps its balance, and can still read its usage."];
  openWrite(visit, {
    title: `${verb} this workspace?`,
    target: name,
    action: `${verb} workspace`,
    danger: !suspended,
    fields: [html("p", {}, effect)],
    async send() {
      await api.send("PATCH", "", { suspended: !suspended });
      return { said: `${done} ${name}.` };
    },
  });
}
