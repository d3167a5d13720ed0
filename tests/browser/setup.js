// The set-up that Models gives works as it is copied.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { browse, button, chat, client, eventually, look, open, press, setting, settled, signIn, visit } from "./browser.js";

const api = client(`${setting.url}/admin/api/`, setting.admin);
const model = setting.models[1];
const { id } = await api("workspaces", { name: "Initech", metered: false });
const { secret } = await api(`workspaces/${id}/keys`, { models: [model] });

const RUNNERS = {
  curl: ["bash", "-c"],
  Python: [setting.python, "-c"],
  "Anthropic SDK": [setting.python, "-c"],
  JavaScript: [process.execPath, "--input-type=module", "-e"],
};

function assertAnswers([program, ...options], sample) {
  const env = { PATH: process.env.PATH, KELN_API_KEY: secret };
  assert.match(execFileSync(program, [...options, sample], { cwd: import.meta.dirname, env, encoding: "utf8", stdio: "pipe" }), /One two three/);
}

/** The tests of the real programs run the first block of these pages. */
function documented(page) {
  const [, block] = readFileSync(new URL(`../../docs/${page}.md`, import.meta.url), "utf8").match(/```\w+\n([^]*?)\n```/);
  return block.replace("qwen/qwen3-32b", model).replace("131072", "8192").replace("http://127.0.0.1:8080", setting.public);
}

await browse(async (operator, openPage) => {
  await signIn(operator, setting.admin);
  await settled(operator);
  await visit(operator, `models?model=${model}&client=codex`);
  assert.equal(await operator.locator("pre").innerText(), documented("codex"));

  const page = await openPage(setting.public, { permissions: ["clipboard-read", "clipboard-write"] });
  await signIn(page, secret);
  const first = await page.locator("pre").innerText();
  await open(page, "Models");
  await page.getByRole("link", { name: "Set up" }).click();
  const copy = async (label) => {
    await press(page, label);
    const shown = await page.locator("pre").innerText();
    await button(page, "Copy").click();
    await eventually(async () => (await page.evaluate(() => navigator.clipboard.readText())) === shown);
    return shown;
  };
  assert.equal(await copy("curl"), first);
  assert.equal(await copy("Codex"), documented("codex"));
  assert.equal(await copy("Claude Code"), documented("claude-code"));
  await look(page, "setup");
  await eventually(async () => (await chat(secret, model, "Hi")).status === 200);
  for (const [label, runner] of Object.entries(RUNNERS)) assertAnswers(runner, await copy(label));
});
