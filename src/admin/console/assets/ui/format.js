// Numbers, money and time as people read them. Days and times are UTC, as in the ledger.

import { now } from "./clock.js";

export const NONE = "–";
export const DAY_MS = 86_400_000;

/** @param {Intl.NumberFormatOptions} options */
const numbers = (options) => new Intl.NumberFormat("en-US", options).format;
/** @param {Intl.NumberFormatOptions} options */
const dollars = (options) => numbers({ style: "currency", currency: "USD", ...options });

/** @param {Intl.DateTimeFormatOptions} options */
function dates(options) {
  const { format } = new Intl.DateTimeFormat("en-US", { timeZone: "UTC", ...options });
  return (/** @type {string | number} */ when) => format(new Date(when));
}

export const count = numbers({});
export const compact = numbers({ notation: "compact", maximumSignificantDigits: 3 });
export const percent = numbers({ style: "percent", maximumFractionDigits: 1 });

export const day = dates({ month: "short", day: "numeric" });
export const date = dates({ dateStyle: "medium" });
export const time = dates({ dateStyle: "medium", timeStyle: "medium", hourCycle: "h23" });
export const month = dates({ month: "long", year: "numeric" });
export const minute = dates({ timeStyle: "short", hourCycle: "h23" });

const PLACES_MAX = 9;
const withPlaces = Array.from({ length: PLACES_MAX + 1 }, (_, places) => dollars({ minimumFractionDigits: places, maximumFractionDigits: places }));
const upToPlaces = Array.from({ length: PLACES_MAX + 1 }, (_, places) => dollars({ maximumFractionDigits: Math.max(places, 2) }));
const rounded = dollars({ notation: "compact", maximumSignificantDigits: 3 });

/**
 * The decimal places that show three digits of an amount, and at least cents.
 * @param {string | number} usd
 */
function places(usd) {
  const size = Math.abs(Number(usd));
  return size === 0 ? 2 : Math.max(2, Math.min(2 - Math.floor(Math.log10(size)), PLACES_MAX));
}

/** @param {string | number} usd */
export function money(usd) {
  // A difference of two sums may leave a remainder far below the ledger's unit.
  const amount = Number(Number(usd).toFixed(PLACES_MAX)) || 0;
  return upToPlaces[places(amount)](amount);
}

/** @param {number} usd */
export function axisMoney(usd) {
  return Number.isInteger(usd) ? rounded(usd) : money(usd);
}

/**
 * A format that lines these amounts up, and shows the smallest of them.
 * @param {string[]} amounts
 */
export function moneyColumn(amounts) {
  const format = withPlaces[Math.max(2, ...amounts.map(places))];
  return (/** @type {string} */ usd) => format(Number(usd));
}

/**
 * A format that lines these amounts up, and rounds none of them.
 * @param {string[]} amounts
 */
export function exactColumn(amounts) {
  const format = withPlaces[Math.max(2, ...amounts.map((amount) => amount.split(".")[1]?.length ?? 0))];
  return (/** @type {string | number} */ usd) => format(/** @type {number} */ (usd));
}

/**
 * A string is formatted as a decimal, so no digit is lost.
 * @param {string | number} usd
 */
export function exactMoney(usd) {
  return upToPlaces[PLACES_MAX](/** @type {number} */ (usd));
}

/** @param {number | null | undefined} ms */
export function duration(ms) {
  if (ms === null || ms === undefined) return NONE;
  return ms < 1000 ? `${Math.round(ms)} ms` : `${(ms / 1000).toFixed(1)} s`;
}

/**
 * A day as the API and date fields write it.
 * @param {string | number} when
 */
export function isoDate(when) {
  return new Date(when).toISOString().slice(0, 10);
}

/** @param {string | undefined} text */
export function isIsoDate(text) {
  return text !== undefined && /^[1-8]\d{3}-/.test(text) && !Number.isNaN(Date.parse(text)) && isoDate(text) === text;
}

/** @param {string} when */
export function ago(when) {
  const minutes = Math.floor((now() - Date.parse(when)) / 60_000);
  if (minutes < 1) return "Just now";
  if (minutes < 60) return `${minutes} min ago`;
  return minutes < 48 * 60 ? `${Math.floor(minutes / 60)} h ago` : date(when);
}

/**
 * @param {number} amount
 * @param {string} noun
 */
export function plural(amount, noun) {
  return `${count(amount)} ${noun}${amount === 1 ? "" : "s"}`;
}

/** @param {string} text */
export function sentence(text) {
  return text.charAt(0).toUpperCase() + text.slice(1);
}

/**
 * `out_of_funds` as "Out of funds".
 * @param {string} identifier
 */
export function words(identifier) {
  return sentence(identifier.replaceAll("_", " "));
}
