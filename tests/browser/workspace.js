// A workspace's members use their page.

import assert from "node:assert/strict";
import { assertMarkupIsText, browse, button, client, dollars, download, focused, look, open, press, setting, settled, shoot, signIn, stat, text, visit } from "./browser.js";

const api = client(`${setting.url}/dashboard/api/`, setting.busy);

await browse(async (page, openPage) => {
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
  await statements(page);
  await onAPhone(await openPage(setting.url, { viewport: { width: 390, height: 800 }, hasTouch: true, isMobile: true }));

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
  const days = await shownDays(page);
  assert.equal(await stat(page, "Balance"), dollars((await api("workspace")).workspace.balance));
  assert.equal(await stat(page, "Spend"), dollars(days.reduce((sum, day) => sum + Number(day.cost), 0)));
  await look(page, "overview");

  const chart = page.getByRole("img", { name: "Spend by day" });
  await chart.focus();
  await chart.press("ArrowLeft");
  const [, day, total] = (await page.locator(".tooltip").innerText()).match(/^(.*)\n[^]*\$(.*)$/);
  const { cost } = days.find((row) => Date.parse(row.day) === Date.parse(`${day} UTC`));
  assert.ok(Math.abs(total - cost) <= 0.005, `${total} is not ${cost}`);
  await chart.blur();
  await chart.hover({ position: { x: 130, y: 200 } });
  await shoot(page, "tooltip");

  await button(page, "Tokens").click();
  await button(page, "By key").click();
  await press(page, "90 days");
  assert.equal(await focused(page), "90 days");
  await page.reload();
  await page.getByRole("img", { name: "Tokens by day" }).waitFor();
  await text(page.locator(".legend"), "support-bot");
  assert.equal(await button(page, "90 days").getAttribute("aria-pressed"), "true");
  await look(page, "overview-tokens");
}

/** The days that the page asks for, which stay the same if midnight passes. */
async function shownDays(page) {
  const [reply] = await Promise.all([page.waitForResponse("**/api/usage?*model*"), open(page, "Overview")]);
  return (await api(`usage?since=${new URL(reply.url()).searchParams.get("since")}`)).data;
}

async function charges(page) {
  const rows = page.locator("tbody tr");
  await open(page, "Charges");
  await press(page, "Older");
  await press(page, "Older");
  assert.deepEqual([await focused(page), await page.evaluate(() => scrollY)], ["Older", 0]);
  await page.reload();
  await text(page, "Page 3");
  await page.goBack();
  await text(page, "Page 2");
  await look(page, "charges");

  const charge = (await api("charges?limit=26")).data[25];
  await rows.first().getByRole("cell").last().click();
  await text(page, charge.request_id);
  await text(page, `${charge.prompt_tokens.toLocaleString("en-US")} tokens`);
  assert.doesNotMatch(await page.locator("body").innerText(), /gpu-|route/i);
  await page.goBack();
  await text(page, "Page 2");

  await page.getByLabel("Outcome").selectOption("Interrupted");
  await settled(page);
  const interrupted = (await api("charges?outcome=interrupted&limit=1000")).data;
  assert.equal(await rows.count(), Math.min(interrupted.length, 25));
  const lines = (await download(page, "Export CSV")).trim().split("\n");
  assert.deepEqual(lines.map((line) => line.split(",")[0]), ["request_id", ...interrupted.map((charge) => charge.request_id)]);
  assert.match(await focused(page), /^Export/);

  await page.getByLabel("To", { exact: true }).fill("2020-01-01");
  await text(page, "No charge matches");
  await page.goBack();
  await rows.first().waitFor();
  assert.equal(await page.getByLabel("To", { exact: true }).inputValue(), "");

  await page.getByLabel("Request").fill(charge.request_id.slice(0, 12));
  await page.keyboard.press("Enter");
  await text(page, "No such request");

  // A filter in the address is either shown or ignored.
  await visit(page, "charges?key_id=999&outcome=nonsense&since=2026-02-31");
  assert.equal(await page.getByLabel("Key").inputValue(), "999");
  await text(page, "No charge matches");
  await visit(page, "charges?outcome=nonsense&until=2020-01-01T00:00:00Z");
  assert.equal(await rows.count(), 25);
}

async function statements(page) {
  await open(page, "Statements");
  await press(page, "Earlier");
  const month = new URLSearchParams(page.url().split("?")[1]).get("month");
  const statement = await api(`statement?month=${month}`);
  const closing = await page.locator("dt:text('Closing balance') + dd").innerText();
  assert.equal(Number(closing.replace(/[$,]/g, "")), Number(statement.closing_balance));
  assert.equal(await page.locator("tbody tr").count(), statement.models.length);
  assert.ok((await download(page, "Export CSV")).includes(statement.closing_balance));
  await look(page, "statement");
}

/** Its clock is two days behind. */
async function onAPhone(page) {
  await page.clock.setFixedTime(Date.now() - 2 * 86_400_000);
  await signIn(page, setting.busy);
  await settled(page);
  await press(page, "7 days");
  const chart = page.getByRole("img", { name: "Spend by day" });
  await chart.locator(".bar").first().waitFor();
  const { width } = await chart.boundingBox();
  const days = [];
  for (const share of [0.25, 0.6, 0.98]) {
    await chart.tap({ position: { x: width * share, y: 230 } });
    assert.ok(await page.locator(".tooltip").isVisible());
    days.push(Date.parse(`${await page.locator(".tooltip > strong").innerText()} UTC`));
  }
  assert.ok(days[0] < days[1] && days[1] < days[2]);
  assert.ok(days[2] >= Date.parse((await api("usage")).data.at(-1).day), "the chart ends with today");
  const heights = await page.locator("nav a, main button").evaluateAll((all) => all.map((control) => control.offsetHeight));
  assert.ok(Math.min(...heights) >= 40);
  await shoot(page, "phone");
  await page.close();
}

async function switchTo(page, key) {
  await button(page, "Sign out").click();
  await page.locator("input[name=key]").waitFor();
  assert.doesNotMatch(await page.evaluate(() => JSON.stringify([sessionStorage, localStorage, document.cookie])), /sk-keln/);
  await signIn(page, key);
}
