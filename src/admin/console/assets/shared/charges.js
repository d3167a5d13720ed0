// Every charge of a workspace: paged, filtered and exported.

import { div, html } from "../ui/dom.js";
import * as format from "../ui/format.js";
import { explain, inform, input, select, values } from "../ui/forms.js";
import { badge, button, empty, facts, moment, name, table } from "../ui/widgets.js";
import { paged } from "./paging.js";

/** @import { Child } from "../ui/dom.js" */
/** @import { Api, Query } from "./api.js" */
/** @import { Attempt, Charge, Key, Model } from "./types.js" */

const PAGE_ROWS = 25;
const FILTERS = ["model", "key_id", "outcome", "since", "until", "request_id"];

/** @type {Record<string, import("../ui/widgets.js").Tone>} */
const OUTCOMES = { completed: "good", client_left: "muted", out_of_funds: "warn", interrupted: "bad", invalid_output: "bad" };

/**
 * @param {import("./shell.js").Visit} visit
 * @param {Api} api The workspace's part of the API.
 * @param {(charge: Charge) => void} [refund]
 */
export async function chargeList(visit, api, refund) {
  let filter = Object.fromEntries(FILTERS.map((field) => [field, visit.query[field]]));
  const load = () =>
    paged(
      (cursor) => api.get("/charges", { ...filter, cursor, limit: PAGE_ROWS }),
      (/** @type {Charge[]} */ charges) => (charges.length > 0 ? chargeTable(charges, refund) : nothing(filter)),
    );
  const [keys, models, first] = await Promise.all([api.list("/keys"), visit.api.list("/models"), load()]);

  const results = div("", first);
  const form = filterForm(filter, keys, models);
  form.addEventListener("change", async () => {
    const wanted = (filter = values(form));
    visit.remember(filter);
    results.ariaBusy = "true";
    const list = await load();
    if (wanted !== filter) return;
    results.replaceChildren(list);
    results.ariaBusy = null;
  });

  const download = async () => {
    const busy = button("Exporting…", () => {}, { symbol: "download", disabled: true });
    exporter.replaceWith(busy);
    await api.download("charges.csv", filter).catch((error) => inform("The export failed", [html("p", {}, explain(error))]));
    busy.replaceWith(exporter);
  };
  const exporter = button("Export CSV", download, { symbol: "download" });
  return { exporter, list: div("stack", form, results) };
}

/**
 * @param {Record<string, string>} filter
 * @param {Key[]} keys
 * @param {Model[]} models
 */
function filterForm(filter, keys, models) {
  /** @typedef {[string, string]} Option */
  // The address may name a model that is no longer served.
  const ids = new Set([...models.map((model) => model.id), ...(filter.model ? [filter.model] : [])]);
  return html(
    "form",
    { class: "filters" },
    select("Model", "model", [["", "All models"], ...[...ids].map((id) => /** @type {Option} */ ([id, id]))], filter.model),
    select("Key", "key_id", [["", "All keys"], ...keys.map((key) => /** @type {Option} */ ([String(key.id), key.name]))], filter.key_id),
    select("Outcome", "outcome", [["", "Any outcome"], ...Object.keys(OUTCOMES).map((it) => /** @type {Option} */ ([it, format.words(it)]))], filter.outcome),
    input("Request", { name: "request_id", placeholder: "req_…", value: filter.request_id }),
    input("From", { name: "since", type: "date", value: filter.since }),
    input("To", { name: "until", type: "date", value: filter.until }),
  );
}

/** @param {Query} filter */
function nothing(filter) {
  return Object.values(filter).some(Boolean)
    ? empty("list", "No charge matches", "Widen the dates, or clear a filter.")
    : empty("list", "No charges yet", "Each request appears here as soon as it ends.");
}

/**
 * @param {Charge[]} charges
 * @param {(charge: Charge) => void} [refund]
 */
function chargeTable(charges, refund) {
  const money = format.moneyColumn(charges.map((charge) => charge.cost));
  /** @param {Charge} charge */
  const opener = (charge) => html("button", { class: "link opener", title: "Show details", click: () => showCharge(charge, refund) }, moment(charge.time));
  return table(
    [
      { title: "Time (UTC)", cell: opener },
      { title: "Model", cell: (charge) => name(charge.model) },
      { title: "Key", hide: "narrow", cell: (charge) => div("muted", name(charge.key_name)) },
      { title: "Outcome", hide: "narrow", cell: outcome },
      { title: "Input", number: true, hide: "medium", cell: (charge) => format.count(charge.prompt_tokens) },
      { title: "Output", number: true, hide: "medium", cell: (charge) => format.count(charge.completion_tokens) },
      { title: "First token", number: true, hide: "medium", cell: (charge) => format.duration(charge.first_token_ms) },
      { title: "Cost", number: true, cell: (charge) => money(charge.cost) },
    ],
    charges,
  );
}

/** @param {Charge} charge */
function outcome(charge) {
  return badge(format.words(charge.outcome), OUTCOMES[charge.outcome]);
}

/**
 * @param {Charge} charge
 * @param {(charge: Charge) => void} [refund]
 */
function showCharge(charge, refund) {
  /**
   * @param {number} tokens
   * @param {string} price
   */
  const priced = (tokens, price) => `${format.count(tokens)} at ${format.exactMoney(price)} per million`;
  const details = facts([
    ["Request", html("code", {}, charge.request_id)],
    ["Time", `${format.time(charge.time)} UTC`],
    ["Model", charge.model],
    ["Key", charge.key_name],
    ["Outcome", outcome(charge)],
    ["Input tokens", priced(charge.prompt_tokens - charge.cached_tokens, charge.input_price)],
    ["Cached tokens", priced(charge.cached_tokens, charge.cached_price)],
    ["Output tokens", priced(charge.completion_tokens, charge.output_price)],
    charge.reasoning_tokens > 0 && ["Of which reasoning", format.count(charge.reasoning_tokens)],
    charge.searches > 0 && ["Searches", `${charge.searches} at ${format.exactMoney(charge.search_price)} per thousand`],
    ["First token", format.duration(charge.first_token_ms)],
    ["Duration", format.duration(charge.duration_ms)],
    ["Cost", html("strong", {}, format.exactMoney(charge.cost))],
  ]);
  const estimated = charge.estimated && html("p", { class: "muted small" }, "The gateway counted some of these tokens itself.");
  const startRefund = () => {
    dialog.close();
    refund?.(charge);
  };
  const refunder = refund && button("Refund…", startRefund);
  const dialog = inform("Charge", [details, estimated, charge.attempts && attemptTable(charge.attempts)], refunder);
}

/**
 * @param {Attempt[]} attempts
 * @returns {Child}
 */
function attemptTable(attempts) {
  return table(
    [
      { title: "Attempt", hide: "narrow", cell: (attempt) => format.words(attempt.purpose) },
      { title: "Route", cell: (attempt) => name(attempt.route) },
      { title: "Outcome", cell: (attempt) => format.words(attempt.outcome) },
      { title: "Your cost", number: true, cell: (attempt) => format.exactMoney(attempt.cost) },
    ],
    attempts,
  );
}
