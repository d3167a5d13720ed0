// The models, with their prices, abilities and live speed.

import { div, html } from "../ui/dom.js";
import * as format from "../ui/format.js";
import { badge, empty, heading, name, noted, table } from "../ui/widgets.js";

/** @import { Model } from "./types.js" */

const PARAMETER_BADGES = { tools: "Tools", structured_outputs: "JSON schema", reasoning: "Reasoning", logprobs: "Logprobs" };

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
      div("card", listed.length > 0 ? modelTable(listed) : empty("model", "No models yet", "They appear here once the gateway serves them.")),
    ];
  },
};

/** @param {Model[]} listed */
function modelTable(listed) {
  /** @param {string} perToken */
  const price = (perToken) => format.exactMoney(Number(perToken) * 1e6);
  return table(
    [
      { title: "Model", cell: (model) => noted(html("strong", {}, name(model.id)), `${format.count(model.context_length)} tokens of context`) },
      { title: "Input", number: true, cell: ({ pricing }) => price(pricing.prompt) },
      { title: "Cached", number: true, cell: ({ pricing }) => price(pricing.input_cache_read) },
      { title: "Output", number: true, cell: ({ pricing }) => price(pricing.completion) },
      { title: "First token", number: true, cell: ({ performance }) => format.duration(performance?.ttft_p50_ms) },
      { title: "Tokens/s", number: true, cell: ({ performance }) => (performance ? format.compact(performance.tps_p50) : format.NONE) },
      { title: "Capabilities", cell: capabilities },
    ],
    listed,
  );
}

/** @param {Model} model */
function capabilities(model) {
  const supported = Object.entries(PARAMETER_BADGES).filter(([parameter]) => model.supported_parameters.includes(parameter));
  return div("badges", model.input_modalities.includes("image") && badge("Vision"), ...supported.map(([, label]) => badge(label)));
}
