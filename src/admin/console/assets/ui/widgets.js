// The small parts that views are made of.

import { div, html, icon } from "./dom.js";
import * as format from "./format.js";

/** @import { Child, IconName } from "./dom.js" */
/** @typedef {"good" | "warn" | "bad" | "muted"} Tone */

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: Row) => Child} cell
 * @property {boolean} [number] Set flush right.
 * @property {"tiny" | "narrow" | "medium"} [hide] Left out of a table under 450, 620 or 860 px wide.
 */

/**
 * @param {string} title
 * @param {Child} subtitle
 * @param {Child[]} controls
 */
export function heading(title, subtitle, ...controls) {
  const text = div("", html("h1", { tabindex: -1 }, title), div("muted", subtitle));
  return html("header", { class: "heading" }, text, div("row", ...controls));
}

/**
 * @param {string} label
 * @param {string} href
 */
export function backLink(label, href) {
  return html("a", { class: "back muted", href }, icon("back"), label);
}

/**
 * @param {Child} label
 * @param {string} href
 */
export function link(label, href) {
  return html("a", { class: "link", href }, label);
}

/**
 * @param {Tone} tone
 * @param {Child[]} text
 */
export function notice(tone, ...text) {
  return html("p", { class: `notice ${tone}` }, ...text);
}

/**
 * @param {string} title
 * @param {Child} controls
 * @param {Child[]} body
 */
export function card(title, controls, ...body) {
  const header = html("header", {}, html("h2", {}, title), controls);
  return html("section", { class: "card" }, header, ...body);
}

/**
 * @param {string} label
 * @param {string} value
 * @param {Child} note
 * @param {Tone} [tone]
 */
export function stat(label, value, note, tone) {
  const figure = html("strong", { class: tone }, value);
  // A long figure shrinks, since one that wrapped would read as two.
  figure.style.setProperty("--length", String(value.length));
  return div("card stat", div("muted", label), figure, div("muted small", note));
}

/**
 * @param {string} text
 * @param {Tone} [tone]
 */
export function badge(text, tone = "muted") {
  return html("span", { class: `badge ${tone}` }, text);
}

/**
 * A name of any length. It wraps, because two names may differ only at their ends.
 * @param {string} text
 */
export function name(text) {
  return html("span", { class: "name" }, text);
}

/** @param {string} when */
export function moment(when) {
  return html("time", { datetime: when }, format.time(when));
}

/**
 * @param {Child} main
 * @param {Child} note
 */
export function noted(main, note) {
  return div("", main, note && div("muted small", note));
}

/**
 * @param {number} share From 0 to 1.
 * @param {string} [colour]
 */
export function meter(share, colour = "") {
  const level = html("span");
  level.style.width = `${Math.min(share || 0, 1) * 100}%`;
  return html("span", { class: `meter ${colour}` }, level);
}

/** @param {([Child, Child] | false)[]} pairs */
export function facts(pairs) {
  const items = pairs.flatMap((pair) => (pair ? [html("dt", {}, pair[0]), html("dd", {}, pair[1])] : []));
  return html("dl", { class: "facts" }, ...items);
}

/**
 * @param {IconName} symbol
 * @param {string} title
 * @param {string} advice
 * @param {Child} [action]
 */
export function empty(symbol, title, advice, action) {
  return div("empty", icon(symbol), html("h2", {}, title), html("p", {}, advice), action);
}

/**
 * @param {string} label
 * @param {() => unknown} click
 * @param {{ kind?: "primary" | "quiet", symbol?: IconName, disabled?: boolean, subject?: string }} [options]
 *   `subject` tells the buttons of a list apart for a screen reader.
 */
export function button(label, click, { kind, symbol, disabled, subject } = {}) {
  const attributes = { type: "button", class: `button ${kind ?? ""}`, disabled, click, "aria-label": subject && `${label} ${subject}` };
  return html("button", attributes, symbol && icon(symbol), label);
}

/**
 * Browsers offer the clipboard only on HTTPS and localhost, so elsewhere this copies by selection.
 * @param {HTMLElement} source
 */
export function copyButton(source) {
  const copy = button("Copy", async () => {
    const bySelection = () => {
      getSelection()?.selectAllChildren(source);
      return document.execCommand("copy");
    };
    const copied = isSecureContext ? await navigator.clipboard.writeText(source.innerText).then(() => true, bySelection) : bySelection();
    copy.textContent = copied ? "Copied" : "Selected";
  });
  // The name keeps the focus here when the label has changed.
  copy.name = "copy";
  return copy;
}

/**
 * One choice among a few.
 * @template {string} Choice
 * @param {string} label
 * @param {Record<Choice, string>} choices
 * @param {string} chosen
 * @param {(choice: Choice) => unknown} choose
 */
export function segmented(label, choices, chosen, choose) {
  const buttons = /** @type {Choice[]} */ (Object.keys(choices)).map((choice) => {
    const click = () => {
      for (const other of buttons) other.ariaPressed = String(other === self);
      choose(choice);
    };
    const self = html("button", { type: "button", "aria-pressed": String(choice === chosen), click }, choices[choice]);
    return self;
  });
  return html("div", { class: "segmented", role: "group", "aria-label": label }, ...buttons);
}

/**
 * A click anywhere on a row follows its first link.
 * @template Row
 * @param {(Column<Row> | false)[]} wanted
 * @param {Row[]} rows
 * @param {string} [layout] With the class `blocks`, a narrow table shows each row as a block of labelled figures.
 */
export function table(wanted, rows, layout) {
  const columns = wanted.flatMap((column) => column || []);
  /** @param {Column<Row>} column */
  const style = ({ title, number, hide }) => ({ class: `${number ? "number" : ""} ${hide ? `hide-${hide}` : ""}`, "data-title": title });
  const head = html("tr", {}, ...columns.map((column) => html("th", style(column), column.title)));
  const body = html("tbody", {}, ...rows.map((row) => html("tr", {}, ...columns.map((column) => html("td", style(column), column.cell(row))))));
  body.addEventListener("click", ({ target }) => {
    if (!(target instanceof Element) || target.closest("a, button") || getSelection()?.type === "Range") return;
    target.closest("tr")?.querySelector("a")?.click();
  });
  return div("scroller", html("table", { class: layout }, html("thead", {}, head), body));
}
