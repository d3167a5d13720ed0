// A workspace's balance, and the top-ups and refunds behind it.

import { div, html } from "../ui/dom.js";
import * as format from "../ui/format.js";
import { badge, empty, name, stat, table } from "../ui/widgets.js";
import { paged } from "./paging.js";

/** @import { Credit, Workspace } from "./types.js" */

const PAGE_ROWS = 25;

/** @param {Workspace} workspace */
export function creditStats(workspace) {
  const limits = [
    workspace.requests_per_minute && `${format.compact(workspace.requests_per_minute)} requests/min`,
    workspace.tokens_per_minute && `${format.compact(workspace.tokens_per_minute)} tokens/min`,
    workspace.concurrent_requests && `${format.compact(workspace.concurrent_requests)} at once`,
  ].filter(Boolean);
  return div(
    "stats",
    workspace.metered
      ? stat("Balance", format.money(workspace.balance), `Exactly ${format.exactMoney(workspace.balance)}`)
      : stat("Balance", "Unmetered", "No credit is needed"),
    stat("Credited", format.money(workspace.credited), "Top-ups and refunds"),
    stat("Charged", format.money(workspace.charged), `Since ${format.date(workspace.created_at)}`),
    stat("Rate limits", limits.length > 0 ? "Limited" : "None", limits.join(", ") || "As fast as capacity allows"),
  );
}

/**
 * @param {import("./api.js").Api} api The workspace's part of the API.
 * @param {string} advice What to do when there is no credit.
 */
export async function creditList(api, advice) {
  const list = await paged(
    (cursor) => api.get("/credits", { cursor, limit: PAGE_ROWS }),
    (/** @type {Credit[]} */ credits) => (credits.length > 0 ? creditTable(credits) : empty("wallet", "No top-ups yet", advice)),
  );
  list.prepend(html("header", {}, html("h2", {}, "Top-ups and refunds")));
  return list;
}

/** @param {Credit[]} credits */
function creditTable(credits) {
  return table(
    [
      { title: "Date", cell: (credit) => format.date(credit.time) },
      { title: "Kind", hide: "narrow", cell: (credit) => badge(credit.refund_of ? "Refund" : "Top-up") },
      { title: "Reference", cell: (credit) => name(credit.refund_of ?? credit.reference ?? format.NONE) },
      { title: "Amount", number: true, cell: (credit) => html("strong", { class: "good" }, `+${format.exactMoney(credit.amount)}`) },
    ],
    credits,
  );
}
