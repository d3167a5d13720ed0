// Who changed what: entries, settings and keys.

import { address } from "../shared/address.js";
import { loadPage } from "../shared/paging.js";
import { labelOf, showSetting } from "../shared/settings.js";
import { div, html } from "../ui/dom.js";
import * as format from "../ui/format.js";
import { empty, heading, link, moment, name, noted, table } from "../ui/widgets.js";

/** @import { Change } from "../shared/types.js" */

/** @type {Record<string, string>} */
const ACTIONS = {
  create_workspace: "New workspace",
  update_workspace: "Settings",
  create_key: "New key",
  update_key: "Key edited",
  rotate_key: "Key rotated",
  revoke_key: "Key revoked",
};

/** @type {import("../shared/viewer.js").View} */
export const history = {
  title: "History",
  icon: "clock",
  render: async (visit) => [heading("History", "Every entry and change, with the key or command that made it."), await historyList(visit, visit.api)],
};

/**
 * @param {import("../shared/viewer.js").Visit} visit
 * @param {import("../shared/api.js").Api} api The whole API, or a workspace's part.
 */
export async function historyList(visit, api) {
  /** @type {{ rows: Change[], pager: import("../ui/dom.js").Child }} */
  const { rows, pager } = await loadPage(visit, (page) => api.get("/history", page));
  /** @param {Change} change */
  const workspace = ({ workspace, workspace_id: id }) => workspace && link(name(workspace), address("workspaces", { id, tab: "history" }));
  const list = table(
    [
      { title: "Change", cell: ({ action, key_name }) => noted(html("strong", {}, ACTIONS[action] ?? format.words(action)), key_name && name(key_name)) },
      api === visit.api && { title: "Workspace", cell: workspace },
      { title: "", cell: details },
      { title: "By", cell: ({ author }) => (author.key_id === null ? name(format.sentence(author.name)) : noted(name(author.name), "Key")) },
      { title: "Time (UTC)", cell: ({ time }) => moment(time) },
    ],
    rows,
    "blocks",
  );
  return div("card", rows.length > 0 ? list : empty("clock", "No changes yet", "Credits, settings and keys appear here as they are changed."), pager);
}

/** @param {Change} change */
function details({ action, changes }) {
  const isUpdate = action.startsWith("update_");
  const lines = Object.entries(changes).flatMap(([field, { from, to }]) => {
    // The row names a new record already, and what is off needs no mention.
    if (!isUpdate && (to === null || to === false || field === "name")) return [];
    const values = (isUpdate ? [from, to] : [to]).map((value) => showSetting(field, value));
    return html("span", { class: "name" }, html("span", { class: "muted" }, `${labelOf(field)} `), values.join(" → "));
  });
  return lines.length > 0 && div("", ...lines);
}
