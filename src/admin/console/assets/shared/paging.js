// A long list, one page at a time. The address holds the cursors that lead to the page.

import { div, html } from "../ui/dom.js";
import { button } from "../ui/widgets.js";

/** @import { Child } from "../ui/dom.js" */

const PAGE_ROWS = 25;

/**
 * @template Row
 * @param {import("./viewer.js").Visit} visit
 * @param {(page: { cursor: string | undefined, limit: number }) => Promise<{ data: Row[], next: string | null }>} load
 * @returns {Promise<{ rows: Row[], pager: Child }>}
 */
export async function loadPage({ query, change }, load) {
  const trail = query.pages?.split(",") ?? [];
  const { data, next } = await load({ cursor: trail.at(-1), limit: PAGE_ROWS });
  const newer = button("Newer", () => change({ pages: trail.slice(0, -1).join() }), { disabled: trail.length === 0 });
  const older = button("Older", () => change({ pages: [...trail, next].join() }), { disabled: !next });
  const pager = html("footer", {}, div("muted small", `Page ${trail.length + 1}`), div("row", newer, older));
  return { rows: data, pager: (next !== null || trail.length > 0) && pager };
}
