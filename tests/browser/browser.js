// Opens the dashboard in Chromium, and holds every script to the rules that all pages obey.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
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

export async function browse(script) {
  const executablePath = process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
  const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
  const page = await browser.newPage({ viewport: WIDE, reducedMotion: "reduce" });
  page.setDefaultTimeout(PATIENCE_MS);

  const faults = new Set();
  page.on("pageerror", (error) => faults.add(error.stack));
  page.on("console", (line) => line.text().startsWith("Failed to load resource") || faults.add(line.text()));
  page.on("request", (request) => {
    const url = request.url();
    if (!url.startsWith(setting.url) || url.includes("sk-keln")) faults.add(`requested ${url}`);
  });
  try {
    await page.goto(`${setting.url}/dashboard`);
    await script(page);
  } finally {
    await browser.close();
    assert.deepEqual([...faults], []);
  }
}

export const button = (scope, name) => scope.getByRole("button", { name, exact: true });
export const text = (scope, words) => scope.getByText(words).first().waitFor();
export const settled = (page) => page.locator("main[aria-busy=false]:not(:has([aria-busy=true]))").waitFor();

export async function signIn(page, key) {
  await page.locator("input[name=key]").fill(key);
  await button(page, "Sign in").click();
}

export async function open(page, view) {
  await page.getByRole("link", { name: view, exact: true }).click();
  await page.getByRole("heading", { name: view, level: 1 }).waitFor();
  await settled(page);
}

export async function fetchJson(page, path, key) {
  return (await page.request.get(setting.url + path, { headers: { authorization: `Bearer ${key}` } })).json();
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
  const boxes = document.querySelectorAll("html, dialog, .card, .scroller, .sidebar, nav, td, dd, .name, .button, h1");
  return [...boxes].filter((box) => box.clientWidth > 0 && box.scrollWidth > box.clientWidth + 1).map((box) => `${box.tagName}.${box.className}: ${box.textContent.slice(0, 60)}`);
}
