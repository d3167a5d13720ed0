// One request as the operator sees it, with its attempts on a timeline.

import { address } from "../shared/address.js";
import { explainMiss, findRequest, noSuchRequest, outcomeBadge, requestCards, requestStats } from "../shared/request.js";
import { div, html } from "../ui/dom.js";
import * as format from "../ui/format.js";
import { button, card, heading, link, name } from "../ui/widgets.js";
import { refund } from "./entries.js";

/** @import { Attempt, RequestRecord } from "../shared/types.js" */

/** @type {Record<string, string>} */
const REASONS = {
  fastest: "the fastest route",
  affinity: "it had seen the prompt",
  measuring: "its speed was being measured",
  overflow: "as overflow",
  last_resort: "as the last resort",
};

/**
 * @param {import("../shared/viewer.js").Visit} visit
 * @param {string} id
 */
export async function showRequest(visit, id) {
  const request = await findRequest(visit.api, id);
  if (!request) return [heading("Request", html("code", {}, id)), noSuchRequest()];
  const { workspace = "", workspace_id, attempts = [] } = request;
  const api = visit.api.within(`/workspaces/${workspace_id}`);
  const { charge, cards } = await requestCards(api, request, [["Workspace", link(workspace, address("workspaces", { id: workspace_id }))]]);
  const isRefundable = charge && !charge.refunded && Number(charge.cost) > 0;
  const untimed = request.source === "charge" && div("muted small", "The times of its attempts were not kept");
  return [
    heading("Request", html("code", {}, request.request_id), isRefundable && button("Refund", () => refund(visit, api, workspace, charge))),
    requestStats(request),
    attempts.length > 0 && card("Timeline", untimed, div("padded timeline", ...attempts.flatMap((attempt) => attemptRow(request, attempt)))),
    cards,
  ];
}

/**
 * @param {RequestRecord} request
 * @param {Attempt} attempt
 */
function attemptRow(request, attempt) {
  const { start_ms, first_token_ms, predicted_ms, duration_ms, reason, cause, status, engine_error, repairs } = attempt;
  const isTimed = start_ms !== undefined && duration_ms !== undefined;
  const notes = [
    isTimed && `${format.duration(start_ms)} to ${format.duration(start_ms + duration_ms)}`,
    typeof first_token_ms === "number" && `first token after ${format.duration(first_token_ms)}`,
    typeof predicted_ms === "number" && `${format.duration(predicted_ms)} predicted`,
    status && status !== 200 && `HTTP ${status}`,
    ...[cause, engine_error, ...(repairs ?? []).map((repair) => `repaired ${repair}`)].map((term) => term?.replaceAll("_", " ")),
    `cost you ${format.exactMoney(attempt.cost)}`,
  ];
  const why = [format.words(attempt.purpose), reason && (REASONS[reason] ?? reason)].filter(Boolean).join(": ");
  const miss = explainMiss(attempt);
  return [
    div("", div("row", html("strong", {}, name(attempt.route)), outcomeBadge(attempt.outcome)), div("muted small", why)),
    div("", isTimed && track(request, attempt, start_ms, duration_ms), div("muted small", format.sentence(notes.filter(Boolean).join(" · "))), miss && div("muted small", `Cache miss: ${miss}`)),
  ];
}

/**
 * The pale part of the bar is the wait for the first token.
 * @param {RequestRecord} request
 * @param {Attempt} attempt
 * @param {number} start
 * @param {number} duration
 */
function track(request, { outcome, first_token_ms }, start, duration) {
  const whole = Math.max(request.duration_ms, start + duration, 1);
  /** @type {(from: number, to: number, style?: string) => HTMLElement} */
  const span = (from, to, style) => {
    const bar = html("span", { class: style });
    Object.assign(bar.style, { left: `${(100 * (start + from)) / whole}%`, width: `${(100 * (to - from)) / whole}%` });
    return bar;
  };
  const tone = { finished: "good", failed: "bad" }[outcome] ?? "muted";
  return div(`track ${tone}`, span(0, first_token_ms ?? duration, "waiting"), typeof first_token_ms === "number" && span(first_token_ms, duration));
}
