// Fields, and forms that say what is wrong in the words of their labels.

import { div, html } from "./dom.js";

/** @import { Attributes, Child } from "./dom.js" */
/** @typedef {Record<string, string>} Values The values of ticked boxes that share a name are on a line each. */
/** @typedef {[value: string, text: string]} Option */

/** An error that may belong to one field. */
export class Problem extends Error {
  /**
   * @param {string} message Names of fields stand in backticks, as in the API's errors.
   * @param {string} [field]
   */
  constructor(message, field) {
    super(message);
    this.field = field;
  }
}

/**
 * @param {string} label
 * @param {Attributes} attributes
 * @param {string} [hint]
 */
export function input(label, attributes, hint) {
  return field(label, html("input", { autocomplete: "off", spellcheck: "false", "data-label": label, ...attributes }), hint);
}

/**
 * A chosen value that is not among the options becomes one, so that nothing is in effect unseen.
 * @param {string} label
 * @param {string} name
 * @param {Option[]} options
 * @param {string} [chosen]
 * @param {string} [hint]
 */
export function select(label, name, options, chosen, hint) {
  const all = !chosen || options.some(([value]) => value === chosen) ? options : [...options, [chosen, chosen]];
  const items = all.map(([value, text]) => html("option", { value, selected: value === chosen }, text));
  return field(label, html("select", { name, "data-label": label }, ...items), hint);
}

/**
 * @param {string} label
 * @param {Attributes} attributes
 * @param {string} [hint]
 */
export function checkbox(label, attributes, hint) {
  const box = html("input", { type: "checkbox", "data-label": label, ...attributes });
  return html("label", { class: "check" }, box, div("", label, hint && div("muted small", hint)));
}

/**
 * @param {string} label
 * @param {string} name
 * @param {string[]} offered
 * @param {string[]} ticked
 * @param {string} hint
 */
export function checklist(label, name, offered, ticked, hint) {
  const boxes = [...new Set([...offered, ...ticked])].map((value) => checkbox(value, { name, value, checked: ticked.includes(value), "data-label": label }));
  return html("fieldset", { class: "field" }, html("legend", {}, label), div("checklist", ...boxes), div("muted small", hint));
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
  const data = new FormData(form);
  const names = [...form.querySelectorAll("[name]")].map((control) => control.getAttribute("name") ?? "");
  return Object.fromEntries(names.map((name) => [name, data.getAll(name).join("\n").trim()]));
}

/**
 * An error without the API's terms. A field of `form` is called by its label.
 * @param {unknown} error
 * @param {HTMLFormElement} [form]
 */
export function explain(error, form) {
  return (error instanceof Error ? error.message : String(error))
    .replace(/ See docs\/\S+$/, "")
    .replace(", or null for", ", or empty for")
    .replace(/`([^`]*)`/g, (_, name) => control(form, name)?.dataset.label?.replace(/ \(.*/, "") ?? name);
}

/**
 * @param {HTMLFormElement | undefined} form
 * @param {string} name
 * @returns {HTMLElement | null | undefined}
 */
function control(form, name) {
  return form?.querySelector(`[name="${CSS.escape(name)}"]`);
}

/**
 * A form that cannot be sent twice at once, and shows why it failed.
 * @param {Child[]} fields
 * @param {Child} actions
 * @param {(values: Values) => unknown} submit
 */
export function form(fields, actions, submit) {
  const problem = html("p", { class: "notice bad", role: "alert" });
  const element = html("form", { class: "stack" }, ...fields, problem, actions);
  element.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    problem.textContent = "";
    for (const marked of element.querySelectorAll("[aria-invalid]")) marked.ariaInvalid = null;
    try {
      await submit(values(element));
    } catch (error) {
      problem.textContent = explain(error, element);
      const culprit = error instanceof Problem && error.field && control(element, error.field);
      if (culprit) Object.assign(culprit, { ariaInvalid: "true" }).focus();
    }
    element.ariaBusy = null;
  });
  return element;
}

/**
 * A row of fields that takes effect as it is changed.
 * @param {Child[]} fields
 * @param {(values: Values, form: HTMLFormElement) => unknown} apply
 */
export function filters(fields, apply) {
  const element = html("form", { class: "filters" }, ...fields);
  element.addEventListener("change", () => apply(values(element), element));
  element.addEventListener("submit", (event) => event.preventDefault());
  return element;
}
