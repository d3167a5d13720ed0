// Calls the JSON API. The key travels only in a header, and is forgotten when the tab closes.

import { setClock } from "../ui/clock.js";
import { Problem } from "../ui/forms.js";
import { search } from "./address.js";

/** @import { Query } from "./address.js" */

const KEY_ITEM = "keln.key";
/** A call is given up once the gateway has sent nothing for this long. */
const SILENCE_MS_MAX = 30_000;
/** The same for writes and exports, which may have more to do. */
const LONG_SILENCE_MS_MAX = 60_000;

export class ApiError extends Problem {
  /**
   * @param {number} status 0 if no whole reply came.
   * @param {string} message
   * @param {string} [field]
   */
  constructor(status, message, field) {
    super(message, field);
    this.status = status;
  }

  /** Whether the gateway has surely not done what was asked. */
  get isRefusal() {
    return this.status >= 400 && this.status < 500;
  }
}

export class Api {
  /**
   * Called when the gateway no longer accepts the key.
   * @type {(error: ApiError) => void}
   */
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
    return json(await this.#call(path + search(query), SILENCE_MS_MAX));
  }

  /**
   * Like `get`, with `null` for a record that does not exist.
   * @template Reply
   * @param {string} path
   * @returns {Promise<Reply | null>}
   */
  async find(path) {
    try {
      return await this.get(path);
    } catch (error) {
      if (error instanceof ApiError && error.status === 404) return null;
      throw error;
    }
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
   * A write keeps its id until the gateway has answered it. The same write is therefore done only once,
   * even if it is sent again from a new dialog or after a reload.
   * @template Reply
   * @param {"POST" | "PATCH" | "DELETE"} method
   * @param {string} path
   * @param {object} [fields]
   * @returns {Promise<Reply>}
   */
  async send(method, path, fields) {
    const body = fields && JSON.stringify(fields);
    const item = `keln.unanswered ${method} ${this.root}${path} ${body}`;
    const id = sessionStorage.getItem(item) ?? randomId();
    // A PATCH is harmless to repeat, and an old id would make the gateway skip it after a later change.
    if (method !== "PATCH") sessionStorage.setItem(item, id);
    try {
      const reply = await json(await this.#call(path, LONG_SILENCE_MS_MAX, { method, body, headers: { "idempotency-key": id } }));
      sessionStorage.removeItem(item);
      return reply;
    } catch (error) {
      // A refused key says nothing of an earlier try.
      if (error instanceof ApiError && error.isRefusal && error.status !== 401) sessionStorage.removeItem(item);
      throw error;
    }
  }

  /**
   * @param {string} path
   * @param {Query} query
   */
  fetchFile(path, query) {
    return this.#call(path + search(query), LONG_SILENCE_MS_MAX);
  }

  /**
   * @param {string} path
   * @param {number} silenceMs
   * @param {RequestInit} [request]
   */
  async #call(path, silenceMs, request = {}) {
    // A pasted key may hold characters that a header cannot.
    const headers = { authorization: `Bearer ${encodeURIComponent(this.key)}`, "content-type": "application/json", ...request.headers };
    const { reply, body } = await fetchWhole(this.root + path, silenceMs, { ...request, headers });
    setClock(reply.headers.get("date"));
    if (reply.ok) return { body, headers: reply.headers };
    const problem = (await json({ body }).catch(() => null))?.error;
    const error = new ApiError(reply.status, problem?.message ?? `The gateway answered with HTTP ${reply.status}.`, problem?.param);
    if (reply.status === 401) this.onRefused(error);
    throw error;
  }
}

/**
 * @param {string} url
 * @param {number} silenceMs
 * @param {RequestInit} request
 */
async function fetchWhole(url, silenceMs, request) {
  const patience = new AbortController();
  let timer = 0;
  const wait = () => {
    clearTimeout(timer);
    timer = setTimeout(() => patience.abort(), silenceMs);
  };
  const watched = new TransformStream({
    transform(piece, output) {
      wait();
      output.enqueue(piece);
    },
  });
  try {
    wait();
    const reply = await fetch(url, { ...request, signal: patience.signal });
    return { reply, body: await new Response(reply.body?.pipeThrough(watched)).blob() };
  } catch {
    throw new ApiError(0, patience.signal.aborted ? "The gateway did not answer in time." : "The gateway cannot be reached.");
  } finally {
    clearTimeout(timer);
  }
}

/** @param {{ body: Blob }} reply */
async function json({ body }) {
  try {
    return JSON.parse(await body.text());
  } catch {
    throw new ApiError(0, "The reply did not come from the gateway.");
  }
}

/** `crypto.randomUUID` is missing on plain HTTP. */
function randomId() {
  return Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, "0")).join("");
}
