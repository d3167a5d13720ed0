// Every charge of a workspace: paged, filtered and exported.

import { now } from "../ui/clock.js";
import { div, html } from "../ui/dom.js";
import * as format from "../ui/format.js";
import { filters, input, select } from "../ui/forms.js";
import { empty, link, moment, name, noted, table } from "../ui/widgets.js";
import { exportButton } from "./export.js";
import { keyLabels } from "./keys.js";
import { loadPage } from "./paging.js";
import { outcomeBadge } from "./request.js";

/** @import { Option } from "../ui/forms.js" */
/** @import { Charge, Key, Model, Usage } from "./types.js" */
/** @import { Visit } from "./viewer.js" */

const OUTCOMES = ["completed", "client_left", "out_of_funds", "interrupted", "invalid_output"];
/** The longest span that a report covers. */
const REPORT_DAYS_MAX = 365;

/**
 * A value that its field could not show is ignored.
 * @type {Record<string, (value: string) => boolean>}
 */
const FILTERS = {
  model: () => true,
  key_id: (id) => /^\d{1,16}$/.test(id),
  outcome: (outcome) => OUTCOMES.includes(outcome),
  since: format.isIsoDate,
  until: format.isIsoDate,
};

/**
 * @param {Visit} visit
 * @param {import("./api.js").Api} api The workspace's part of the API.
 */
export async function chargeList(visit, api) {
  const filter = Object.fromEntries(Object.entries(visit.query).filter(([field, value]) => Object.hasOwn(FILTERS, field) && FILTERS[field](value)));
  const since = format.isoDate(now() - (REPORT_DAYS_MAX - 1) * format.DAY_MS);
  /** @type {[Key[], Model[], Usage[], { rows: Charge[], pager: import("../ui/dom.js").Child }]} */
  const [keys, served, used, { rows, pager }] = await Promise.all([
    api.list("/keys"),
    api.list("/models"),
    api.list("/usage", { by: "model", since }),
    loadPage(visit, (page) => api.get("/charges", { ...filter, ...page })),
  ]);
  const labels = keyLabels(keys);
  const models = new Set([...served.map((model) => model.id), ...used.map((row) => row.model ?? "")]);
  /** @type {(all: string, values: Iterable<string>, text: (value: string) => string) => Option[]} */
  const options = (all, values, text) => [["", all], ...Array.from(values, (value) => /** @type {Option} */ ([value, text(value)]))];
  const fields = [
    select("Model", "model", options("All models", models, String), filter.model),
    select("Key", "key_id", options("All keys", keys.map((key) => String(key.id)), (id) => labels.get(Number(id)) ?? id), filter.key_id),
    select("Outcome", "outcome", options("Any outcome", OUTCOMES, format.words), filter.outcome),
    input("From", { name: "since", type: "date", max: "9998-12-31", value: filter.since }),
    input("To", { name: "until", type: "date", max: "9998-12-31", value: filter.until }),
    input("Request", { name: "request_id", placeholder: "req_…" }),
  ];
  const nothing = Object.keys(filter).length > 0
    ? empty("list", "No charge matches", "Widen the dates, or clear a filter.")
    : empty("list", "No charges yet", "Each request appears here as soon as it ends.");
  return {
    control: exportButton(api, "/charges.csv", filter, "charges.csv"),
    content: [
      filters(fields, (typed, form) => visit.change({ ...typed, pages: null }, form)),
      div("card", rows.length > 0 ? chargeTable(visit, rows, labels) : nothing, pager),
    ],
  };
}

/**
 * @param {Visit} visit
 * @param {Charge[]} charges
 * @param {Map<number, string>} labels
 */
function chargeTable(visit, charges, labels) {
  const money = format.moneyColumn(charges.map((charge) => charge.cost));
  /** @param {Charge} charge */
  const cost = ({ cost, refunded }) => (refunded ? noted(html("s", {}, money(cost)), "Refunded") : money(cost));
  return table(
    [
      { title: "Time (UTC)", cell: (charge) => link(moment(charge.time), visit.link({ request_id: charge.request_id })) },
      { title: "Model", cell: (charge) => name(charge.model) },
      { title: "Key", hide: "narrow", cell: (charge) => div("muted", name(labels.get(charge.key_id) ?? charge.key_name)) },
      { title: "Outcome", hide: "narrow", cell: (charge) => outcomeBadge(charge.outcome) },
      { title: "Input", number: true, hide: "medium", cell: (charge) => format.count(charge.prompt_tokens) },
      { title: "Output", number: true, hide: "medium", cell: (charge) => format.count(charge.completion_tokens) },
      { title: "First token", number: true, hide: "medium", cell: (charge) => format.duration(charge.first_token_ms) },
      { title: "Cost", number: true, cell: cost },
    ],
    charges,
  );
}
