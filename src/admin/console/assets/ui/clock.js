// The gateway's time. The browser's own clock may be wrong by days.

let aheadMs = 0;

/** @param {string | null} date The `Date` header of a reply. */
export function setClock(date) {
  if (date) aheadMs = Date.parse(date) - Date.now();
}

export function now() {
  return Date.now() + aheadMs;
}
