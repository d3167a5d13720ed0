// For `perf/run dashboard`: prints how long each view takes from the click until it is painted.

import { browse, setting, settled, signIn } from "./browser.js";

await browse(async (page) => {
  await signIn(page, setting.key);
  await settled(page);
  const times = [];
  for (const address of setting.views) {
    const samples = [];
    for (let run = 0; run < setting.runs; run++) {
      await page.evaluate(load, "models?away");
      samples.push(await page.evaluate(load, address));
      if ((await page.getByText("This could not be loaded").count()) > 0) throw new Error(`${address} failed`);
    }
    times.push(samples);
  }
  console.log(JSON.stringify(times));
});

async function load(address) {
  const main = document.querySelector("main");
  const start = performance.now();
  await new Promise((resolve) => {
    const observer = new MutationObserver(() => main.ariaBusy === "false" && resolve(observer.disconnect()));
    observer.observe(main, { attributes: true });
    location.hash = address;
  });
  await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
  return performance.now() - start;
}
