// The operator watches routes and revenue, and manages a workspace.

import assert from "node:assert/strict";
import { assertMarkupIsText, browse, button, dollars, fetchJson, look, open, setting, settled, shoot, signIn, stat, text } from "./browser.js";

const api = (page, path) => fetchJson(page, `/admin/api/${path}`, setting.admin);

await browse(async (page) => {
  await signIn(page, setting.busy);
  await text(page, "This needs an admin key");
  await signIn(page, setting.admin);

  await routes(page);
  await revenue(page);
  await newWorkspace(page);
  await refund(page);

  await open(page, "Admin keys");
  await button(page, "Revoke").click();
  await button(page, "Revoke key").click();
  await text(page, "was revoked");
});

async function routes(page) {
  const row = (name) => page.getByRole("row", { name });
  await text(row("gpu-d"), /Suspected|Ejected/);
  await text(row("gpu-e"), /p99 \d/);
  await look(page, "routes");

  // The view asks again by itself, and so picks this up.
  await page.route("**/api/routes", async (route) => {
    const json = await (await route.fetch()).json();
    Object.assign(json.data[0].verification, { verdict: "fail", reason: setting.markup });
    await route.fulfill({ json });
  });
  await button(row("gpu-a"), "Fail").click();
  await assertMarkupIsText(page.getByRole("dialog"));
  await button(page, "Done").click();
  await page.unrouteAll({ behavior: "ignoreErrors" });
}

async function revenue(page) {
  await open(page, "Revenue");
  const days = (await api(page, "revenue")).data;
  const sum = (field) => days.reduce((total, day) => total + Number(day[field]), 0);
  assert.equal(await stat(page, "Revenue"), dollars(sum("revenue")));
  assert.equal(await stat(page, "Margin"), dollars(sum("revenue") - sum("cost")));
  await look(page, "revenue");
}

async function newWorkspace(page) {
  const dialog = page.getByRole("dialog");
  await open(page, "Workspaces");
  await assertMarkupIsText(page.locator("main"));
  await look(page, "workspaces");
  await button(page, "New workspace").click();
  await dialog.getByLabel("Name").fill("acme robotics");
  await button(dialog, "Create workspace").click();
  await text(dialog, "There is already a workspace");
  await look(page, "new-workspace");
  await dialog.getByLabel("Name").fill("Initech");
  await button(dialog, "Create workspace").click();
  await text(page, "No keys yet");

  await button(page, "Add credit").click();
  await dialog.getByLabel("Amount").fill("$25");
  await button(dialog, "Add credit").click();
  await text(page, "$25.00 left");
  await button(page, "Settings").click();
  await dialog.getByLabel("Requests per minute").fill("60");
  await button(dialog, "Save").click();
  await dialog.waitFor({ state: "detached" });
  const [made] = (await api(page, "workspaces?name=Initech")).data;
  assert.deepEqual([made.balance, made.requests_per_minute, made.metered], ["25", 60, true]);

  await button(page, "New key").click();
  await dialog.getByLabel("Name").fill(setting.markup);
  await dialog.getByLabel("Spend cap").fill("5");
  await dialog.getByLabel("Models").fill("qwen/qwen3-32b, meta/llama-3.3-70b");
  await button(dialog, "Create key").click();
  assert.match(await page.locator(".secret").innerText(), /^sk-keln-\w{32,}$/);
  await shoot(page, "secret");
  await button(page, "Done").click();
  await text(page, "of $5.00");
  await look(page, "keys");
  await button(page, "Revoke").click();
  await assertMarkupIsText(dialog);
  await button(dialog, "Revoke key").click();
  await text(page, "Revoked");
  assert.ok((await api(page, `workspaces/${made.id}/keys`)).data[0].revoked_at);
}

async function refund(page) {
  await open(page, "Workspaces");
  await page.getByLabel("Search by name").fill("GLOBEX");
  assert.equal(await page.locator("tbody tr").count(), 1);
  await page.getByRole("link", { name: "Globex Research" }).click();
  await text(page, "Daily usage");
  await look(page, "workspace");

  await button(page, "Charges").click();
  await page.getByTitle("Show details").first().click();
  await text(page.getByRole("dialog"), /gpu-|hosted/);
  await look(page, "charge");
  await button(page, "Refund…").click();
  await button(page, "Refund").click();
  await text(page, "Top-ups and refunds");
  await settled(page);
  const id = /[?&]id=(\d+)/.exec(page.url())?.[1];
  const [charge] = (await api(page, `workspaces/${id}/charges`)).data;
  await text(page.getByRole("row", { name: "Refund" }), charge.request_id);
}
