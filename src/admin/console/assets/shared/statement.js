// One workspace's statement for a month.

import { now } from "../ui/clock.js";
import { div, html } from "../ui/dom.js";
import * as format from "../ui/format.js";
import { button, card, empty, facts, name, table } from "../ui/widgets.js";
import { exportButton } from "./export.js";

/** @import { Statement } from "./types.js" */

/** @type {[keyof Omit<Statement, "models" | "workspace_id">, string, string][]} */
export const LINES = [
  ["opening_balance", "Opening balance", ""],
  ["credits", "Top-ups", "+"],
  ["debits", "Debits", "-"],
  ["charges", "Charges", "-"],
  ["refunds", "Refunds", "+"],
  ["closing_balance", "Closing balance", ""],
];

/**
 * The month in the address, and the controls that change and export it.
 * @param {import("./viewer.js").Visit} visit
 * @param {import("./api.js").Api} api
 * @param {string} report The report's path, without the slash.
 */
export function chooseMonth({ query, change }, api, report) {
  const present = format.isoDate(now()).slice(0, 7);
  const month = format.isIsoDate(`${query.month}-01`) && query.month <= present ? query.month : present;
  /** @param {number} months */
  const move = (months) => {
    const start = new Date(`${month}-01`);
    change({ month: format.isoDate(start.setUTCMonth(start.getUTCMonth() + months)).slice(0, 7) });
  };
  const control = div(
    "row",
    button("Earlier", () => move(-1)),
    button("Later", () => move(1), { disabled: month === present }),
    exportButton(api, `/${report}.csv`, { month }, `${report}-${month}.csv`),
  );
  return { month, title: `${format.month(`${month}-01`)}${month === present ? ", so far" : ""}`, control };
}

/**
 * @param {import("./viewer.js").Visit} visit
 * @param {import("./api.js").Api} api The workspace's part of the API.
 */
export async function statementSheet(visit, api) {
  const { month, title, control } = chooseMonth(visit, api, "statement");
  /** @type {Statement} */
  const statement = await api.get("/statement", { month });
  const money = format.exactColumn([...LINES.map(([line]) => statement[line]), ...statement.models.map((row) => row.cost)]);
  const lines = LINES.map(([line, label, sign]) => {
    const amount = money(statement[line]);
    return /** @type {[string, import("../ui/dom.js").Child]} */ ([label, sign ? `${Number(statement[line]) ? sign : ""}${amount}` : html("strong", {}, amount)]);
  });
  const models = table(
    [
      { title: "Model", cell: (row) => name(row.model ?? "") },
      { title: "Requests", number: true, cell: (row) => format.count(row.requests) },
      { title: "Input", number: true, hide: "narrow", cell: (row) => format.compact(row.prompt_tokens) },
      { title: "Output", number: true, hide: "narrow", cell: (row) => format.compact(row.completion_tokens) },
      { title: "Charges", number: true, cell: (row) => money(row.cost) },
    ],
    statement.models,
  );
  const charges = card("Charges by model", null, statement.models.length > 0 ? models : empty("file", "No charges", "No request was charged in this month."));
  return { control, content: [div("sided reversed", card(title, null, div("padded", facts(lines))), charges)] };
}
