// Every workspace's statement for a month.

import { address } from "../shared/address.js";
import { LINES, chooseMonth } from "../shared/statement.js";
import { add } from "../ui/amounts.js";
import { div } from "../ui/dom.js";
import * as format from "../ui/format.js";
import { card, empty, heading, link, name, stat, table } from "../ui/widgets.js";

/** @import { Statement } from "../shared/types.js" */

const ROWS_SHOWN_MAX = 200;

/** @type {import("../shared/viewer.js").View} */
export const statements = {
  title: "Statements",
  icon: "file",
  async render(visit) {
    const { month, title, control } = chooseMonth(visit, visit.api, "statements");
    /** @type {Statement[]} */
    const all = await visit.api.list("/statements", { month });
    const top = heading("Statements", "Open a workspace, or export, for the exact amounts.", control);
    if (all.length === 0) return [top, card(title, null, empty("file", "No statements", "No workspace existed in this month."))];

    const totals = LINES.filter(([, , sign]) => sign).map(([line, label]) => stat(label, format.money(add(...all.map((it) => it[line]))), null));
    const list = table(
      [
        { title: "Workspace", cell: (it) => link(name(it.workspace), address("workspaces", { id: it.workspace_id, tab: "statement", month })) },
        ...LINES.map(([line, label]) => ({ title: label, number: true, cell: (/** @type {Statement} */ it) => format.money(it[line]) })),
      ],
      all.toSorted((a, b) => Number(b.charges) - Number(a.charges)).slice(0, ROWS_SHOWN_MAX),
      "blocks",
    );
    const rest = all.length > ROWS_SHOWN_MAX && div("padded muted small", `The export has the other ${format.count(all.length - ROWS_SHOWN_MAX)}.`);
    return [top, div("stats", ...totals), card(title, null, list, rest)];
  },
};
