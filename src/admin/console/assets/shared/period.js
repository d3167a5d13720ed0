// The span of days that a report covers, and sums over a report's rows.

import { now } from "../ui/clock.js";
import { DAY_MS, isoDate } from "../ui/format.js";
import { segmented } from "../ui/widgets.js";

const CHOICES = { 7: "7 days", 30: "30 days", 90: "90 days" };
const DEFAULT = "30";

/** @param {import("./viewer.js").Visit} visit */
export function period({ query, change }) {
  const chosen = Object.hasOwn(CHOICES, query.days) ? query.days : DEFAULT;
  const length = Number(chosen);
  const today = now();
  const days = Array.from({ length }, (_, index) => isoDate(today - (length - 1 - index) * DAY_MS));
  /** @type {Record<string, string>} */
  const choices = CHOICES;
  return {
    days,
    span: { since: days[0] },
    control: segmented("Period", choices, chosen, (choice) => change({ days: choice })),
  };
}

/**
 * @template Row
 * @param {Row[]} rows
 * @param {(row: Row) => number | string} figure
 */
export function sum(rows, figure) {
  return rows.reduce((total, row) => total + Number(figure(row)), 0);
}

/**
 * @template {{ day?: string }} Row
 * @param {string[]} days
 * @param {Row[]} rows
 * @param {(row: Row) => number | string} figure
 */
export function daily(days, rows, figure) {
  const byDay = Map.groupBy(rows, (row) => row.day);
  return days.map((day) => sum(byDay.get(day) ?? [], figure));
}
