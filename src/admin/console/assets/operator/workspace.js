// One workspace as the operator manages it.

import { address } from "../shared/address.js";
import { chargeList } from "../shared/charges.js";
import { balanceSheet } from "../shared/credits.js";
import { manageKeys } from "../shared/key-writes.js";
import { standingNotice } from "../shared/standing.js";
import { statementSheet } from "../shared/statement.js";
import { usageSheet } from "../shared/usage.js";
import { div } from "../ui/dom.js";
import * as format from "../ui/format.js";
import { backLink, button, empty, heading, segmented } from "../ui/widgets.js";
import { CREDIT, DEBIT, moveMoney } from "./entries.js";
import { historyList } from "./history.js";
import { showRequest } from "./request.js";
import { editSettings, suspendOrResume } from "./terms.js";

/** @import { Child } from "../ui/dom.js" */
/** @import { Api } from "../shared/api.js" */
/** @import { Visit } from "../shared/viewer.js" */
/** @import { Model, Workspace } from "../shared/types.js" */
/** @typedef {(visit: Visit, api: Api, workspace: Workspace) => Promise<{ control?: Child, content: Child[] }>} Tab */

/** @type {Record<string, Tab>} */
const TABS = {
  async usage(visit, api, workspace) {
    const { control, stats, charts } = await usageSheet(visit, api, workspace);
    const idle = div("card", empty("chart", "No requests in this period", "Usage appears as soon as one of its keys is used."));
    return { control, content: [stats, ...(charts ?? [idle])] };
  },
  charges: chargeList,
  async keys(visit, api, workspace) {
    const { control, list } = await manageKeys(visit, api, { own: null, workspace });
    return { control, content: [list] };
  },
  async balance(visit, api, workspace) {
    return { content: await balanceSheet(visit, api, workspace, "Add credit here, or post it from your billing system.") };
  },
  statement: statementSheet,
  async history(visit, api) {
    return { content: [await historyList(visit, api)] };
  },
};

/**
 * @param {Visit} visit
 * @param {number} id
 */
export async function showWorkspace(visit, id) {
  if (visit.query.request_id) return [backLink("Charges", visit.link({ request_id: null })), ...(await showRequest(visit, visit.query.request_id))];
  const api = visit.api.within(`/workspaces/${id}`);
  const back = backLink("Workspaces", "#workspaces");
  /** @type {[Workspace | null, Model[]]} */
  const [workspace, models] = await Promise.all([api.find(""), visit.api.list("/models")]);
  if (!workspace) return [back, div("card", empty("people", "No such workspace", "Look for it in the list."))];
  const tab = Object.hasOwn(TABS, visit.query.tab) ? visit.query.tab : "usage";
  const { control, content } = await TABS[tab](visit, api, workspace);

  const funds = workspace.metered ? `balance ${format.money(workspace.balance)}` : `unmetered, balance ${format.money(workspace.balance)}`;
  const tabs = Object.fromEntries(Object.keys(TABS).map((it) => [it, format.words(it)]));
  return [
    back,
    heading(
      workspace.name,
      `${format.words(workspace.kind)} workspace · ${funds}`,
      button("Settings", () => editSettings(visit, api, workspace, models)),
      button(workspace.suspended ? "Resume" : "Suspend", () => suspendOrResume(visit, api, workspace)),
      button("Debit", () => moveMoney(visit, api, workspace, DEBIT)),
      button("Add credit", () => moveMoney(visit, api, workspace, CREDIT), { kind: "primary", symbol: "plus" }),
    ),
    standingNotice(workspace),
    div("row toolbar", segmented("Section", tabs, tab, (chosen) => visit.open(address("workspaces", { id, tab: chosen }))), control),
    ...content,
  ];
}
