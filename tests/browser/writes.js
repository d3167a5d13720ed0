// Each kind of write loses its reply, and is done exactly once.

import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { browse, button, chat, client, download, eventually, focused, look, noDialog, open, press, setting, settled, signIn, stat, text, visit } from "./browser.js";
import { linkTo } from "./link.js";

const api = client(`${setting.url}/admin/api/`, setting.admin);
const [small, large] = setting.models;

await browse(async (first, openPage) => {
  await first.close();
  const operator = await session(openPage, setting.url, setting.admin);
  const path = await newWorkspace(operator);
  await money(operator, path);
  await settings(operator, path);
  const ownerKey = await newKey(operator, "lead", (dialog) => dialog.getByLabel("Owner key").check());
  const key = await asOwner(await session(openPage, setting.public, ownerKey), path);
  await refund(operator, path, key);
  await suspension(operator, key);
  await folding(operator);

  const actions = (await api(`${path}/history`)).data.map(({ action }) => action).reverse();
  assert.equal(
    actions.join(" "),
    "create_workspace credit credit credit debit update_workspace update_workspace update_workspace " +
      "create_key create_key update_key rotate_key rotate_key create_key revoke_key refund update_workspace update_workspace",
  );
  await lastAdminKey(operator);
});

async function session(openPage, origin, key) {
  const link = await linkTo(origin);
  const page = await openPage(link.origin);
  await signIn(page, key);
  await settled(page);
  const dialog = page.getByRole("dialog");
  /** Confirms the open dialog, and loses the reply as often as the browser sends the write. */
  async function lose(action) {
    link.delivers = () => false;
    await dialog.getByRole("button", { name: action }).click();
    await text(dialog, "This may have been done already");
    link.delivers = () => true;
  }
  async function loseAndRetry(action, outcome) {
    await lose(action);
    await button(dialog, "Try again").click();
    await text(page.locator(".announcer"), outcome);
    await settled(page);
  }
  return { page, dialog, link, lose, loseAndRetry };
}

async function newWorkspace({ page, dialog, loseAndRetry }) {
  await open(page, "Workspaces");
  await button(page, "New workspace").click();
  await dialog.getByLabel("Name").fill("OLD TEAM");
  await button(dialog, "Create workspace").click();
  await text(dialog, "There is already a workspace");
  await dialog.getByLabel("Name").fill("Initech");
  await loseAndRetry("Create workspace", "Created Initech");
  await text(page, "No keys yet");
  return `workspaces/${(await api("workspaces?name=Initech")).data[0].id}`;
}

async function money({ page, dialog, link, lose, loseAndRetry }, path) {
  const enter = async (opener, amount) => {
    await button(page, opener).click();
    await dialog.getByLabel("Amount").fill(amount);
    await page.keyboard.press("Enter");
  };
  await enter("Add credit", "1,5");
  await text(dialog, "Amount must be in dollars");
  await dialog.getByLabel("Amount").fill("$5,000");
  await page.keyboard.press("Enter");
  await text(dialog, "Credit $5,000.00");
  const sent = link.writes.length;
  await page.keyboard.press("Enter");
  await look(page, "confirm-credit");
  assert.equal(link.writes.length, sent, "a second Enter confirms nothing");
  await loseAndRetry("Credit $5,000.00", "$5,000.00 had already been credited to Initech");
  await text(page, "balance $5,000.00");

  // The operator gives up, reloads, and enters it again.
  await enter("Add credit", "10");
  await lose("Credit $10.00");
  await look(page, "in-doubt");
  await page.reload();
  await enter("Add credit", "10.00");
  await button(dialog, "Credit $10.00").click();
  await text(page, "$10.00 had already been credited");
  await settled(page);

  // Once that is answered, the same amount is a new credit. On its way it cannot be cancelled.
  let release;
  const held = new Promise((resolve) => (release = resolve));
  link.delivers = () => held;
  await enter("Add credit", "10");
  await button(dialog, "Credit $10.00").click();
  await text(dialog, "Sending…");
  for (let times = 0; times < 3; times++) await page.keyboard.press("Escape");
  assert.ok(await button(dialog, "Back").isDisabled());
  release(true);
  await text(page, "$10.00 was credited to Initech. Its balance is $5,020.00.");
  await settled(page);
  assert.equal(await focused(page), "Add credit");

  await enter("Debit", "5020");
  await text(dialog, "its requests are refused");
  await loseAndRetry("Debit $5,020.00", "debited from Initech");
  assert.equal((await api(path)).balance, "0");
}

