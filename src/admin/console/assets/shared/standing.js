// Whether a workspace can spend: its balance, its budget and any suspension.

import { div } from "../ui/dom.js";
import * as format from "../ui/format.js";
import { meter, notice, stat } from "../ui/widgets.js";

/** @import { Workspace } from "./types.js" */

/** The share of a budget at which the gateway sends its first alert. */
const BUDGET_WARNING = 0.8;

/**
 * @param {Workspace} workspace
 * @param {string} note
 * @param {boolean} [isLow]
 */
export function balanceStat({ metered, balance }, note, isLow = false) {
  const shown = format.money(balance);
  if (!metered) return stat("Balance", shown, "Unmetered: it never stops requests");
  return Number(balance) <= 0 ? stat("Balance", shown, "Requests need a top-up", "bad") : stat("Balance", shown, note, isLow ? "warn" : undefined);
}

/** @param {Workspace} workspace */
export function budgetUse({ budget, budget_spent, budget_used_up }) {
  const share = Number(budget_spent) / Number(budget);
  /** @type {import("../ui/widgets.js").Tone | undefined} */
  const tone = budget_used_up ? "bad" : share >= BUDGET_WARNING ? "warn" : undefined;
  return { share, tone };
}

/** @param {Workspace} workspace */
export function budgetStat(workspace) {
  const { budget, budget_period, budget_spent, budget_resets_at } = workspace;
  if (budget === null) return null;
  const { share, tone } = budgetUse(workspace);
  const note = div("", meter(share, tone), `Of ${format.exactMoney(budget)} · resets ${format.day(budget_resets_at ?? 0)}`);
  return stat(budget_period === "day" ? "Budget today" : `Budget this ${budget_period}`, format.money(budget_spent ?? 0), note, tone);
}

/**
 * Why the workspace's requests are refused, unless it is the balance, whose figure says so itself.
 * @param {Workspace} workspace
 */
export function standingNotice({ suspended, budget_used_up, budget_resets_at }) {
  if (suspended) return notice("bad", "This workspace is suspended, so its requests are refused.");
  return budget_used_up && notice("bad", `The budget is spent, so requests are refused until ${format.time(budget_resets_at ?? 0)} UTC.`);
}
