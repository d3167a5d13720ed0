// All workspaces, or the one that the address names.

import { div, fill, html } from "../ui/dom.js";
import * as format from "../ui/format.js";
import { ask, input } from "../ui/forms.js";
import { badge, button, card, empty, heading, name, table } from "../ui/widgets.js";
import { settings, settingsFields, showWorkspace } from "./workspace.js";

/** @import { Workspace } from "../shared/types.js" */

const ROWS_SHOWN_MAX = 100;

/** @type {import("../shared/shell.js").View} */
export const workspaces = {
  title: "Workspaces",
  icon: "people",
  async render(visit) {
    if (visit.query.id) return showWorkspace(visit, Number(visit.query.id));
    /** @type {Workspace[]} */
    const all = await visit.api.list("/workspaces");
    /** @param {Record<string, string>} typed */
    async function create(typed) {
      /** @type {Workspace} */
      const made = await visit.api.send("POST", "/workspaces", { name: typed.name, ...settings(typed) });
      visit.change({ id: made.id, tab: "keys" });
    }
    const open = () => ask({ title: "New workspace", action: "Create workspace" }, [input("Name", { name: "name", required: true }), ...settingsFields()], create);
    return [
      heading("Workspaces", "Each has one balance, and any number of keys.", button("New workspace", open, { kind: "primary", symbol: "plus" })),
      all.length > 0 ? searchable(all) : div("card", empty("people", "No workspaces yet", "Make one for each person or team, then give it credit and a key.")),
    ];
  },
};

/** @param {Workspace[]} all */
function searchable(all) {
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
  const search = html("input", { type: "search", placeholder: "Search by name", "aria-label": "Search by name", input: show });
  show();
  return card(format.plural(all.length, "workspace"), search, results);
}

/** @param {Workspace[]} shown */
function workspaceTable(shown) {
  /** @param {Workspace} workspace */
  const balance = ({ metered, balance }) => (metered ? html("span", { class: Number(balance) <= 0 && "bad" }, format.money(balance)) : badge("Unmetered"));
  return table(
    [
      { title: "Name", cell: (it) => html("a", { class: "link", href: `#workspaces?id=${it.id}` }, html("strong", {}, name(it.name))) },
      { title: "Kind", hide: "narrow", cell: (it) => badge(format.words(it.kind)) },
      { title: "Balance", number: true, cell: balance },
      { title: "Credited", number: true, hide: "narrow", cell: (it) => format.money(it.credited) },
      { title: "Charged", number: true, cell: (it) => format.money(it.charged) },
      { title: "Created", number: true, hide: "narrow", cell: (it) => format.date(it.created_at) },
    ],
    shown,
  );
}
