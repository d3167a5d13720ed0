// What workspaces were charged, beside what the routes cost.

import { address } from "../shared/address.js";
import { daily, period, sum } from "../shared/period.js";
import { barChart } from "../ui/chart.js";
import { div, html } from "../ui/dom.js";
import * as format from "../ui/format.js";
import { card, empty, heading, link, name, noted, stat, table } from "../ui/widgets.js";

/** @import { Revenue } from "../shared/types.js" */

const WORKSPACES_SHOWN_MAX = 20;

/** @param {Revenue} row */
const net = (row) => Number(row.revenue) - Number(row.refunds);

/** @type {import("../shared/viewer.js").View} */
export const revenue = {
  title: "Revenue",
  icon: "chart",
  async render(visit) {
    const { days, span, control } = period(visit);
    /** @type {Revenue[][]} */
    const [byDay, byModel, byRoute, byWorkspace] = await Promise.all(["day", "model", "model,route", "workspace"].map((by) => visit.api.list("/revenue", { ...span, by })));
    const title = heading("Revenue", "Revenue is net of refunds. Cost is every attempt at its route's price. Days are in UTC.", control);
    if (byDay.length === 0) {
      const advice = "Revenue appears with the first charge. Give each route a cost in keln.toml to see the margin.";
      return [title, summary(byDay), div("card", empty("chart", "No requests in this period", advice))];
    }
    const series = [
      { name: "Revenue", colour: "series-1", values: daily(days, byDay, net) },
      { name: "Cost", colour: "series-5", values: daily(days, byDay, (row) => row.cost) },
    ];
    const chart = barChart({ label: "Revenue and cost by day", days, series, layout: "beside", tick: format.axisMoney, value: format.money });
    return [title, summary(byDay), card("Daily revenue and cost", null, chart), breakdown("model", byModel), breakdown("route", byRoute), workspaceCard(byWorkspace)];
  },
};

/** @param {Revenue[]} rows */
function summary(rows) {
  const [earned, cost] = [sum(rows, net), sum(rows, (row) => row.cost)];
  const refunds = sum(rows, (row) => row.refunds);
  const [requests, attempts] = [sum(rows, (row) => row.requests), sum(rows, (row) => row.attempts)];
  return div(
    "stats",
    stat("Revenue", format.money(earned), `From ${format.plural(requests, "request")}${refunds > 0 ? `, after ${format.money(refunds)} of refunds` : ""}`),
    stat("Cost", format.money(cost), `Of ${format.plural(attempts, "attempt")}`),
    stat("Margin", format.money(earned - cost), `${earned > 0 ? format.percent(1 - cost / earned) : "0%"} of revenue`, cost > earned ? "bad" : undefined),
    stat("Extra attempts", format.percent(requests > 0 ? attempts / requests - 1 : 0), "Beyond one a request, with the parts of batches"),
  );
}

/**
 * @param {"model" | "route"} by
 * @param {Revenue[]} rows
 */
function breakdown(by, rows) {
  /** @param {Revenue} row */
  const margin = (row) => net(row) - Number(row.cost);
  const list = table(
    [
      { title: format.words(by), cell: (row) => noted(name(row[by] ?? ""), by === "route" && name(row.model ?? "")) },
      { title: "Requests", number: true, hide: "narrow", cell: (row) => format.count(row.requests) },
      { title: "Hedges", number: true, hide: "narrow", cell: (row) => format.count(row.hedges) },
      { title: "Failures", number: true, hide: "narrow", cell: (row) => format.count(row.failures) },
      { title: "Revenue", number: true, cell: (row) => format.money(net(row)) },
      { title: "Cost", number: true, hide: "narrow", cell: (row) => format.money(row.cost) },
      { title: "Margin", number: true, cell: (row) => html("span", { class: margin(row) < 0 && "bad" }, format.money(margin(row))) },
    ],
    rows.toSorted((a, b) => net(b) - net(a)),
  );
  return card(`By ${by}`, null, list);
}

/** @param {Revenue[]} rows */
function workspaceCard(rows) {
  const list = table(
    [
      { title: "Workspace", cell: (row) => link(name(row.workspace ?? ""), address("workspaces", { id: row.workspace_id })) },
      { title: "Requests", number: true, hide: "narrow", cell: (row) => format.count(row.requests) },
      { title: "Refunds", number: true, cell: (row) => format.money(row.refunds) },
      { title: "Revenue", number: true, cell: (row) => format.money(net(row)) },
    ],
    rows.toSorted((a, b) => net(b) - net(a)).slice(0, WORKSPACES_SHOWN_MAX),
  );
  return rows.length > 0 && card(rows.length > WORKSPACES_SHOWN_MAX ? `The ${WORKSPACES_SHOWN_MAX} largest workspaces` : "By workspace", null, list);
}
