// A workspace's balance and terms, and the entries behind the balance.

import { div, html } from "../ui/dom.js";
import * as format from "../ui/format.js";
import { badge, card, empty, facts, name, noted, stat, table } from "../ui/widgets.js";
import { loadPage } from "./paging.js";
import { labelOf, showSetting } from "./settings.js";
import { balanceStat, budgetStat } from "./standing.js";

/** @import { Credit, Workspace } from "./types.js" */

const KINDS = { credit: "Top-up", debit: "Debit", refund: "Refund" };
const TERMS = /** @type {const} */ (["metered", "discount", "models", "zero_retention", "requests_per_minute", "tokens_per_minute", "concurrent_requests"]);

/**
 * @param {import("./viewer.js").Visit} visit
 * @param {import("./api.js").Api} api The workspace's part of the API.
 * @param {Workspace} workspace
 * @param {string} advice What to do when there is no credit.
 */
export async function balanceSheet(visit, api, workspace, advice) {
  /** @type {{ rows: Credit[], pager: import("../ui/dom.js").Child }} */
  const { rows, pager } = await loadPage(visit, (page) => api.get("/credits", page));
  const stats = div(
    "stats",
    balanceStat(workspace, `Exactly ${format.exactMoney(workspace.balance)}`),
    budgetStat(workspace),
    stat("Credited", format.money(workspace.credited), "With refunds, less debits"),
    stat("Charged", format.money(workspace.charged), `Since ${format.date(workspace.created_at)}`),
  );
  const terms = facts(TERMS.map((term) => [labelOf(term), showSetting(term, workspace[term])]));
  const entries = card("Entries", null, rows.length > 0 ? creditTable(rows) : empty("wallet", "No top-ups yet", advice), pager);
  return [stats, div("sided", entries, card("Terms", null, div("padded", terms)))];
}

/** @param {Credit[]} credits */
function creditTable(credits) {
  /** @param {Credit} credit */
  const amount = ({ kind, amount }) => html("strong", { class: kind === "debit" ? "bad" : "good" }, `${kind === "debit" ? "" : "+"}${format.exactMoney(amount)}`);
  return table(
    [
      { title: "Entry", cell: (credit) => noted(badge(KINDS[credit.kind]), format.date(credit.time)) },
      { title: "Reference", cell: (credit) => name(credit.refund_of ?? credit.reference ?? format.NONE) },
      { title: "Amount", number: true, cell: amount },
    ],
    credits,
  );
}
