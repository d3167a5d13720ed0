// Numbers, money and time as people read them. Days and times are UTC, as in the ledger.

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
export const time = dates({ month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" });

const cents = dollars({});
const rounded = dollars({ notation: "compact", maximumSignificantDigits: 3 });
const belowCents = dollars({ maximumSignificantDigits: 2 });
const micros = dollars({ minimumFractionDigits: 6 });
const nanos = dollars({ maximumFractionDigits: 9 });

/**
 * To the cent, unless that would hide the amount.
 * @param {string | number} usd
 */
export function money(usd) {
  const amount = Number(usd);
  return amount !== 0 && Math.abs(amount) < 0.01 ? belowCents(amount) : cents(amount);
}

/** @param {number} usd */
export function axisMoney(usd) {
  return Number.isInteger(usd) ? rounded(usd) : money(usd);
}

/**
 * One request's cost, with a fixed number of places so that a column lines up.
 * @param {string} usd
 */
export function smallMoney(usd) {
  return micros(Number(usd));
}

/** @param {string | number} usd */
export function exactMoney(usd) {
  return nanos(Number(usd));
}

/** @param {number | null | undefined} ms */
export function duration(ms) {
  if (ms === null || ms === undefined) return NONE;
  return ms < 1000 ? `${Math.round(ms)} ms` : `${(ms / 1000).toFixed(1)} s`;
}

/** @param {string} when */
export function ago(when) {
  const minutes = Math.floor((Date.now() - Date.parse(when)) / 60_000);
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
