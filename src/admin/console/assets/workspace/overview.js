// A workspace's first view.

import { sampleCommand } from "../shared/setup.js";
import { standingNotice } from "../shared/standing.js";
import { usageSheet } from "../shared/usage.js";
import { div, html } from "../ui/dom.js";
import { empty, heading, link } from "../ui/widgets.js";

/** @import { Model, Session } from "../shared/types.js" */

/** @type {import("../shared/viewer.js").View} */
export const overview = {
  title: "Overview",
  icon: "chart",
  async render(visit) {
    /** @type {Session} */
    const { workspace } = await visit.api.get("/workspace");
    const { control, stats, charts } = await usageSheet(visit, visit.api, workspace);
    return [
      heading("Overview", "Your balance, and where it goes. Days are in UTC.", control),
      standingNotice(workspace),
      stats,
      ...(charts ?? [firstRequest(await visit.api.list("/models"))]),
    ];
  },
};

/** @param {Model[]} models Those that this key may use. */
function firstRequest(models) {
  const model = models.find(({ kind }) => kind === "chat") ?? models.at(0);
  const sample = model && div("stack", html("pre", {}, sampleCommand(location.origin, model)), link("Set up an SDK, Codex or Claude Code", "#models"));
  const advice = model ? "Put your key in KELN_API_KEY, and try it from a terminal." : "This key has no model that it may use.";
  return div("card", empty("chart", "No requests in this period", advice, sample));
}
