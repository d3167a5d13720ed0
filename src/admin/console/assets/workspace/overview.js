// A workspace's first view.

import { period } from "../shared/period.js";
import { loadUsage, usageCharts, usageStats } from "../shared/usage.js";
import { div, html } from "../ui/dom.js";
import { empty, heading } from "../ui/widgets.js";

/** @import { Model, Session } from "../shared/types.js" */

/** @type {import("../shared/shell.js").View} */
export const overview = {
  title: "Overview",
  icon: "chart",
  async render(visit) {
    const { days, span, control } = period(visit);
    /** @type {Promise<Session>} */
    const session = visit.api.get("/workspace");
    const [{ workspace }, report] = await Promise.all([session, loadUsage(visit.api, span)]);
    return [
      heading("Overview", "Your balance, and where it goes. Days are in UTC.", control),
      usageStats(workspace, days, report),
      ...(report.model.length > 0 ? usageCharts(visit, days, report) : [firstRequest(await visit.api.list("/models"))]),
    ];
  },
};

/** @param {Model[]} models */
function firstRequest(models) {
  const body = JSON.stringify({ model: models[0]?.id ?? "MODEL", messages: [{ role: "user", content: "Hello" }] });
  const command = [
    `curl ${location.origin}/v1/chat/completions`,
    '-H "Authorization: Bearer $KELN_API_KEY"',
    '-H "Content-Type: application/json"',
    `-d '${body.replaceAll("'", "'\\''")}'`,
  ];
  const advice = "Point any OpenAI client at this gateway, or try it from a terminal.";
  return div("card", empty("chart", "No requests in this period", advice, html("pre", {}, command.join(" \\\n  "))));
}