async function settings({ page, dialog, link, loseAndRetry }, path) {
  await button(page, "Settings").click();
  await api(path, { requests_per_minute: 1234 }, "PATCH");
  await dialog.getByLabel("Name").fill("Initrode");
  await dialog.getByLabel(small).check();
  await dialog.getByLabel("Zero retention").check();
  await dialog.getByLabel("Budget (USD)").fill("40");
  await dialog.getByLabel("Budget period").selectOption("Each week");
  await dialog.getByLabel("Billing").selectOption("false");
  await dialog.getByLabel("Discount").fill("200");
  await button(dialog, "Save").click();
  await button(dialog, "Confirm").click();
  await text(dialog.getByRole("alert"), /discount/i);
  assert.doesNotMatch(await dialog.getByRole("alert").innerText(), /`|docs\//);
  await dialog.getByLabel("Discount").fill("12.5%");
  await button(dialog, "Save").click();
  await text(dialog, "0% → 12.5%");
  await look(page, "confirm-settings");
  await loseAndRetry("Confirm", "Saved the settings of Initrode");
  const expected = { name: "Initrode", metered: false, budget: "40", budget_period: "week", discount: "12.5", models: [small], zero_retention: true };
  assert.deepEqual(JSON.parse(link.writes.at(-1)), expected);

  await press(page, "Balance");
  await text(page, "1,234");
  assert.equal(await stat(page, "Budget this week"), "$0.00");
  await button(page, "Settings").click();
  await dialog.getByLabel("Billing").selectOption("true");
  await button(dialog, "Save").click();
  await text(dialog, "Its balance is $0.00, so its requests are refused");
  await button(dialog, "Back").click();
  await dialog.getByLabel("Billing").selectOption("false");
  await dialog.getByLabel("Zero retention").uncheck();
  await button(dialog, "Save").click();
  await text(page, "Saved the settings");
  await settled(page);
  assert.deepEqual(JSON.parse(link.writes.at(-1)), { zero_retention: false });
  await press(page, "Keys");
}

async function newKey(session, name, fill) {
  const { page, dialog, loseAndRetry } = session;
  await button(page, "New key").click();
  await dialog.getByLabel("Name").fill(name);
  await fill?.(dialog);
  await loseAndRetry("Create key", `Created the key ${name}`);
  return takeSecret(session);
}

async function takeSecret({ page }) {
  for (let times = 0; times < 3; times++) await page.keyboard.press("Escape");
  const secret = await page.locator("dialog[open] .secret").innerText();
  await button(page, "Done").click();
  await noDialog(page);
  return secret;
}

async function asOwner(owner, path) {
  const { page, dialog, link, loseAndRetry } = owner;
  await open(page, "Keys");
  const old = await newKey(owner, "production", async () => {
    assert.equal(await dialog.getByLabel(large).count(), 0);
    await dialog.getByLabel(small).check();
    await dialog.getByLabel("Budget (USD)").fill("5");
  });
  assert.equal(await focused(page), "New key");

  await button(page, "Edit production").click();
  await dialog.getByLabel("Spend cap").fill("7.125");
  await loseAndRetry("Save", "Saved the key production");
  assert.deepEqual(JSON.parse(link.writes.at(-1)), { spend_cap: "7.125" });
  await text(page, "of $7.125");

  const rotate = async (name, overlap) => {
    await button(page, `Rotate ${name}`).click();
    await dialog.getByLabel("The old secret").selectOption(overlap);
    await loseAndRetry("Rotate key", `Rotated the key ${name}`);
    return takeSecret(owner);
  };
  const key = await rotate("production", "For an hour");
  await text(page, "The old secret works until");
  for (const secret of [old, key]) await eventually(async () => (await chat(secret, small, "Hi")).status === 200);
  // The page goes on with the new secret of its own key.
  await rotate("lead", "Not at all");

  await newKey(owner, "production");
  const { hint } = (await api(`${path}/keys`)).data.at(-1);
  await button(page, `Revoke production (${hint})`).click();
  await text(dialog, hint);
  await loseAndRetry("Revoke key", "Revoked the key production");
  assert.equal(await focused(page), "Keys");
  await look(page, "owner-keys");
  await open(page, "Charges");
  assert.ok((await page.getByLabel("Key").locator("option").allTextContents()).includes(`production (${hint}, revoked)`));
  await page.close();
  return key;
}

async function refund({ page, loseAndRetry }, path, key) {
  const { id } = await chat(key, small, "Hi");
  await eventually(async () => (await api(`${path}/charges?request_id=${id}`)).data.length);
  await visit(page, `requests?id=${id}`);
  await button(page, "Refund").click();
  await loseAndRetry("Refund $", "refunded to Initrode");
  await page.getByRole("link", { name: "Initrode" }).click();
}

async function suspension({ page, loseAndRetry }, key) {
  for (const [verb, outcome, status] of [["Suspend", "Suspended Initrode", 403], ["Resume", "Resumed Initrode", 200]]) {
    await button(page, verb).click();
    await loseAndRetry(`${verb} workspace`, outcome);
    assert.equal(await page.getByText("This workspace is suspended").count(), Number(status === 403));
    await eventually(async () => (await chat(key, small, "Hi")).status === status);
  }
}

async function folding({ page, dialog, loseAndRetry }) {
  await open(page, "Archive");
  await page.getByLabel("Charges before").fill(new Date(Date.now() - 30 * 86_400_000).toISOString().slice(0, 10));
  await settled(page);
  await button(page, "Export and fold").click();
  const file = await download(page, "Export");
  await dialog.getByLabel("I have saved the file").check();
  await look(page, "fold");
  await loseAndRetry("Fold charges", `Folded ${file.trim().split("\n").length - 1} charges`);
  await text(page, "Nothing to fold");
  assert.deepEqual((await api("folds")).data.map((fold) => fold.sha256), [createHash("sha256").update(file).digest("hex")]);
  await look(page, "archive");
}

async function lastAdminKey({ page, dialog }) {
  await open(page, "Admin keys");
  await page.getByRole("button", { name: "Revoke" }).click();
  await text(dialog, "You are signed in with this key");
  await text(dialog, "It is the last admin key");
  await button(dialog, "Revoke key").click();
  await text(page.locator(".sign-in"), "This API key was revoked");
}
