// The models, with their prices, abilities and live speed.

import { div, html } from "../ui/dom.js";
import * as format from "../ui/format.js";
import { badge, empty, heading } from "../ui/widgets.js";

/** @import { Model } from "./types.js" */

const PARAMETER_BADGES = { tools: "Tools", structured_outputs: "JSON schema", reasoning: "Reasoning", logprobs: "Logprobs" };
const KIND_BADGES = { chat: "", embedding: "Embeddings", rerank: "Rerank" };

/** @type {import("./shell.js").View} */
export const models = {
  title: "Models",
  icon: "model",
  refreshMs: 10_000,
  async render({ api }) {
    /** @type {Model[]} */
    const listed = await api.list("/models");
    return [
      heading("Models", "Prices are per million tokens. Speed is the median of the last few minutes."),
      listed.length > 0
        ? div("columns models", ...listed.map(modelCard))
        : div("card", empty("model", "No models yet", "They appear here once the gateway serves them.")),
    ];
  },
};

/** @param {Model} model */
function modelCard(model) {
  const { pricing, performance } = model;
  /** @param {string} perToken */
  const price = (perToken) => format.exactMoney(Number(perToken) * 1e6);
  const ofChat = {
    "Cached input": price(pricing.input_cache_read),
    Output: price(pricing.completion),
    "First token": format.duration(performance?.ttft_p50_ms),
    Speed: performance ? `${format.compact(performance.tps_p50)} tokens/s` : format.NONE,
  };
  const figures = Object.entries({
    Input: price(pricing.prompt),
    ...(model.kind === "chat" && ofChat),
    Context: format.count(model.context_length),
    ...(model.dimensions && { Dimensions: format.count(model.dimensions) }),
  }).map(([label, value]) => div("", html("dt", { class: "muted small" }, label), html("dd", {}, value)));
  const header = html("header", {}, html("h2", {}, model.id), capabilities(model));
  return html("article", { class: "card" }, header, html("dl", { class: "padded" }, ...figures));
}

/** @param {Model} model */
function capabilities(model) {
  const supported = Object.entries(PARAMETER_BADGES).filter(([parameter]) => model.supported_parameters.includes(parameter));
  const kind = KIND_BADGES[model.kind];
  return div("badges", kind && badge(kind), model.input_modalities.includes("image") && badge("Vision"), ...supported.map(([, label]) => badge(label)));
}
