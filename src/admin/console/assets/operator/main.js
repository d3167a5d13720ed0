// The operator's page.

import { alerts } from "../shared/alerts.js";
import { Api } from "../shared/api.js";
import { manageKeys } from "../shared/key-writes.js";
import { modelsView } from "../shared/models.js";
import { start } from "../shared/shell.js";
import { heading } from "../ui/widgets.js";
import { archive } from "./archive.js";
import { history } from "./history.js";
import { requests } from "./requests.js";
import { revenue } from "./revenue.js";
import { routes } from "./routes.js";
import { statements } from "./statements.js";
import { workspaces } from "./workspaces.js";

const api = new Api("/admin/api");

/** @returns {Promise<{ key: import("../shared/types.js").Key }>} */
const session = () => api.get("/session");

/** @type {import("../shared/viewer.js").View} */
const keys = {
  title: "Admin keys",
  icon: "key",
  async render(visit) {
    const { control, list } = await manageKeys(visit, api, { own: (await session()).key, workspace: null });
    return [heading("Admin keys", "They open this page and the admin API, and cannot call a model.", control), list];
  },
};

/** A listener on every interface is reached by the name that this page was. */
async function publicOrigin() {
  /** @type {{ listen: string, tls: boolean }} */
  const { listen, tls } = await api.get("/gateway");
  return new URL(`${tls ? "https" : "http"}://${listen.replace(/^(0\.0\.0\.0|\[::\])/, location.hostname)}`).origin;
}

start({
  api,
  views: { routes, requests, alerts, workspaces, revenue, statements, history, archive, models: modelsView(publicOrigin), keys },
  badge: "Operator",
  signIn: { title: "Sign in as the operator", label: "Admin key", hint: "Make one with: keln key create --admin" },
  async identify() {
    return { name: (await session()).key.name, note: location.host };
  },
});
