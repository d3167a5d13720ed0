// All workspaces, or the one that the address names.

import { address } from "../shared/address.js";
import { budgetUse } from "../shared/standing.js";
import { div, fill, html } from "../ui/dom.js";
import * as format from "../ui/format.js";
import { badge, button, card, empty, heading, link, name, noted, table } from "../ui/widgets.js";
import { createWorkspace } from "./terms.js";
import { showWorkspace } from "./workspace.js";

/** @import { Workspace } from "../shared/types.js" */

const ROWS_SHOWN_MAX = 100;

/** @type {import("../shared/viewer.js").View} */
export const workspaces = {
  title: "Workspaces",
  icon: "people",
  async render(visit) {
    if (visit.query.id) return showWorkspace(visit, Number(visit.query.id));
    /** @type {Workspace[]} */
    const all = await visit.api.list("/workspaces");
    return [
      heading("Workspaces", "Each has one balance, and any number of keys.", button("New workspace", () => createWorkspace(visit), { kind: "primary", symbol: "plus" })),
      all.length > 0 ? searchable(visit, all) : div("card", empty("people", "No workspaces yet", "Make one for each person or team, then give it credit and a key.")),
    ];
  },
};

/**
 * @param {import("../shared/viewer.js").Visit} visit
 * @param {Workspace[]} all
 */
function searchable(visit, all) {
  const byCharges = all.toSorted((a, b) => Number(b.charged) - Number(a.charged));
  const results = div("");
  function show() {
    const wanted = search.value.trim().toLowerCase();
    const found = byCharges.filter((workspace) => workspace.name.toLowerCase().includes(wanted));
    const hidden = found.length - ROWS_SHOWN_MAX;
    fill(
      results,
      found.length > 0 ? workspaceTable(found.slice(0, ROWS_SHOWN_MAX)) : empty("people", "No workspace matches", "Try a shorter part of its name."),
      hidden > 0 && div("padded muted small", `Search to find the other ${format.count(hidden)}.`),
    );
  }
  const search = html("input", { type: "search", placeholder: "Search by name", "aria-label": "Search by name", value: visit.query.search, input: show });
  search.addEventListener("input", () => visit.remember({ search: search.value }));
  show();
  return card(format.plural(all.length, "workspace"), search, results);
}

/** @param {Workspace[]} shown */
function workspaceTable(shown) {
  /** @param {Workspace} workspace */
  const title = ({ id, name: text, kind, suspended }) =>
    noted(link(html("strong", {}, name(text)), address("workspaces", { id })), suspended ? badge("Suspended", "bad") : format.words(kind));
  /** @param {Workspace} workspace */
  const balance = ({ metered, balance }) => noted(html("span", { class: metered && Number(balance) <= 0 && "bad" }, format.money(balance)), !metered && "Unmetered");
  /** @param {Workspace} it */
  const budget = (it) =>
    it.budget === null ? format.NONE : noted(html("span", { class: budgetUse(it).tone }, format.money(it.budget_spent ?? 0)), `of ${format.exactMoney(it.budget)} a ${it.budget_period}`);
  return table(
    [
      { title: "Name", cell: title },
      { title: "Balance", number: true, cell: balance },
      { title: "Budget", number: true, hide: "narrow", cell: budget },
      { title: "Credited", number: true, hide: "medium", cell: (it) => format.money(it.credited) },
      { title: "Charged", number: true, cell: (it) => format.money(it.charged) },
      { title: "Created", number: true, hide: "medium", cell: (it) => format.date(it.created_at) },
    ],
    shown,
  );
}
