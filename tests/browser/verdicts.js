// The operator reads each route's verdict, and the evidence for it.

import assert from "node:assert/strict";
import { browse, button, look, setting, signIn } from "./browser.js";

const EXPECTED = [
  ["gpu-a", "Reference", /compared with this one/],
  ["gpu-b", "Pass", /Agrees with the reference[^]*Greedy text\sDistance\s0\.000\sLimit\s0\.060/],
  ["gpu-c", "Unverified", /probe = false[^]*Latest round\sNone/],
  ["hosted", "Fail", /Differs from the reference[^]*Distance\s(0\.[1-9]|1\.0)[^]*UTC/],
];

await browse(async (page) => {
  await signIn(page, setting.admin);
  for (const [route, verdict, evidence] of EXPECTED) {
    await button(page.getByRole("row", { name: route }), verdict).click();
    assert.match(await page.getByRole("dialog").innerText(), evidence);
    if (verdict === "Fail") await look(page, "evidence");
    await button(page, "Done").click();
  }
  await look(page, "verdicts");
});
