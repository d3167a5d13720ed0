// A gateway that hangs or fails never leaves old figures looking live. The page's clock is the test's.

import assert from "node:assert/strict";
import { browse, button, eventually, open, setting, shoot, signIn, text } from "./browser.js";

await browse(async (page) => {
  await page.clock.install();
  await signIn(page, setting.admin);
  await text(page, "Live");
  /** Time jumps until the page shows these words. */
  const later = (words) => eventually(() => page.clock.fastForward(2000).then(() => page.getByText(words).isVisible()));

  await page.getByText("gpu-a").selectText();
  await later("Updates wait while you select");
  assert.equal(await page.evaluate(() => getSelection().toString().trim()), "gpu-a");
  await page.evaluate(() => getSelection().empty());
  await later("Live");

  await page.route("**/api/**", () => {});
  await later(/These figures are old, from .* UTC\. The gateway did not answer in time/);
  assert.ok(await page.getByText("gpu-a").isVisible());
  assert.ok(await page.getByText("Live").isHidden());
  await shoot(page, "stale");
  await page.getByRole("link", { name: "Revenue" }).click();
  await later("This could not be loaded");
  await page.unrouteAll();
  await button(page, "Try again").click();
  await text(page, "No requests in this period");

  await Promise.all([page.waitForResponse("**/api/revenue*"), open(page, "Revenue")]);

  await page.route("**/api/**", (route) => route.fulfill({ status: 503 }));
  await page.reload();
  await text(page, "HTTP 503");
  await page.unrouteAll();
  await button(page, "Try again").click();
  await text(page, "No requests in this period");
});
