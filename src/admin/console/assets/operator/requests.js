// The last hour by model, and the search for one request.

import { div, html } from "../ui/dom.js";
import * as format from "../ui/format.js";
import { input, values } from "../ui/forms.js";
import { backLink, card, empty, heading, name, table } from "../ui/widgets.js";
import { showRequest } from "./request.js";

/** @import { Hour, Step } from "../shared/types.js" */

/** @type {import("../shared/viewer.js").View} */
export const requests = {
  title: "Requests",
  icon: "search",
  refreshMs: 10_000,
  async render(visit) {
    if (visit.query.id) return [backLink("Requests", "#requests"), ...(await showRequest(visit, visit.query.id))];
    /** @type {Hour[]} */
    const models = await visit.api.list("/last-hour");
    const search = html("form", { class: "finder" }, input("Request id", { name: "id", placeholder: "req_…", required: true }), html("button", { class: "button" }, "Find"));
    search.addEventListener("submit", (event) => {
      event.preventDefault();
      visit.change(values(search));
    });
    const idle = empty("pulse", "No requests in the last hour", "Each model appears here once it is asked.");
    return [
      heading("Requests", "Errors are requests that the service let down, as this gateway saw them."),
      search,
      card("The last hour", div("muted small", "Each bar is 5 minutes"), models.length > 0 ? hourTable(models) : idle),
    ];
  },
};

/** @param {Hour[]} models */
function hourTable(models) {
  /** @param {Hour} hour */
  const errors = ({ errors, requests }) => html("span", { class: errors > 0 && "bad" }, `${format.count(errors)} (${format.percent(errors / requests || 0)})`);
  return table(
    [
      { title: "Model", cell: ({ model }) => html("strong", {}, name(model)) },
      { title: "Requests", cell: (hour) => trend(format.count(hour.requests), hour.steps, (step) => step.requests, format.count, "series-1") },
      { title: "Errors", cell: (hour) => trend(errors(hour), hour.steps, (step) => step.errors, format.count, "bad") },
      ...(/** @type {const} */ (["p50", "p95"])).map((share) => ({
        title: `First token ${share}`,
        cell: (/** @type {Hour} */ hour) => trend(format.duration(hour.first_token_ms?.[share]), hour.steps, (step) => step.first_token_ms?.[share] ?? 0, format.duration, "series-3"),
      })),
    ],
    models.toSorted((a, b) => b.requests - a.requests),
    "blocks",
  );
}

/**
 * @param {import("../ui/dom.js").Child} total
 * @param {Step[]} steps
 * @param {(step: Step) => number} figure
 * @param {(value: number) => string} show
 * @param {string} colour
 */
function trend(total, steps, figure, show, colour) {
  const most = Math.max(...steps.map(figure));
  const labels = steps.map((step) => `${format.minute(step.time)}: ${show(figure(step))}`);
  const bars = steps.map((step, index) => {
    const bar = html("span", { title: labels[index], class: figure(step) === 0 && "none" });
    bar.style.height = `${(100 * figure(step)) / most || 0}%`;
    return bar;
  });
  return div("", total, html("div", { class: `trend ${colour}`, role: "img", "aria-label": labels.join(", ") }, ...bars));
}
