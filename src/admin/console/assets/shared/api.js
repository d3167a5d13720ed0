// Calls the JSON API. The key travels only in a header, and is forgotten when the tab closes.

import { setClock } from "../ui/clock.js";
import { html } from "../ui/dom.js";

const KEY_ITEM = "keln.key";

/** @typedef {Record<string, string | number | null | undefined>} Query */

export class Api {
  /** Called when the gateway no longer accepts the key. */
  onRefused = () => {};

  /** @param {string} root */
  constructor(root) {
    this.root = root;
  }

  /**
   * The part of the API under `path`.
   * @param {string} path
   */
  within(path) {
    return Object.assign(new Api(this.root + path), { onRefused: this.onRefused });
  }

  get key() {
    return sessionStorage.getItem(KEY_ITEM) ?? "";
  }

  set key(key) {
    sessionStorage.setItem(KEY_ITEM, key);
  }

  /**
   * @template Reply
   * @param {string} path
   * @param {Query} [query]
   * @returns {Promise<Reply>}
   */
  async get(path, query) {
    return (await this.#call("GET", path + search(query))).json();
  }

  /**
   * @template Row
   * @param {string} path
   * @param {Query} [query]
   * @returns {Promise<Row[]>}
   */
  async list(path, query) {
    /** @type {{ data: Row[] }} */
    const { data } = await this.get(path, query);
    return data;
  }

  /**
   * @template Reply
   * @param {"POST" | "PATCH" | "DELETE"} method
   * @param {string} path
   * @param {object} [body]
   * @returns {Promise<Reply>}
   */
  async send(method, path, body) {
    return (await this.#call(method, path, body && JSON.stringify(body))).json();
  }

  /**
   * @param {string} file
   * @param {Query} query
   */
  async download(file, query) {
    const reply = await this.#call("GET", `/${file}${search(query)}`);
    const href = URL.createObjectURL(await reply.blob());
    html("a", { href, download: file }).click();
    URL.revokeObjectURL(href);
  }

  /**
   * @param {string} method
   * @param {string} path
   * @param {string} [body]
   */
  async #call(method, path, body) {
    // A pasted key may hold characters that a header cannot.
    const headers = { authorization: `Bearer ${encodeURIComponent(this.key)}`, "content-type": "application/json" };
    const reply = await fetch(this.root + path, { method, headers, body }).catch(() => {
      throw new Error("The gateway cannot be reached. Check your connection.");
    });
    setClock(reply.headers.get("date"));
    if (reply.ok) return reply;
    if (reply.status === 401) this.onRefused();
    const problem = await reply.json().catch(() => null);
    throw new Error(problem?.error?.message ?? `The gateway answered with HTTP ${reply.status}.`);
  }
}

/** @param {Query} [query] */
export function search(query = {}) {
  const given = Object.entries(query).flatMap(([name, value]) => (value ? [[name, String(value)]] : []));
  return given.length > 0 ? `?${new URLSearchParams(given)}` : "";
}
