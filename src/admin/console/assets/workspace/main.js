// A workspace's page.

import { alerts } from "../shared/alerts.js";
import { Api } from "../shared/api.js";
import { chargeList } from "../shared/charges.js";
import { balanceSheet } from "../shared/credits.js";
import { manageKeys } from "../shared/key-writes.js";
import { keyList } from "../shared/keys.js";
import { modelsView } from "../shared/models.js";
import { findRequest, noSuchRequest, requestCards, requestStats } from "../shared/request.js";
import { start } from "../shared/shell.js";
import { standingNotice } from "../shared/standing.js";
import { statementSheet } from "../shared/statement.js";
import { html } from "../ui/dom.js";
import { backLink, heading } from "../ui/widgets.js";
import { overview } from "./overview.js";

/** @import { View, Visit } from "../shared/viewer.js" */

const api = new Api("/dashboard/api");

/** @returns {Promise<import("../shared/types.js").Session>} */
const session = () => api.get("/workspace");

/** @type {View} */
const charges = {
  title: "Charges",
  icon: "list",
  async render(visit) {
    if (visit.query.request_id) return oneRequest(visit, visit.query.request_id);
    const { control, content } = await chargeList(visit, api);
    return [heading("Charges", "One for each request. Prompts and answers are never stored.", control), ...content];
  },
};

/**
 * @param {Visit} visit
 * @param {string} id
 */
async function oneRequest(visit, id) {
  const request = await findRequest(api, id);
  return [
    backLink("Charges", visit.link({ request_id: null })),
    heading("Request", html("code", {}, request?.request_id ?? id)),
    ...(request ? [requestStats(request), (await requestCards(api, request)).cards] : [noSuchRequest()]),
  ];
}

/** @type {View} */
const balance = {
  title: "Balance",
  icon: "wallet",
  async render(visit) {
    const { workspace } = await session();
    const sheet = await balanceSheet(visit, api, workspace, "Ask whoever runs this gateway to add credit.");
    return [heading("Balance", "All of this workspace's keys spend from it."), standingNotice(workspace), ...sheet];
  },
};

/** @type {View} */
const statements = {
  title: "Statements",
  icon: "file",
  async render(visit) {
    const { control, content } = await statementSheet(visit, api);
    return [heading("Statements", "Exact amounts for each month, in UTC.", control), ...content];
  },
};

/** @type {View} */
const keys = {
  title: "Keys",
  icon: "key",
  async render(visit) {
    const { workspace, key: own } = await session();
    if (!own.owner) return [heading("Keys", "Sign in with an owner key to change them."), keyList(await api.list("/keys"), own)];
    const { control, list } = await manageKeys(visit, api, { own, workspace });
    return [heading("Keys", "Give each person or program its own.", control), standingNotice(workspace), list];
  },
};

start({
  api,
  views: { overview, charges, balance, statements, keys, alerts, models: modelsView(async () => location.origin) },
  signIn: { title: "Sign in to your workspace", label: "API key", hint: "Any key of the workspace. It is kept until this tab closes." },
  async identify() {
    const { workspace, key } = await session();
    return { name: workspace.name, note: key.name };
  },
});
