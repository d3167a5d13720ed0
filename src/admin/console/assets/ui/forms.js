// Fields, forms and the dialogs that hold them.

import { div, html } from "./dom.js";
import { button } from "./widgets.js";

/** @import { Attributes, Child } from "./dom.js" */
/** @typedef {Record<string, string>} Values */

/**
 * @param {string} label
 * @param {Attributes} attributes
 * @param {string} [hint]
 */
export function input(label, attributes, hint) {
  return field(label, html("input", { autocomplete: "off", spellcheck: "false", ...attributes }), hint);
}

/**
 * @param {string} label
 * @param {string} name
 * @param {[value: string, text: string][]} options
 * @param {string} [chosen]
 */
export function select(label, name, options, chosen) {
  const items = options.map(([value, text]) => html("option", { value, selected: value === chosen }, text));
  return field(label, html("select", { name }, ...items));
}

/**
 * @param {string} label
 * @param {Element} control
 * @param {string} [hint]
 */
function field(label, control, hint) {
  const note = hint && html("span", { class: "muted small" }, hint);
  return html("label", { class: "field" }, html("span", {}, label), control, note);
}

/**
 * @param {HTMLFormElement} form
 * @returns {Values}
 */
export function values(form) {
  return Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, String(value).trim()]));
}

/** @param {unknown} error */
export function explain(error) {
  return error instanceof Error ? error.message : String(error);
}

/**
 * A form that cannot be sent twice at once, and shows why it failed.
 * @param {Child[]} fields
 * @param {Child} actions
 * @param {(values: Values) => Promise<unknown>} submit
 */
export function form(fields, actions, submit) {
  const problem = html("p", { class: "notice bad", role: "alert" });
  const element = html("form", { class: "stack" }, ...fields, problem, actions);
  element.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    problem.textContent = "";
    try {
      await submit(values(element));
    } catch (error) {
      problem.textContent = explain(error);
    }
    element.ariaBusy = null;
  });
  return element;
}

/**
 * @param {string} title
 * @param {Child[]} body
 * @param {Child[]} actions
 */
export function inform(title, body, ...actions) {
  const footer = html("footer", { class: "row" }, ...actions, button("Done", () => dialog.close(), { kind: "primary" }));
  const dialog = open(title, ...body, footer);
  return dialog;
}

/**
 * A dialog that stays open until `submit` succeeds or it is cancelled.
 * @param {{ title: string, action: string, danger?: boolean }} wording
 * @param {Child[]} fields
 * @param {(values: Values) => Promise<unknown>} submit
 */
export function ask({ title, action, danger }, fields, submit) {
  const confirm = html("button", { class: `button ${danger ? "danger" : "primary"}` }, action);
  const footer = html("footer", { class: "row" }, button("Cancel", () => dialog.close()), confirm);
  const dialog = open(title, form(fields, footer, (typed) => submit(typed).then(() => dialog.close())));
}

/**
 * @param {string} title
 * @param {Child[]} body
 */
function open(title, ...body) {
  const content = div("stack", html("h2", {}, title), ...body);
  const dialog = html("dialog", { "aria-label": title }, content);
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}
