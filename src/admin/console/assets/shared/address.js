// The part of the address after `#`: a view's name, and all of its state.

/** @typedef {Record<string, string | number | null | undefined>} Query */

export function currentPlace() {
  const [, name, query] = /^#?([^?]*)\??(.*)$/.exec(location.hash) ?? [];
  return { name, query: Object.fromEntries(new URLSearchParams(query)) };
}

/**
 * @param {string} view
 * @param {Query} [query]
 */
export function address(view, query) {
  return `#${view}${search(query)}`;
}

/** @param {Query} [query] */
export function search(query = {}) {
  const given = Object.entries(query).flatMap(([name, value]) => (value ? [[name, String(value)]] : []));
  return given.length > 0 ? `?${new URLSearchParams(given)}` : "";
}
