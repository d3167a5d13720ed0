// The alerts that the gateway has raised.

import { div } from "../ui/dom.js";
import * as format from "../ui/format.js";
import { badge, empty, heading, moment, name, table } from "../ui/widgets.js";
import { loadPage } from "./paging.js";

/** @import { Alert } from "./types.js" */

/** @type {Record<string, [string, import("../ui/widgets.js").Tone]>} */
const TYPES = {
  "budget.warning": ["Budget at 80%", "warn"],
  "budget.spent": ["Budget spent", "bad"],
  "balance.low": ["Low balance", "warn"],
  "balance.spent": ["Balance spent", "bad"],
  "route.ejected": ["Route ejected", "bad"],
  "route.excluded": ["Route excluded", "bad"],
};

/** @type {import("./viewer.js").View} */
export const alerts = {
  title: "Alerts",
  icon: "bell",
  refreshMs: 10_000,
  async render(visit) {
    /** @type {{ rows: Alert[], pager: import("../ui/dom.js").Child }} */
    const { rows, pager } = await loadPage(visit, (page) => visit.api.get("/alerts", page));
    const hasWebhook = rows.some(({ delivery }) => delivery && delivery !== "none");
    const list = table(
      [
        { title: "Alert", cell: ({ type }) => badge(...(TYPES[type] ?? [type])) },
        { title: "", cell: ({ message }) => name(message) },
        { title: "Time (UTC)", cell: ({ time }) => moment(time) },
        hasWebhook && { title: "Webhook", cell: ({ delivery = "none" }) => badge(format.words(delivery), delivery === "failed" ? "bad" : "muted") },
      ],
      rows,
      "blocks",
    );
    const none = empty("bell", "No alerts", "One is raised at 80% and 100% of a budget, and when a balance runs low.");
    return [heading("Alerts", "From the last 90 days, newest first."), div("card", rows.length > 0 ? list : none, pager)];
  },
};
