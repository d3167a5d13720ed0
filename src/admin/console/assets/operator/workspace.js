// One workspace as the operator manages it.

import { chargeList } from "../shared/charges.js";
import { creditList, creditStats } from "../shared/credits.js";
import { period } from "../shared/period.js";
import { loadUsage, usageCharts, usageStats } from "../shared/usage.js";
import { div, html } from "../ui/dom.js";
import * as format from "../ui/format.js";
import { ask, input, select } from "../ui/forms.js";
import { button, empty, heading, segmented } from "../ui/widgets.js";
import { keyList, newKeyButton } from "./keys.js";

/** @import { Child } from "../ui/dom.js" */
/** @import { Api } from "../shared/api.js" */
/** @import { Visit } from "../shared/shell.js" */
/** @import { Charge, Workspace } from "../shared/types.js" */
/** @typedef {(visit: Visit, api: Api, workspace: Workspace) => Promise<{ control?: Child, content: Child[] }>} Tab */

const LIMITS = /** @type {const} */ (["requests_per_minute", "tokens_per_minute", "concurrent_requests"]);

/** @type {Record<string, Tab>} */
const TABS = {
  async usage(visit, api, workspace) {
    const { days, span, control } = period(visit);
    const report = await loadUsage(api, span);
    const idle = div("card", empty("chart", "No requests in this period", "Usage appears as soon as one of its keys is used."));
    return { control, content: [usageStats(workspace, days, report), ...(report.model.length > 0 ? usageCharts(visit, days, report) : [idle])] };
  },
  async charges(visit, api) {
    const { exporter, list } = await chargeList(visit, api, (charge) => refund(visit, api, charge));
    return { control: exporter, content: [list] };
  },
  async keys(visit, api) {
    return { control: newKeyButton(visit, api), content: [await keyList(visit, api)] };
  },
  async balance(_, api, workspace) {
    return { content: [creditStats(workspace), await creditList(api, "Add credit here, or post it from your billing system.")] };
  },
};

/**
 * @param {Visit} visit
 * @param {number} id
 */
export async function showWorkspace(visit, id) {
  const api = visit.api.within(`/workspaces/${id}`);
  /** @type {Workspace} */
  const workspace = await api.get("");
  const tab = Object.hasOwn(TABS, visit.query.tab) ? visit.query.tab : "usage";
  const { control, content } = await TABS[tab](visit, api, workspace);

  /** @param {Record<string, string>} typed */
  const save = (typed) => api.send("PATCH", "", settings(typed)).then(visit.reload);
  const funds = workspace.metered ? `${format.money(workspace.balance)} left` : "unmetered";
  const tabs = Object.fromEntries(Object.keys(TABS).map((it) => [it, format.words(it)]));
  return [
    heading(
      workspace.name,
      `${format.words(workspace.kind)} workspace · ${funds}`,
      button("Settings", () => ask({ title: "Settings", action: "Save" }, settingsFields(workspace), save)),
      button("Add credit", () => addCredit(visit, api), { kind: "primary", symbol: "plus" }),
    ),
    div("row toolbar", segmented("Section", tabs, tab, (chosen) => visit.change({ tab: chosen })), control),
    ...content,
  ];
}

/** @param {Workspace} [current] */
export function settingsFields(current) {
  const billing = current?.metered === false ? "unmetered" : "prepaid";
  return [
    select("Kind", "kind", [["personal", "Personal"], ["team", "Team"]], current?.kind),
    select("Billing", "billing", [["prepaid", "Prepaid: stops at zero"], ["unmetered", "Unmetered: never stops"]], billing),
    ...LIMITS.map((name) => input(format.words(name), { name, type: "number", min: 1, placeholder: "No limit", value: current?.[name] ?? "" })),
  ];
}

/** @param {Record<string, string>} typed What was entered in `settingsFields`. */
export function settings(typed) {
  const limits = LIMITS.map((name) => [name, typed[name] ? Number(typed[name]) : null]);
  return { kind: typed.kind, metered: typed.billing === "prepaid", ...Object.fromEntries(limits) };
}

/**
 * @param {Visit} visit
 * @param {Api} api
 */
function addCredit(visit, api) {
  const fields = [
    input("Amount (USD)", { name: "amount", inputmode: "decimal", required: true, placeholder: "50.00" }),
    input("Reference", { name: "reference", placeholder: "Optional, such as an invoice number" }, "The workspace sees it. A reference is credited only once."),
  ];
  ask({ title: "Add credit", action: "Add credit" }, fields, async ({ amount, reference }) => {
    /** @type {{ repeated: boolean }} */
    const { repeated } = await api.send("POST", "/credits", { amount, reference: reference || null });
    if (repeated) throw new Error("This reference has been credited already, so nothing was added.");
    await visit.reload();
  });
}

/**
 * @param {Visit} visit
 * @param {Api} api
 * @param {Charge} charge
 */
function refund(visit, api, { request_id, cost }) {
  const effect = html("p", {}, html("strong", {}, format.exactMoney(cost)), " goes back to the balance. The charge stays in the ledger.");
  ask({ title: "Refund this charge?", action: "Refund" }, [effect], async () => {
    /** @type {{ repeated: boolean }} */
    const { repeated } = await api.send("POST", "/refunds", { request_id });
    if (repeated) throw new Error("This charge has been refunded already.");
    visit.change({ tab: "balance" });
  });
}
