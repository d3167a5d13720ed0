// Shows the view that the address names, keeps it fresh, and says when it is not.

import { now } from "../ui/clock.js";
import { closeDialogs } from "../ui/dialogs.js";
import { div, fill, html } from "../ui/dom.js";
import { isInUse, replaceAround, replaceContent } from "../ui/focus.js";
import * as format from "../ui/format.js";
import { explain } from "../ui/forms.js";
import { button, empty, heading } from "../ui/widgets.js";
import { address, currentPlace } from "./address.js";

/** @import { Child, IconName } from "../ui/dom.js" */
/** @import { Query } from "./address.js" */
/** @import { Api } from "./api.js" */

/**
 * @typedef {object} Visit
 * @property {Api} api
 * @property {Record<string, string>} query The view's state, from the address.
 * @property {(changes: Query) => string} link The address of another state of this view.
 * @property {(address: string) => void} open
 * @property {(changes: Query, form?: Element) => void} change Moves to another state. `form` asked for it, and stays as it is.
 * @property {(changes: Query) => void} remember Notes a state that the view already shows.
 * @property {() => Promise<void>} reload
 */

/**
 * @typedef {object} View
 * @property {string} title
 * @property {IconName} icon
 * @property {(visit: Visit) => Promise<Child[]>} render
 * @property {number} [refreshMs]
 */

/** A refresh that takes longer than this marks the figures as old. */
const LATE_MS = 5000;

export class Viewer {
  #main = html("main", { class: "stack", tabindex: -1 });
  #warning = html("p", { class: "notice warn stale", "aria-live": "polite" });
  #age = html("footer", { class: "muted small" });
  element = div("content", this.#warning, this.#main, this.#age);

  #api;
  #views;
  #onShow;
  #listeners = new AbortController();
  /** Counts loads, so that a slow one cannot replace a later one. */
  #turn = 0;
  #timer = 0;
  #name = "";
  /** @type {number | null} */
  #loadedAt = null;

  /**
   * @param {Api} api
   * @param {Record<string, View>} views The first is the default.
   * @param {(name: string) => void} onShow
   */
  constructor(api, views, onShow) {
    this.#api = api;
    this.#views = views;
    this.#onShow = onShow;
  }

  start() {
    const { signal } = this.#listeners;
    // The browser would restore the scroll before the view has loaded.
    history.scrollRestoration = "manual";
    addEventListener("scrollend", () => this.#main.ariaBusy === "false" && history.replaceState({ top: scrollY }, ""), { signal });
    addEventListener("hashchange", () => this.#arrive(), { signal });
    document.addEventListener("visibilitychange", () => this.#main.ariaBusy === "false" && this.#refresh(), { signal });
    this.#arrive();
  }

  stop() {
    this.#listeners.abort();
    this.#beginTurn();
    closeDialogs();
  }

  /**
   * Opens an address, or loads it again if it is the present one.
   * @param {string} hash
   * @param {Element} [form]
   */
  open(hash, form) {
    if (hash !== location.hash) history.pushState(null, "", hash);
    this.#arrive(form);
  }

  /** @param {Element} [form] */
  async #arrive(form) {
    closeDialogs();
    const top = history.state?.top ?? 0;
    this.#loadedAt = null;
    if ((await this.#load({ form })) && !form) scrollTo({ top });
  }

  /** A hidden tab asks the gateway for nothing. */
  #refresh() {
    if (!document.hidden) this.#load({ quietly: true });
  }

  #beginTurn() {
    clearTimeout(this.#timer);
    return ++this.#turn;
  }

  /**
   * Resolves to false if a later load took its place.
   * @param {{ quietly?: boolean, form?: Element }} [how]
   */
  async #load({ quietly = false, form } = {}) {
    if (this.#listeners.signal.aborted) return false;
    const turn = this.#beginTurn();
    const place = currentPlace();
    const name = Object.hasOwn(this.#views, place.name) ? place.name : Object.keys(this.#views)[0];
    const view = this.#views[name];
    if (name !== this.#name) this.#enter(name);
    if (!quietly) this.#main.ariaBusy = "true";
    this.#timer = setTimeout(() => this.#warn("The gateway is slow to answer."), LATE_MS);

    const result = await view.render(this.#visit(name, place.query)).catch((error) => ({ error }));
    if (turn !== this.#turn) return false;
    clearTimeout(this.#timer);
    if ("error" in result) {
      this.#fail(view, result.error);
    } else if (quietly && isInUse(this.#main)) {
      this.#showAge(" Updates wait while you select or type.");
    } else {
      if (form) replaceAround(this.#main, result, form);
      else replaceContent(this.#main, result);
      this.#loadedAt = now();
      this.#showAge();
    }
    this.#main.ariaBusy = "false";
    if (view.refreshMs) this.#timer = setTimeout(() => this.#refresh(), view.refreshMs);
    return true;
  }

  /** @param {string} name */
  #enter(name) {
    this.#name = name;
    document.title = `${this.#views[name].title} · keln`;
    replaceContent(this.#main, [div("skeleton"), div("skeleton")]);
    this.#showAge();
    this.#onShow(name);
  }

  /**
   * @param {string} name
   * @param {Record<string, string>} query
   * @returns {Visit}
   */
  #visit(name, query) {
    /** @param {Query} changes */
    const link = (changes) => address(name, { ...currentPlace().query, ...changes });
    return {
      api: this.#api,
      query,
      link,
      open: (hash) => this.open(hash),
      change: (changes, form) => this.open(link(changes), form),
      remember: (changes) => history.replaceState(history.state, "", link(changes)),
      reload: async () => void (await this.#load()),
    };
  }

  /**
   * Figures of the same address stay, under a warning.
   * @param {View} view
   * @param {unknown} error
   */
  #fail(view, error) {
    if (this.#loadedAt !== null) return this.#warn(explain(error));
    const retry = button("Try again", () => this.#load());
    replaceContent(this.#main, [heading(view.title, null), div("card", empty("alert", "This could not be loaded", explain(error), retry))]);
    this.#showAge();
  }

  /** @param {string} reason */
  #warn(reason) {
    const text = this.#loadedAt === null ? reason : `These figures are old, from ${format.time(this.#loadedAt)} UTC. ${reason}`;
    if (this.#warning.textContent !== text) fill(this.#warning, text);
  }

  #showAge(remark = "") {
    fill(this.#warning);
    fill(this.#age, this.#loadedAt !== null && `As of ${format.time(this.#loadedAt)} UTC.${remark}`);
    this.element.classList.toggle("paused", remark !== "");
  }
}
