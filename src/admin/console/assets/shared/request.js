// One request: its times, its cache and its charge. Nothing here knows of routes.

import { div, html } from "../ui/dom.js";
import * as format from "../ui/format.js";
import { badge, card, empty, facts, stat } from "../ui/widgets.js";

/** @import { Child } from "../ui/dom.js" */
/** @import { Api } from "./api.js" */
/** @import { CacheMiss, Charge, RequestRecord } from "./types.js" */

/** @type {Record<string, import("../ui/widgets.js").Tone>} */
const TONES = { completed: "good", finished: "good", client_left: "muted", cancelled: "muted", out_of_funds: "warn", rejected: "warn", rate_limited: "warn" };

/** @param {string} outcome Of a request or of an attempt. */
export function outcomeBadge(outcome) {
  return badge(format.words(outcome), TONES[outcome] ?? "bad");
}

/**
 * @param {Api} api
 * @param {string} id As it was typed.
 * @returns {Promise<RequestRecord | null>}
 */
export function findRequest(api, id) {
  return api.find(`/requests/${encodeURIComponent(id.trim())}`);
}

export function noSuchRequest() {
  return div("card", empty("search", "No such request", "Paste the whole id, from the reply or its x-request-id header. A request appears a moment after it ends."));
}

/** @param {CacheMiss} miss */
export function explainMiss({ cache_miss, changed_message }) {
  if (!cache_miss) return undefined;
  const changed = changed_message
    ? `The prompt changed after its first ${format.plural(changed_message, "message")}.`
    : "The tools or the first message changed, or the conversation is new to this gateway.";
  return {
    first_turn: "The conversation is new.",
    prompt_changed: changed,
    not_cached: "The prompt was unchanged, but the cache no longer held it.",
    another_route: "Another route had seen the conversation.",
    evicted: "The engine had dropped the conversation from its cache.",
  }[cache_miss];
}

/** @param {RequestRecord} request */
const isCharged = ({ source, charged }) => source === "charge" || charged;

/** @param {RequestRecord} request */
export function requestStats(request) {
  const { wait_ms, prompt_tokens, cached_tokens } = request;
  return div(
    "stats",
    stat("First token", format.duration(request.first_token_ms), typeof wait_ms === "number" && `${format.duration(wait_ms)} before work began`),
    stat("Duration", format.duration(request.duration_ms), "From arrival to the end"),
    stat("Cached", prompt_tokens ? format.percent((cached_tokens ?? 0) / prompt_tokens) : format.NONE, "Of the input"),
    stat("Cost", format.money(request.cost ?? 0), request.refunded ? "Refunded" : isCharged(request) ? "Charged" : "Not charged"),
  );
}

/**
 * @param {Api} api The part of the API of the request's workspace.
 * @param {RequestRecord} request
 * @param {[Child, Child][]} [more]
 */
export async function requestCards(api, request, more = []) {
  /** @type {[Charge[], import("./types.js").Key[]]} */
  const [[charge], keys] = await Promise.all([api.list("/charges", { request_id: request.request_id }), api.list("/keys")]);
  const key = keys.find(({ id }) => id === request.key_id);
  const miss = explainMiss(request);
  const details = facts([
    ["Time", `${format.time(request.time)} UTC`],
    ...more,
    key !== undefined && ["Key", `${key.name} (${key.hint})`],
    ["Model", request.model ?? format.NONE],
    ["Outcome", outcomeBadge(request.outcome)],
    !!request.error && ["Error", html("code", {}, request.error)],
    miss !== undefined && ["Cache miss", miss],
  ]);
  const absent = html("p", { class: "muted" }, isCharged(request) ? "It has been folded into its day's total." : "Nothing was charged.");
  return { charge, cards: div("columns", card("Details", null, div("padded", details)), card("Charge", null, div("padded", charge ? bill(charge) : absent))) };
}

/** @param {Charge} charge */
function bill(charge) {
  /**
   * @param {number} tokens
   * @param {string} price
   */
  const priced = (tokens, price) => `${format.count(tokens)} at ${format.exactMoney(price)} per million`;
  /** @param {string} label */
  const part = (label) => div("part", label);
  const lines = facts([
    ["Input", format.plural(charge.prompt_tokens, "token")],
    [part("Not cached"), priced(charge.prompt_tokens - charge.cached_tokens, charge.input_price)],
    [part("Cached"), priced(charge.cached_tokens, charge.cached_price)],
    ["Output", priced(charge.completion_tokens, charge.output_price)],
    charge.reasoning_tokens > 0 && [part("Reasoning"), format.count(charge.reasoning_tokens)],
    charge.searches > 0 && ["Searches", `${charge.searches} at ${format.exactMoney(charge.search_price)} per thousand`],
    ["Cost", html("strong", {}, format.exactMoney(charge.cost))],
  ]);
  return div("stack", lines, charge.estimated && html("p", { class: "muted small" }, "The gateway counted some of these tokens itself."));
}
