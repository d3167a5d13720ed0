// A workspace reads the cards of an embedding model and a reranker, or the operator a route's evidence.

import assert from "node:assert/strict";
import { browse, button, look, open, setting, signIn } from "./browser.js";

async function cards(page) {
  await signIn(page, setting.key);
  await open(page, "Models");
  const card = (name) => page.getByRole("article").filter({ hasText: name }).innerText();
  assert.match(await card("test/model"), /Embeddings\s+Input\s\$1\.00\sContext\s200\sDimensions\s48$/);
  assert.match(await card("ranker"), /Rerank\s+Input\s\$1\.00\sContext\s200$/);
  await look(page, "retrieval-models");
}

async function evidence(page) {
  await signIn(page, setting.admin);
  await button(page.getByRole("row", { name: "other-pooling" }), "Fail").click();
  assert.match(await page.getByRole("dialog").innerText(), /cosine[^]*Fingerprint\sDistance\s[\d.]+\sLimit\s0\.005/);
  await look(page, "retrieval-evidence");
}

await browse(setting.admin ? evidence : cards);
