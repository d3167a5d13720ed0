// A workspace's balance, and its spend and tokens by day, model and key.

import { barChart } from "../ui/chart.js";
import { div, fill } from "../ui/dom.js";
import * as format from "../ui/format.js";
import { card, meter, name, segmented, stat, table } from "../ui/widgets.js";
import { daily, sum } from "./period.js";

/** @import { Child } from "../ui/dom.js" */
/** @import { Visit } from "./shell.js" */
/** @import { Usage, Workspace } from "./types.js" */
/** @typedef {{ name: string, colour: string, rows: Usage[] }} Group */
/** @typedef {{ model: Usage[], key: Usage[] }} Report */

/** Further groups share the next colour, as "Others". */
const COLOURS = 5;
const OTHERS_COLOUR = `series-${COLOURS}`;
const LOW_BALANCE_DAYS = 3;

/** @param {Usage} row */
const spend = (row) => row.cost;
/** @param {Usage} row */
const tokens = (row) => row.prompt_tokens + row.completion_tokens;

const MEASURES = {
  spend: { label: "Spend by day", figure: spend, tick: format.axisMoney, value: format.money },
  tokens: { label: "Tokens by day", figure: tokens, tick: format.compact, value: format.count },
};

/**
 * @param {import("./api.js").Api} api
 * @param {import("./api.js").Query} scope
 * @returns {Promise<Report>}
 */
export async function loadUsage(api, scope) {
  const [model, key] = await Promise.all(["day,model", "day,key"].map((by) => api.list("/usage", { ...scope, by })));
  return { model, key };
}

/**
 * @param {Workspace} workspace
 * @param {string[]} days
 * @param {Report} report
 */
export function usageStats(workspace, days, { model: rows }) {
  const [spent, requests] = [sum(rows, spend), sum(rows, (row) => row.requests)];
  const cachedShare = sum(rows, (row) => row.cached_tokens) / sum(rows, (row) => row.prompt_tokens);
  const lastWeek = daily(days.slice(-7), rows, spend);
  return div(
    "stats",
    balance(workspace, sum(lastWeek, Number) / lastWeek.length),
    stat("Spend", format.money(spent), `${format.money(spent / days.length)} a day`),
    stat("Requests", format.count(requests), `${format.money(spent / requests || 0)} each`),
    stat("Tokens", format.compact(sum(rows, tokens)), `${format.percent(cachedShare || 0)} of input cached`),
  );
}

/**
 * @param {Workspace} workspace
 * @param {number} dailySpend
 */
function balance(workspace, dailySpend) {
  if (!workspace.metered) return stat("Balance", "Unmetered", "No credit is needed");
  const left = Number(workspace.balance);
  const shown = format.money(left);
  if (left <= 0) return stat("Balance", shown, "Requests need a top-up", "bad");
  const days = Math.floor(left / dailySpend);
  if (days > 365) return stat("Balance", shown, "Prepaid credit");
  const note = days < 1 ? "Under a day at this pace" : `${format.plural(days, "day")} at this pace`;
  return stat("Balance", shown, note, days < LOW_BALANCE_DAYS ? "warn" : undefined);
}

/**
 * @param {Visit} visit
 * @param {string[]} days
 * @param {Report} report
 * @returns {Child[]}
 */
export function usageCharts({ query, remember }, days, report) {
  /** @type {{ show: keyof typeof MEASURES, by: keyof Report }} */
  const state = { show: query.show === "tokens" ? "tokens" : "spend", by: query.by === "key" ? "key" : "model" };
  const groups = { model: grouped(report.model), key: grouped(report.key) };
  const [chart, breakdowns] = [div(""), div("columns")];

  function draw() {
    const { figure, ...measure } = MEASURES[state.show];
    const series = folded(groups[state.by]).map(({ rows, ...group }) => ({ ...group, values: daily(days, rows, figure) }));
    fill(chart, barChart({ ...measure, days, series, layout: "stacked" }));
    fill(breakdowns, breakdown("Model", groups.model, figure), breakdown("Key", groups.key, figure));
  }
  /** @param {Partial<typeof state>} changes */
  function choose(changes) {
    remember(Object.assign(state, changes));
    draw();
  }
  draw();
  const controls = div(
    "row",
    segmented("Measure", { spend: "Spend", tokens: "Tokens" }, state.show, (show) => choose({ show })),
    segmented("Grouping", { model: "By model", key: "By key" }, state.by, (by) => choose({ by })),
  );
  return [card("Daily usage", controls, chart), breakdowns];
}

/**
 * The costliest first.
 * @param {Usage[]} rows
 * @returns {Group[]}
 */
function grouped(rows) {
  return [...Map.groupBy(rows, (row) => row.model ?? row.key_id).values()]
    .sort((a, b) => sum(b, spend) - sum(a, spend) || sum(b, tokens) - sum(a, tokens))
    .map((its, rank) => ({ name: its[0].model ?? its[0].key_name ?? "", colour: `series-${Math.min(rank, COLOURS)}`, rows: its }));
}

/** @param {Group[]} groups */
function folded(groups) {
  if (groups.length <= COLOURS + 1) return groups;
  const rows = groups.slice(COLOURS).flatMap((group) => group.rows);
  return [...groups.slice(0, COLOURS), { name: "Others", colour: OTHERS_COLOUR, rows }];
}

/**
 * @param {"Model" | "Key"} kind
 * @param {Group[]} groups
 * @param {(row: Usage) => number | string} figure
 */
function breakdown(kind, groups, figure) {
  const most = Math.max(...groups.map(({ rows }) => sum(rows, figure)));
  const list = table(
    [
      { title: kind, cell: (group) => name(group.name) },
      { title: "", hide: "narrow", cell: ({ rows, colour }) => meter(sum(rows, figure) / most, colour) },
      { title: "Requests", number: true, hide: "narrow", cell: ({ rows }) => format.count(sum(rows, (row) => row.requests)) },
      { title: "Tokens", number: true, cell: ({ rows }) => format.compact(sum(rows, tokens)) },
      { title: "Spend", number: true, cell: ({ rows }) => format.money(sum(rows, spend)) },
    ],
    groups,
  );
  return card(`By ${kind.toLowerCase()}`, null, list);
}
