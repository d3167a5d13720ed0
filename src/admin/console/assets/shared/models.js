// The models, with their prices, abilities and live speed.

import { div, html } from "../ui/dom.js";
import * as format from "../ui/format.js";
import { backLink, badge, empty, heading } from "../ui/widgets.js";
import { setupCard } from "./setup.js";

/** @import { Model } from "./types.js" */

const PARAMETER_BADGES = { tools: "Tools", structured_outputs: "JSON schema", reasoning: "Reasoning", logprobs: "Logprobs" };
const KIND_BADGES = { chat: "", embedding: "Embeddings", rerank: "Rerank" };

/**
 * @param {() => Promise<string>} publicOrigin
 * @returns {import("./viewer.js").View}
 */
export function modelsView(publicOrigin) {
  return {
    title: "Models",
    icon: "model",
    refreshMs: 10_000,
    async render(visit) {
      /** @type {Model[]} */
      const listed = await visit.api.list("/models");
      const subtitle = "Prices are per million tokens. Speed is the median of the last few minutes.";
      if (visit.query.model) {
        const model = listed.find(({ id }) => id === visit.query.model);
        const title = [backLink("Models", "#models"), heading(visit.query.model, model && subtitle)];
        if (!model) return [...title, div("card", empty("model", "No such model", "It is no longer served, or this key may not use it."))];
        return [...title, setupCard(visit, await publicOrigin(), model), div("models", modelCard(model))];
      }
      const cards = listed.map((model) => modelCard(model, visit.link({ model: model.id })));
      const none = empty("model", "No models yet", "They appear here once the gateway serves them.");
      return [heading("Models", subtitle), cards.length > 0 ? div("columns models", ...cards) : div("card", none)];
    },
  };
}

/**
 * @param {Model} model
 * @param {string} [setup] The address of its set-up.
 */
function modelCard(model, setup) {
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
  const header = html("header", {}, html("h2", {}, model.id), setup && html("a", { class: "button", href: setup, "aria-label": `Set up ${model.id}` }, "Set up"), capabilities(model));
  return html("article", { class: "card" }, header, html("dl", { class: "padded" }, ...figures));
}

/** @param {Model} model */
function capabilities(model) {
  const supported = Object.entries(PARAMETER_BADGES).filter(([parameter]) => model.supported_parameters.includes(parameter));
  const kind = KIND_BADGES[model.kind];
  return div("badges", kind && badge(kind), model.input_modalities.includes("image") && badge("Vision"), ...supported.map(([, label]) => badge(label)));
}
