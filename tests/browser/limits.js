// What both pages say when money runs out or a route fails.

import assert from "node:assert/strict";
import { browse, button, chat, client, eventually, look, open, setting, signIn, stat, text, visit } from "./browser.js";

const api = client(`${setting.url}/admin/api/`, setting.admin);
const [small] = setting.models;

const { id } = await api("workspaces", { name: "Initech" });
await api(`workspaces/${id}/credits`, { amount: "10" });
const { secret } = await api(`workspaces/${id}/keys`, { name: "main" });
const capped = await api(`workspaces/${id}/keys`, { name: "capped" });
await eventually(async () => (await chat(capped.secret, small, "Hi")).status === 200);
const { charged } = await eventually(() => api(`workspaces/${id}`).then((workspace) => workspace.charged > 0 && workspace));
await api(`keys/${capped.id}`, { spend_cap: charged }, "PATCH");
await eventually(async () => {
  await chat(secret, "broken", "Fail always");
  return (await api("routes")).data.some(({ totals }) => totals.errors >= 2);
});
// Half of what it has spent today is left.
await api(`workspaces/${id}/debits`, { amount: (10 - 1.5 * charged).toFixed(9) });

await browse(async (operator, openPage) => {
  await signIn(operator, setting.admin);
  await text(operator.getByRole("row", { name: "gpu-broken" }), /500/);
  await text(operator, "to look at");
  await open(operator, "Requests");
  await text(operator.getByRole("row", { name: "broken" }), /\(100%\)/);

  const page = await openPage(setting.public);
  await signIn(page, secret);
  await text(page, "Under a day at this pace");
  await open(page, "Keys");
  await text(page.getByRole("row", { name: "capped" }), "Cap spent");
  assert.equal(await page.locator("main button").count(), 0, "only an owner key changes keys");

  await eventually(async () => (await api(`workspaces/${id}/alerts`)).data.length);
  await open(page, "Alerts");
  await text(page, /Low balance|Balance spent/);
  await open(operator, "Alerts");
  await text(operator, "Initech");
  await look(operator, "alerts");

  await api(`workspaces/${id}`, { metered: false }, "PATCH");
  await open(page, "Balance");
  assert.match(await stat(page, "Balance"), /^\$0\.0000\d+$/);

  // The old team's charges are for models that are no longer served.
  await visit(operator, `workspaces?id=${(await api("workspaces?name=Old Team")).data[0].id}`);
  await button(operator, "Charges").click();
  await operator.getByLabel("Model").selectOption("qwen/qwen3-32b");
});
