// A workspace's balance, and its spend and tokens by day, model and key.

import { barChart } from "../ui/chart.js";
import { div, fill } from "../ui/dom.js";
import * as format from "../ui/format.js";
import { card, meter, name, segmented, stat, table } from "../ui/widgets.js";
import { keyLabels } from "./keys.js";
import { daily, period, sum } from "./period.js";
import { balanceStat, budgetStat } from "./standing.js";

/** @import { Child } from "../ui/dom.js" */
/** @import { Visit } from "./viewer.js" */
/** @import { Key, Pace, Usage, Workspace } from "./types.js" */
/** @typedef {{ name: string, colour: string, rows: Usage[] }} Group */
/** @typedef {{ model: Usage[], key: Usage[] }} Report */

/** Further groups share the next colour, as "Others". */
const COLOURS = 5;
const OTHERS_COLOUR = `series-${COLOURS}`;
const FORECAST_DAYS_MAX = 365;

/** @param {Usage} row */
const spend = (row) => Number(row.cost) - Number(row.refunds);
/** @param {Usage} row */
const tokens = (row) => row.prompt_tokens + row.completion_tokens;

const MEASURES = {
  spend: { label: "Spend by day", figure: spend, tick: format.axisMoney, value: format.money },
  tokens: { label: "Tokens by day", figure: tokens, tick: format.compact, value: format.count },
};

/**
 * `charts` is null for a period with no requests.
 * @param {Visit} visit
 * @param {import("./api.js").Api} api The workspace's part of the API.
 * @param {Workspace} workspace
 */
export async function usageSheet(visit, api, workspace) {
  const { days, span, control } = period(visit);
  /** @type {[Usage[], Usage[], Key[], Pace]} */
  const [model, byKey, keys, pace] = await Promise.all([
    api.list("/usage", { ...span, by: "day,model" }),
    api.list("/usage", { ...span, by: "day,key" }),
    api.list("/keys"),
    api.get("/pace"),
  ]);
  const labels = keyLabels(keys);
  const key = byKey.map((row) => ({ ...row, key_name: labels.get(row.key_id ?? 0) ?? row.key_name }));
  return { control, stats: usageStats(workspace, pace, model), charts: model.length > 0 ? usageCharts(visit, days, { model, key }) : null };
}

/**
 * @param {Workspace} workspace
 * @param {Pace} pace
 * @param {Usage[]} rows
 */
function usageStats(workspace, pace, rows) {
  const [spent, refunds, requests] = [sum(rows, spend), sum(rows, (row) => row.refunds), sum(rows, (row) => row.requests)];
  const cachedShare = sum(rows, (row) => row.cached_tokens) / sum(rows, (row) => row.prompt_tokens);
  return div(
    "stats",
    balanceStat(workspace, forecast(pace), pace.low),
    budgetStat(workspace),
    stat("Spend", format.money(spent), refunds > 0 ? `After ${format.money(refunds)} of refunds` : `${format.money(pace.daily_spend)} a day lately`),
    stat("Requests", format.count(requests), `${format.money(spent / requests || 0)} each`),
    stat("Tokens", format.compact(sum(rows, tokens)), `${format.percent(cachedShare || 0)} of input cached`),
  );
}

/** @param {Pace} pace */
function forecast({ days_left }) {
  if (days_left === null || days_left > FORECAST_DAYS_MAX) return "Prepaid credit";
  return days_left < 1 ? "Under a day at this pace" : `${format.plural(Math.floor(days_left), "day")} at this pace`;
}

/**
 * @param {Visit} visit
 * @param {string[]} days
 * @param {Report} report
 * @returns {Child[]}
 */
function usageCharts({ query, remember }, days, report) {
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
      { title: "", hide: "tiny", cell: ({ rows, colour }) => meter(sum(rows, figure) / most, colour) },
      { title: "Requests", number: true, hide: "tiny", cell: ({ rows }) => format.count(sum(rows, (row) => row.requests)) },
      { title: "Tokens", number: true, cell: ({ rows }) => format.compact(sum(rows, tokens)) },
      { title: "Spend", number: true, cell: ({ rows }) => format.money(sum(rows, spend)) },
    ],
    groups,
  );
  return card(`By ${kind.toLowerCase()}`, null, list);
}
