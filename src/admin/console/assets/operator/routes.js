// Every route, live.

import { inform } from "../ui/dialogs.js";
import { div, html } from "../ui/dom.js";
import * as format from "../ui/format.js";
import { badge, card, empty, facts, heading, meter, name, noted, notice, stat, table } from "../ui/widgets.js";

/** @import { Route, Verification } from "../shared/types.js" */
/** @import { Tone } from "../ui/widgets.js" */

/** @type {Record<string, Tone>} */
const TONES = {
  healthy: "good",
  measuring: "good",
  full: "warn",
  cooling: "warn",
  suspected: "warn",
  checking: "warn",
  joining: "warn",
  ejected: "bad",
  excluded: "bad",
  reference: "good",
  pass: "good",
  disputed: "warn",
  fail: "bad",
};

const METHODS = { logprobs: "Logprobs", greedy: "Greedy text", fingerprint: "Fingerprint" };

/** @type {import("../shared/viewer.js").View} */
export const routes = {
  title: "Routes",
  icon: "pulse",
  refreshMs: 2000,
  async render({ api }) {
    /** @type {Route[]} */
    const all = await api.list("/routes");
    const title = heading("Routes", "As this gateway sees them. Counts run from its start.", div("live", badge("Live", "good")));
    if (all.length === 0) {
      return [title, div("card", empty("pulse", "No routes yet", "Add a model and its routes to keln.toml, then reload the gateway."))];
    }
    const byModel = [...Map.groupBy(all, (route) => route.model)];
    return [title, summary(all), ...byModel.map(([model, its]) => card(model, null, routeTable(its)))];
  },
};

/** @param {Route[]} all */
function summary(all) {
  /** @param {(route: Route) => number} figure */
  const sum = (figure) => all.reduce((total, route) => total + figure(route), 0);
  const troubled = sum((route) => Number(TONES[route.state] !== "good"));
  const attempts = sum(({ totals }) => totals.attempts);
  const hedges = sum(({ totals }) => totals.hedges);
  return div(
    "stats",
    troubled > 0
      ? stat("Healthy", `${all.length - troubled} of ${all.length}`, `${format.plural(troubled, "route")} to look at`, "warn")
      : stat("Healthy", `${all.length} of ${all.length}`, "Every route serves"),
    stat("In flight", format.count(sum((route) => route.in_flight)), `${format.count(sum(({ load }) => load?.waiting ?? 0))} waiting in engines`),
    stat("Hedges", format.count(hedges), `${format.percent(hedges / attempts || 0)} of ${format.plural(attempts, "attempt")}`),
    stat("Failovers", format.count(sum(({ totals }) => totals.failovers)), "Streams taken over"),
  );
}

/** @param {Route[]} its */
function routeTable(its) {
  return table(
    [
      { title: "Route", cell: (route) => noted(html("strong", {}, name(route.route)), [route.engine, route.overflow && "overflow"].filter(Boolean).join(" · ")) },
      { title: "State", cell: (route) => noted(toned(route.state), route.reason && div("note", format.sentence(route.reason))) },
      { title: "Load", cell: load },
      { title: "First token", number: true, cell: ({ ttft_ms }) => noted(format.duration(ttft_ms?.p50), ttft_ms && `p99 ${format.duration(ttft_ms.p99)}`) },
      { title: "Tokens/s", number: true, cell: ({ tokens_per_second: speed }) => (speed ? format.compact(speed.p50) : format.NONE) },
      { title: "Errors", number: true, cell: (route) => format.percent(route.error_rate) },
      { title: "Hedges", number: true, cell: ({ totals }) => format.count(totals.hedges) },
      { title: "Failovers", number: true, cell: ({ totals }) => format.count(totals.failovers) },
      { title: "Verification", cell: verification },
    ],
    its,
    "blocks routes",
  );
}

/** @param {string} state */
function toned(state) {
  return badge(format.words(state), TONES[state]);
}

/** @param {Route} route */
function load({ in_flight, max_concurrent, load }) {
  const cache = load?.kv_usage;
  const notes = [load?.waiting && `${load.waiting} waiting`, typeof cache === "number" && `KV cache ${Math.round(cache * 100)}%`];
  const own = max_concurrent ? div("row", meter(in_flight / max_concurrent), `${in_flight} of ${max_concurrent}`) : `${in_flight} in flight`;
  return noted(own, notes.filter(Boolean).join(" · "));
}

/** @param {Route} route */
function verification({ route, verification }) {
  const { verdict, overridden, checked_at } = verification;
  const click = () => inform(`Verification of ${route}`, evidence(verification));
  const opener = html("button", { class: "opener", title: "Show the evidence", click }, toned(verdict));
  return noted(opener, overridden ? "Set in the config" : checked_at && format.ago(checked_at));
}

/** @param {Verification} found */
function evidence(found) {
  const { obstacle, checked_at, tokens } = found;
  const comparison = "method" in found && found;
  const figures = facts([
    ["Verdict", toned(found.verdict)],
    comparison && ["Method", METHODS[comparison.method]],
    comparison && ["Distance", comparison.distance.toFixed(3)],
    comparison && ["Limit", comparison.limit.toFixed(3)],
    comparison && comparison.method !== "fingerprint" && ["Noise", comparison.noise.toFixed(3)],
    comparison && ["Compared", `${format.plural(comparison.tokens_compared, "token")} in ${format.plural(comparison.prompts, "answer")}`],
    found.prompt_surplus > 0 && ["Added to prompts", format.plural(found.prompt_surplus, "token")],
    found.explicit_system && ["System message", "Always sent"],
    ["Latest round", checked_at ? `${format.time(checked_at)} UTC` : "None"],
    tokens !== null && ["Its cost", format.plural(tokens, "token")],
  ]);
  const reason = found.reason || (found.verdict === "reference" && "the model's other routes are compared with this one");
  return [
    reason && html("p", {}, `${format.sentence(reason)}.`),
    obstacle && notice("warn", `No new verdict: ${obstacle}.`),
    figures,
  ];
}
