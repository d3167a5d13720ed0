// Before the first workspace, each view says what comes next.

import { browse, look, open, setting, signIn, text } from "./browser.js";

await browse(async (page) => {
  await signIn(page, setting.admin);
  for (const [view, words] of [["Routes", "gpu-a"], ["Revenue", "No requests in this period"], ["Workspaces", "No workspaces yet"]]) {
    await open(page, view);
    await text(page, words);
    await look(page, `empty-${view.toLowerCase()}`);
  }
});
