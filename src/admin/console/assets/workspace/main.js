// A workspace's page.

import { Api } from "../shared/api.js";
import { chargeList } from "../shared/charges.js";
import { creditList, creditStats } from "../shared/credits.js";
import { models } from "../shared/models.js";
import { start } from "../shared/shell.js";
import { heading } from "../ui/widgets.js";
import { overview } from "./overview.js";

/** @import { View } from "../shared/shell.js" */

const api = new Api("/dashboard/api");

/** @returns {Promise<import("../shared/types.js").Session>} */
const session = () => api.get("/workspace");

/** @type {View} */
const charges = {
  title: "Charges",
  icon: "list",
  async render(visit) {
    const { exporter, list } = await chargeList(visit, api);
    return [heading("Charges", "One for each request. Prompts and answers are never stored.", exporter), list];
  },
};

/** @type {View} */
const balance = {
  title: "Balance",
  icon: "wallet",
  async render() {
    const [{ workspace }, list] = await Promise.all([session(), creditList(api, "Ask whoever runs this gateway to add credit.")]);
    return [heading("Balance", "All of this workspace's keys spend from it."), creditStats(workspace), list];
  },
};

start({
  api,
  views: { overview, charges, balance, models },
  signIn: { title: "Sign in to your workspace", label: "API key", hint: "Any key of the workspace. It is kept until this tab closes." },
  async identify() {
    const { workspace, key } = await session();
    return { name: workspace.name, note: key.name };
  },
});
