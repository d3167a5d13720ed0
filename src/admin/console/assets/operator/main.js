// The operator's page.

import { Api } from "../shared/api.js";
import { models } from "../shared/models.js";
import { start } from "../shared/shell.js";
import { heading } from "../ui/widgets.js";
import { keyList, newKeyButton } from "./keys.js";
import { revenue } from "./revenue.js";
import { routes } from "./routes.js";
import { workspaces } from "./workspaces.js";

const api = new Api("/admin/api");

/** @type {import("../shared/shell.js").View} */
const keys = {
  title: "Admin keys",
  icon: "key",
  async render(visit) {
    const subtitle = "They open this page and the admin API, and cannot call a model.";
    return [heading("Admin keys", subtitle, newKeyButton(visit, api)), await keyList(visit, api)];
  },
};

start({
  api,
  views: { routes, revenue, workspaces, models, keys },
  badge: "Operator",
  signIn: { title: "Sign in as the operator", label: "Admin key", hint: "Make one with: keln key create --admin" },
  async identify() {
    await api.get("/keys");
    return { name: "Operator", note: location.host };
  },
});
