// The settings of workspaces and keys: how each is entered, sent and shown.

import { parseAmount } from "../ui/amounts.js";
import * as format from "../ui/format.js";
import { Problem, checkbox, checklist, input, select } from "../ui/forms.js";

/** @import { Attributes, Child } from "../ui/dom.js" */
/** @import { Option, Values } from "../ui/forms.js" */

/**
 * @typedef {object} Setting
 * @property {string} label
 * @property {(name: string, value: any, hint: string | undefined, models: string[]) => Child} control
 * @property {(typed: string, name: string) => unknown} read
 * @property {(value: any) => string} show It is not given `null`.
 */

/**
 * @param {string} label
 * @param {Attributes} [attributes]
 * @returns {Setting}
 */
function text(label, attributes) {
  return { label, control: (name, value, hint) => input(label, { name, value: value ?? "", ...attributes }, hint), read: (typed) => typed || null, show: String };
}

/**
 * @param {string} label
 * @returns {Setting}
 */
function amount(label) {
  const { control } = text(`${label} (USD)`, { inputmode: "decimal", placeholder: "None" });
  return { label, control, read: (typed, name) => (typed ? readAmount(typed, name) : null), show: format.exactMoney };
}

/**
 * @param {string} label
 * @returns {Setting}
 */
function limit(label) {
  return { ...text(label, { type: "number", min: 1, placeholder: "No limit" }), read: (typed) => (typed ? Number(typed) : null), show: format.count };
}

/**
 * @param {string} label
 * @param {[value: string | boolean, text: string][]} options The first is the default.
 * @returns {Setting}
 */
function choice(label, options) {
  /** @type {Option[]} */
  const shown = options.map(([value, text]) => [String(value), text]);
  return {
    label,
    control: (name, value, hint) => select(label, name, shown, String(value ?? ""), hint),
    read: (typed) => options.find(([value]) => String(value) === typed)?.[0],
    show: (chosen) => options.find(([value]) => value === chosen)?.[1] ?? String(chosen),
  };
}

/**
 * @param {string} label
 * @returns {Setting}
 */
function flag(label) {
  return { label, control: (name, checked, hint) => checkbox(label, { name, checked }, hint), read: Boolean, show: (value) => (value ? "Yes" : "No") };
}

/** @type {Record<string, Setting>} */
const SETTINGS = {
  name: text("Name", { required: true }),
  kind: choice("Kind", [["personal", "Personal"], ["team", "Team"]]),
  metered: choice("Billing", [[true, "Prepaid: stops at zero"], [false, "Unmetered: never stops"]]),
  amount: amount("Amount"),
  budget: amount("Budget"),
  budget_period: choice("Budget period", [["month", "Each month"], ["week", "Each week"], ["day", "Each day"]]),
  spend_cap: amount("Spend cap"),
  low_balance: amount("Alert below"),
  discount: {
    label: "Discount",
    control: (name, value, hint) => input("Discount (%)", { name, value: Number(value) ? value : "", inputmode: "decimal", placeholder: "None" }, hint),
    read: (typed) => typed.replace(/\s*%$/, "") || "0",
    show: (percent) => `${percent}%`,
  },
  requests_per_minute: limit("Requests per minute"),
  tokens_per_minute: limit("Tokens per minute"),
  concurrent_requests: limit("Requests at once"),
  models: {
    label: "Models",
    control: (name, value, hint, models) => checklist("Models", name, models, value ?? [], hint ?? "Tick none to allow all."),
    read: (typed) => (typed ? typed.split("\n") : null),
    show: (ids) => ids.join(", "),
  },
  expires_at: {
    label: "Last day",
    control: (name, value, hint) => input("Last day (UTC)", { name, type: "date", value: value ? format.isoDate(lastMoment(value)) : "" }, hint),
    read: (typed) => typed || null,
    show: (end) => format.date(lastMoment(end)),
  },
  zero_retention: flag("Zero retention"),
  suspended: flag("Suspended"),
  owner: flag("Owner key"),
};

/** @param {string} end */
const lastMoment = (end) => Date.parse(end) - 1;

/**
 * @param {string} typed
 * @param {string} name
 */
export function readAmount(typed, name) {
  const parsed = parseAmount(typed);
  if (parsed === undefined) throw new Problem(`\`${name}\` must be in dollars, such as 50 or 12.50.`, name);
  return parsed;
}

/**
 * Gives a function that makes the field of a setting, filled in from `record`.
 * @param {Record<string, any>} record
 * @param {string[]} [models] The models to pick from.
 */
export function fieldsOf(record, models = []) {
  return (/** @type {string} */ name, /** @type {string | undefined} */ hint = undefined) => SETTINGS[name].control(name, record[name], hint, models);
}

/**
 * The body for the fields that were changed, and for no other.
 * @param {Values} typed
 * @param {Values} changed
 * @returns {Record<string, any>}
 */
export function bodyOf(typed, changed) {
  const body = Object.fromEntries(Object.entries(changed).map(([name, value]) => [name, SETTINGS[name].read(value, name)]));
  // A period means nothing without a budget.
  if (!typed.budget) delete body.budget_period;
  return body;
}

/** @param {string} name */
export function labelOf(name) {
  return SETTINGS[name]?.label ?? format.words(name);
}

/**
 * @param {string} name
 * @param {unknown} value
 * @returns {string}
 */
export function showSetting(name, value) {
  if (value === null || value === undefined) return name === "models" ? "All" : "None";
  return SETTINGS[name]?.show(value) ?? (typeof value === "object" ? describeAll(value) : String(value));
}

/** @param {object} settings */
function describeAll(settings) {
  const given = Object.entries(settings).filter(([, value]) => value !== null);
  return given.map(([name, value]) => `${labelOf(name)} ${showSetting(name, value)}`).join(", ") || "None";
}
