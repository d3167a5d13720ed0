// What workspaces were charged, beside what the routes cost.

import { daily, period, sum } from "../shared/period.js";
import { barChart } from "../ui/chart.js";
import { div, html } from "../ui/dom.js";
import * as format from "../ui/format.js";
import { card, empty, heading, name, stat, table } from "../ui/widgets.js";

/** @import { Revenue } from "../shared/types.js" */

/** @type {import("../shared/shell.js").View} */
export const revenue = {
  title: "Revenue",
  icon: "chart",
  async render(visit) {
    const { days, span, control } = period(visit);
    /** @type {Revenue[][]} */
    const [byDay, byModel, byRoute] = await Promise.all(["day", "model", "model,route"].map((by) => visit.api.list("/revenue", { ...span, by })));
    const title = heading("Revenue", "Cost is every attempt at its route's price, lost races included. Days are in UTC.", control);
    if (byDay.length === 0) {
      const advice = "Revenue appears with the first charge. Give each route a cost in keln.toml to see the margin.";
      return [title, summary(byDay), div("card", empty("chart", "No requests in this period", advice))];
    }
    const series = [
      { name: "Revenue", colour: "series-1", values: daily(days, byDay, (row) => row.revenue) },
      { name: "Cost", colour: "series-5", values: daily(days, byDay, (row) => row.cost) },
    ];
    const chart = barChart({ label: "Revenue and cost by day", days, series, layout: "beside", tick: format.axisMoney, value: format.money });
    return [title, summary(byDay), card("Daily revenue and cost", null, chart), breakdown("model", byModel), breakdown("route", byRoute)];
  },
};

/** @param {Revenue[]} rows */
function summary(rows) {
  const [earned, cost] = [sum(rows, (row) => row.revenue), sum(rows, (row) => row.cost)];
  const [requests, attempts] = [sum(rows, (row) => row.requests), sum(rows, (row) => row.attempts)];
  return div(
    "stats",
    stat("Revenue", format.money(earned), `From ${format.plural(requests, "request")}`),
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
  const hasRoutes = by === "route";
  /** @param {Revenue} row */
  const margin = (row) => Number(row.revenue) - Number(row.cost);
  const list = table(
    [
      hasRoutes && { title: "Route", cell: (row) => name(row.route ?? "") },
      { title: "Model", hide: hasRoutes ? "narrow" : undefined, cell: (row) => name(row.model ?? "") },
      { title: "Requests", number: true, hide: "narrow", cell: (row) => format.count(row.requests) },
      { title: "Hedges", number: true, hide: "narrow", cell: (row) => format.count(row.hedges) },
      { title: "Failures", number: true, hide: "narrow", cell: (row) => format.count(row.failures) },
      { title: "Revenue", number: true, cell: (row) => format.money(row.revenue) },
      { title: "Cost", number: true, hide: "narrow", cell: (row) => format.money(row.cost) },
      { title: "Margin", number: true, cell: (row) => html("span", { class: margin(row) < 0 && "bad" }, format.money(margin(row))) },
    ],
    rows.toSorted((a, b) => Number(b.revenue) - Number(a.revenue)),
  );
  return card(`By ${by}`, null, list);
}
