// Opens the dashboard in Chromium, and holds every script to the rules that all pages obey.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFile } from "node:fs/promises";
import { setTimeout } from "node:timers/promises";
import { chromium } from "playwright-core";

export const setting = JSON.parse(process.env.SETTING);

const WIDE = { width: 1280, height: 920 };
const SCREENS = [
  [{ width: 390, height: 800 }, "dark"],
  [{ width: 768, height: 1024 }, "light"],
  [{ width: 1024, height: 768 }, "light"],
  [WIDE, "light"],
];
const PATIENCE_MS = 90_000;

/** `script` gets a page at `setting.url`, and a function that opens another in a profile of its own. */
export async function browse(script) {
  const executablePath = process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
  const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
  const faults = new Set();
  async function openPage(origin, options) {
    const page = await browser.newPage({ viewport: WIDE, reducedMotion: "reduce", ...options });
    page.setDefaultTimeout(PATIENCE_MS);
    page.on("pageerror", (error) => faults.add(error.stack));
    page.on("console", (line) => line.text().startsWith("Failed to load resource") || faults.add(line.text()));
    page.on("request", (request) => {
      const url = request.url();
      if (!url.startsWith(origin) || url.includes("sk-keln")) faults.add(`requested ${url}`);
    });
    await page.goto(`${origin}/dashboard`);
    return page;
  }
  try {
    await script(await openPage(setting.url), openPage);
  } catch (error) {
    for (const page of browser.contexts().flatMap((context) => context.pages())) console.error(page.url(), await page.locator("body").innerText());
    console.error(...faults);
    throw error;
  } finally {
    await browser.close();
  }
  assert.deepEqual([...faults], []);
}

export const button = (scope, name) => scope.getByRole("button", { name, exact: true });
export const text = (scope, words) => scope.getByText(words).filter({ visible: true }).first().waitFor();
export const settled = (page) => page.locator("main[aria-busy=false]").waitFor();
export const noDialog = (page) => page.locator("dialog").waitFor({ state: "detached" });
export const focused = (page) => page.evaluate(() => document.activeElement.textContent);

export async function signIn(page, key) {
  await page.locator("input[name=key]").fill(key);
  await button(page, "Sign in").click();
}

export async function open(page, view) {
  await page.getByRole("navigation").getByRole("link", { name: view, exact: true }).click();
  await page.getByRole("heading", { name: view, level: 1 }).waitFor();
  await settled(page);
}

/** Goes to an address as if it had been typed, and waits for its view. */
export async function visit(page, hash) {
  await page.evaluate((hash) => {
    history.pushState(null, "", hash);
    dispatchEvent(new HashChangeEvent("hashchange"));
  }, `#${hash}`);
  await settled(page);
}

/** Clicks a button, and waits for the view that it asks for. */
export async function press(page, name) {
  await button(page.locator("main"), name).click();
  await settled(page);
}

/** A client of the API under `root`, which must answer 200. */
export function client(root, key) {
  return async (path, body, method = body ? "POST" : "GET") => {
    const reply = await fetch(root + path, { method, headers: { authorization: `Bearer ${key}`, connection: "close" }, body: JSON.stringify(body) });
    assert.equal(reply.status, 200, `${method} ${path}: ${await reply.clone().text()}`);
    return reply.json();
  };
}

/** Resolves to the status and the request's id. */
export async function chat(key, model, ...turns) {
  const messages = turns.map((content, index) => ({ role: index % 2 ? "assistant" : "user", content }));
  const headers = { authorization: `Bearer ${key}`, connection: "close" };
  const reply = await fetch(`${setting.public}/v1/chat/completions`, { method: "POST", headers, body: JSON.stringify({ model, messages }) });
  await reply.text();
  return { status: reply.status, id: reply.headers.get("x-request-id") };
}

/** Resolves to the first result of `check` that is neither false nor an error. */
export async function eventually(check) {
  const deadline = Date.now() + PATIENCE_MS;
  for (;;) {
    try {
      const result = await check();
      assert.ok(result, `never true: ${check}`);
      return result;
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
    await setTimeout(100);
  }
}

export async function download(page, name) {
  const [saved] = await Promise.all([page.waitForEvent("download"), button(page, name).click()]);
  return readFile(await saved.path(), "utf8");
}

export function stat(page, label) {
  return page.locator(".stat", { has: page.getByText(label, { exact: true }) }).locator("strong").innerText();
}

export function dollars(amount) {
  return Number(amount).toLocaleString("en-US", { style: "currency", currency: "USD" });
}

export async function assertMarkupIsText(scope) {
  await scope.getByText(setting.markup).filter({ visible: true }).first().waitFor();
  assert.equal(await scope.locator("img[src=x]").count(), 0);
}

export async function shoot(page, name, options) {
  await page.screenshot({ path: `${setting.screenshots}/${name}.png`, ...options });
}

/** Checks the layout on each screen, and takes a picture on the narrowest and the widest. */
export async function look(page, name) {
  for (const [viewport, colorScheme] of SCREENS) {
    await page.setViewportSize(viewport);
    await page.emulateMedia({ colorScheme });
    assert.deepEqual(await page.evaluate(layoutFaults), [], `${name} at ${viewport.width} px`);
    if (colorScheme === "dark" || viewport === WIDE) await shoot(page, `${name}-${viewport.width}`, { fullPage: (await page.locator("dialog").count()) === 0 });
  }
}

/** Only a code sample may scroll sideways, and no text may be cut or leave its card. */
function layoutFaults() {
  scrollTo(0, 0);
  const boxes = document.querySelectorAll("html, dialog, .card, .scroller, .sidebar, nav, td, dd, .stat strong, .name, .button, h1");
  return [...boxes].filter((box) => box.clientWidth > 0 && box.scrollWidth > box.clientWidth + 1).map((box) => `${box.tagName}.${box.className}: ${box.textContent.slice(0, 60)}`);
}
