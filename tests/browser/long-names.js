// Every view of both pages, with long names and small amounts, on each size of screen.

import assert from "node:assert/strict";
import { browse, button, chat, client, eventually, look, noDialog, open, setting, settled, signIn, stat, text, visit } from "./browser.js";

const api = client(`${setting.url}/admin/api/`, setting.admin);
const [small, large] = setting.models;
const TEAM = "Northern-European-Customer-Support-Automation-and-Analytics";
const KEY = "production-inference-eu-west-1-blue-cluster-0";

const { id } = await api("workspaces", { name: TEAM, kind: "team", budget: "1250.50", discount: "99" });
await api(`workspaces/${id}/credits`, { amount: "1234567.89", reference: "purchase-order-2027-000123456789-northern-europe-support" });
const owner = await api(`workspaces/${id}/keys`, { name: `${KEY}1`, owner: true });
const limited = await api(`workspaces/${id}/keys`, { name: `${KEY}2`, models: [large], spend_cap: "1000.125", budget: "250", expires_at: "2999-01-31" });
await eventually(async () => (await chat(limited.secret, large, "Hi")).status === 200);
await chat(owner.secret, small, "Hi");
const retried = await chat(owner.secret, small, "Fail once", "An answer that no route gave.", "Go on");
await eventually(async () => (await api(`requests/${retried.id}`)).source === "record");

await browse(async (operator, openPage) => {
  await signIn(operator, setting.admin);
  await settled(operator);
  await asOperator(operator);
  await asMember(await openPage(setting.public));
});

async function lookAtEach(page, prefix, addresses) {
  for (const address of addresses) {
    await visit(page, address);
    assert.equal(await page.getByText("This could not be loaded").count(), 0, address);
    await look(page, `long-${prefix}-${address.replace(/\?.*tab=/, "-")}`);
  }
}

async function asOperator(page) {
  const tabs = ["balance", "keys"].map((tab) => `workspaces?id=${id}&tab=${tab}`);
  await lookAtEach(page, "operator", ["routes", "requests", "revenue", "statements", "history", "workspaces", ...tabs]);
  for (const opener of ["Settings", `Edit ${KEY}2`]) {
    await button(page, opener).click();
    await look(page, `long-dialog-${opener.split(" ")[0].toLowerCase()}`);
    await page.keyboard.press("Escape");
    await noDialog(page);
  }

  await open(page, "Requests");
  await page.getByLabel("Request id").fill(` ${retried.id} `);
  await page.keyboard.press("Enter");
  await text(page, "Timeline");
  const { attempts } = await api(`requests/${retried.id}`);
  const story = attempts.flatMap(({ route, outcome, purpose, status }) => [route, outcome, purpose, status === 500 ? "HTTP 500" : ""]);
  assert.ok(attempts.length > 1);
  assert.match(await page.locator(".timeline").innerText(), new RegExp(story.filter(Boolean).join("[^]*?"), "i"));
  assert.equal(await page.locator(".track").count(), attempts.length);
  await look(page, "long-timeline");
}

async function asMember(page) {
  await signIn(page, owner.secret);
  await settled(page);
  await lookAtEach(page, "member", ["statements", "models", "overview"]);
  const ticks = await page.locator(".chart text[text-anchor=end]").allTextContents();
  assert.equal(new Set(ticks).size, ticks.length);

  await lookAtEach(page, "member", ["charges"]);
  const charges = (await api(`workspaces/${id}/charges`)).data;
  const costs = await page.locator("td[data-title=Cost]").allInnerTexts();
  assert.ok(charges[0].cost < 0.000001);
  assert.deepEqual(costs.map((cost) => Number(cost.slice(1))), charges.map(({ cost }) => Number(cost)));

  await visit(page, `charges?request_id=${retried.id}`);
  await text(page, "The tools or the first message changed");
  assert.match(await stat(page, "First token"), /^[\d.]+ m?s$/);
  assert.doesNotMatch(await page.locator("body").innerText(), /gpu-|route|retry|HTTP/i);
  await look(page, "long-request");
}
