// A workspace's members use their page.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { assertMarkupIsText, browse, button, dollars, fetchJson, look, open, setting, settled, shoot, signIn, stat, text } from "./browser.js";

const api = (page, path) => fetchJson(page, `/dashboard/api/${path}`, setting.busy);

await browse(async (page) => {
  await signIn(page, "sk-keln-wrong…");
  await text(page, "unknown, expired or revoked");
  await look(page, "sign-in");
  await signIn(page, `  ${setting.busy} `);

  await overview(page);
  await charges(page);
  await open(page, "Balance");
  await text(page, "+$750.00");
  await look(page, "balance");
  await open(page, "Models");
  const model = await page.getByRole("article").filter({ hasText: "qwen/qwen3-32b" }).innerText();
  assert.match(model, /Tools[^]*Input\s\$0\.30\sCached input\s\$0\.03\sOutput\s\$1\.20[^]*First token\s[\d.]+ m?s/);
  await look(page, "models");
  await outage(page);

  await switchTo(page, setting.marked);
  for (const view of ["Overview", "Charges", "Balance"]) {
    await open(page, view);
    await assertMarkupIsText(page.locator("main"));
  }
  await switchTo(page, setting.empty);
  for (const [view, words] of [["Overview", "No requests in this period"], ["Charges", "No charges yet"], ["Balance", "No top-ups yet"]]) {
    await open(page, view);
    await text(page, words);
    await look(page, `empty-${view.toLowerCase()}`);
  }
});

async function overview(page) {
  await settled(page);
  const days = (await api(page, "usage")).data;
  assert.equal(await stat(page, "Balance"), dollars((await api(page, "workspace")).workspace.balance));
  assert.equal(await stat(page, "Spend"), dollars(days.reduce((sum, day) => sum + Number(day.cost), 0)));
  await look(page, "overview");

  const chart = page.getByRole("img", { name: "Spend by day" });
  await chart.focus();
  await chart.press("ArrowLeft");
  assert.ok((await page.getByRole("status").innerText()).endsWith(dollars(days.at(-2).cost)));
  await chart.blur();
  await chart.hover({ position: { x: 130, y: 200 } });
  await shoot(page, "tooltip");

  await button(page, "Tokens").click();
  await button(page, "By key").click();
  await button(page, "90 days").click();
  await page.reload();
  await page.getByRole("img", { name: "Tokens by day" }).waitFor();
  await text(page.locator(".legend"), "support-bot");
  assert.equal(await button(page, "90 days").getAttribute("aria-pressed"), "true");
  await look(page, "overview-tokens");
}

async function charges(page) {
  const rows = page.locator("tbody tr");
  await open(page, "Charges");
  await button(page, "Older").click();
  await text(page, "Page 2");
  await look(page, "charges");
  await rows.first().getByRole("button").click();
  await text(page.getByRole("dialog"), (await api(page, "charges?limit=26")).data[25].request_id);
  assert.doesNotMatch(await page.locator("body").innerText(), /gpu-|Route/);
  await button(page, "Done").click();

  await page.getByLabel("Outcome").selectOption("Interrupted");
  await settled(page);
  const interrupted = (await api(page, "charges?outcome=interrupted")).data;
  assert.equal(await rows.count(), interrupted.length);
  const [download] = await Promise.all([page.waitForEvent("download"), button(page, "Export CSV").click()]);
  const lines = (await readFile(await download.path(), "utf8")).trim().split("\n");
  assert.deepEqual(lines.map((line) => line.split(",")[0]), ["request_id", ...interrupted.map((charge) => charge.request_id)]);

  await page.getByLabel("To", { exact: true }).fill("2020-01-01");
  await text(page, "No charge matches");
}

async function outage(page) {
  let release;
  const held = new Promise((resolve) => (release = resolve));
  await page.route("**/api/usage*", (route) => held.then(() => route.abort()));
  await page.getByRole("link", { name: "Overview" }).click();
  await page.locator(".skeleton").first().waitFor();
  await shoot(page, "loading");
  release();
  await text(page, "The gateway cannot be reached");
  await shoot(page, "failure");
  await page.unrouteAll({ behavior: "ignoreErrors" });
  await button(page, "Try again").click();
  await text(page, "Daily usage");
}

async function switchTo(page, key) {
  await button(page, "Sign out").click();
  await page.locator("input[name=key]").waitFor();
  assert.doesNotMatch(await page.evaluate(() => JSON.stringify([sessionStorage, localStorage, document.cookie])), /sk-keln/);
  await signIn(page, key);
}
