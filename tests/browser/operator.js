// The operator watches routes and revenue, and reads the statements.

import assert from "node:assert/strict";
import { assertMarkupIsText, browse, button, client, dollars, download, look, noDialog, open, setting, settled, signIn, stat, text } from "./browser.js";

const api = client(`${setting.url}/admin/api/`, setting.admin);

await browse(async (page) => {
  await signIn(page, setting.busy);
  await text(page, "This needs an admin key. Make one with keln key create --admin.");
  await signIn(page, setting.admin);

  await routes(page);
  await workspaces(page);
  await revenue(page);

  await open(page, "Requests");
  await text(page.getByRole("row", { name: "qwen/qwen3-32b" }), /^0 \(0%\)$/);
  await look(page, "last-hour");
  await open(page, "Statements");
  await assertMarkupIsText(page.locator("main"));
  assert.match(await download(page, "Export CSV"), /Globex Research/);
  await look(page, "statements");
  await open(page, "History");
  await assertMarkupIsText(page.locator("main"));
  await look(page, "history");
});

async function routes(page) {
  const row = (name) => page.getByRole("row", { name });
  await text(row("gpu-d"), /Suspected|Ejected/);
  await text(row("gpu-e"), /p99 \d/);
  await look(page, "routes");

  // The view asks again by itself, and so picks this up.
  await page.route("**/api/routes", async (route) => {
    const json = await api("routes");
    Object.assign(json.data[0].verification, { verdict: "fail", reason: setting.markup });
    await route.fulfill({ json });
  });
  await button(row("gpu-a"), "Fail").click();
  await assertMarkupIsText(page.getByRole("dialog"));
  await button(page, "Done").click();
  await page.unrouteAll({ behavior: "wait" });
}

async function workspaces(page) {
  await open(page, "Workspaces");
  await assertMarkupIsText(page.locator("main"));
  await look(page, "workspaces");
  await page.getByLabel("Search by name").fill("GLOBEX");
  await page.reload();
  await settled(page);
  assert.equal(await page.locator("tbody tr").count(), 1);
  await page.getByRole("link", { name: "Globex Research" }).click();
  await text(page, "Daily usage");
  await look(page, "workspace");

  await button(page, "Add credit").click();
  await text(page.getByRole("dialog"), "Globex Research");
  await page.goBack();
  await noDialog(page);
  await page.goForward();

  await button(page, "Charges").click();
  await page.locator("tbody a").first().click();
  await text(page.locator(".timeline"), /gpu-|hosted/);
  await button(page, "Refund").click();
  await page.getByRole("dialog").getByRole("button", { name: "Refund $" }).click();
  await text(page, "was refunded to Globex Research");
  await settled(page);
  assert.equal(await button(page, "Refund").count(), 0);
  await page.goBack();
  await text(page.locator("tbody tr").first(), "Refunded");
}

async function revenue(page) {
  const [reply] = await Promise.all([page.waitForResponse("**/api/revenue?*by=day"), open(page, "Revenue")]);
  const days = (await api(`revenue${new URL(reply.url()).search}`)).data;
  const sum = (field) => days.reduce((total, day) => total + Number(day[field]), 0);
  assert.ok(sum("refunds") > 0);
  assert.equal(await stat(page, "Revenue"), dollars(sum("revenue") - sum("refunds")));
  assert.equal(await stat(page, "Margin"), dollars(sum("revenue") - sum("refunds") - sum("cost")));
  await text(page, /after \$0\.\d+ of refunds/);
  await look(page, "revenue");
}
