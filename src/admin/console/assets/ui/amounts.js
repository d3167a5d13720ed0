// Exact arithmetic on dollars, for the figures that a write shows before it is sent.

const PLACES = 9;

/**
 * What was typed as a plain decimal, or nothing if it is not an amount. "1,5" is refused, since it may mean 1.5 or 15.
 * @param {string} typed
 */
export function parseAmount(typed) {
  const match = /^\$?\s*(\d*|[1-9]\d{0,2}(?:,\d{3})+)(?:\.(\d{0,9}))?$/.exec(typed);
  if (!match || !/\d/.test(typed)) return undefined;
  return decimal(nanos(`${match[1].replaceAll(",", "")}.${match[2] ?? ""}`));
}

/** @param {string[]} amounts */
export function add(...amounts) {
  return decimal(amounts.reduce((total, amount) => total + nanos(amount), 0n));
}

/** @param {string} amount */
export function negate(amount) {
  return decimal(-nanos(amount));
}

/** @param {string} amount */
function nanos(amount) {
  const [whole, fraction = ""] = amount.split(".");
  return BigInt(whole + fraction.padEnd(PLACES, "0"));
}

/** @param {bigint} nanos */
function decimal(nanos) {
  const digits = String(nanos < 0 ? -nanos : nanos).padStart(PLACES + 1, "0");
  return `${nanos < 0 ? "-" : ""}${digits.slice(0, -PLACES)}.${digits.slice(-PLACES)}`.replace(/\.?0*$/, "");
}
