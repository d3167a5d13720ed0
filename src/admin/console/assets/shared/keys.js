// The list of a workspace's keys, or of the admin keys.

import { div, html } from "../ui/dom.js";
import * as format from "../ui/format.js";
import { badge, button, empty, name, noted, table } from "../ui/widgets.js";
import { showSetting } from "./settings.js";

/** @import { Key } from "./types.js" */
/** @typedef {(key: Key) => Record<string, false | (() => unknown)> | null} Actions By their labels. */

/** @type {Record<Key["status"], [string, import("../ui/widgets.js").Tone]>} */
const STATUSES = {
  active: ["Active", "good"],
  revoked: ["Revoked", "muted"],
  expired: ["Expired", "muted"],
  cap_spent: ["Cap spent", "bad"],
  budget_spent: ["Budget spent", "bad"],
};

/**
 * A name for each key's id that tells it from the others.
 * @param {Key[]} keys
 */
export function keyLabels(keys) {
  const namesakes = Map.groupBy(keys, (key) => key.name);
  /** @param {Key} key */
  const label = (key) => {
    const marks = [namesakes.get(key.name)?.length !== 1 && key.hint, key.revoked_at && "revoked"].filter(Boolean);
    return marks.length > 0 ? `${key.name} (${marks.join(", ")})` : key.name;
  };
  return new Map(keys.map((key) => [key.id, label(key)]));
}

/**
 * @param {Key[]} keys
 * @param {Key | null} own The key that this page is signed in with.
 * @param {Actions} [actions]
 */
export function keyList(keys, own, actions) {
  if (keys.length === 0) return div("card", empty("key", "No keys yet", "A workspace needs a key to call models and to sign in."));
  const spends = keys[0].workspace_id !== null;
  const labels = keyLabels(keys);
  /** @param {Key} key */
  const title = (key) => noted(html("strong", {}, name(key.name)), name([key.hint, key.owner && "owner", key.id === own?.id && "in use here"].filter(Boolean).join(" · ")));
  /** @param {Key} key */
  const buttons = (key) => {
    const offered = Object.entries(actions?.(key) ?? {}).flatMap(([label, act]) => (act ? button(label, act, { kind: "quiet", subject: labels.get(key.id) }) : []));
    return offered.length > 0 && div("row actions", ...offered);
  };
  const list = table(
    [
      { title: "Key", cell: title },
      { title: "Status", cell: status },
      spends && { title: "Models", cell: (key) => name(showSetting("models", key.models)) },
      spends && { title: "Budget", number: true, cell: budget },
      spends && { title: "Spent in all", number: true, cell: (key) => noted(format.money(key.spent), key.spend_cap && `of ${format.exactMoney(key.spend_cap)}`) },
      !spends && { title: "Created", number: true, cell: (key) => format.date(key.created_at) },
      actions !== undefined && { title: "", cell: buttons },
    ],
    keys.toSorted((a, b) => Number(a.status === "revoked") - Number(b.status === "revoked")),
    "blocks",
  );
  return div("card", list);
}

/** @param {Key} key */
function status({ status, expires_at, previous_expires_at }) {
  const notes = [
    expires_at && `Through ${showSetting("expires_at", expires_at)}`,
    previous_expires_at && `The old secret works until ${format.time(previous_expires_at)} UTC`,
  ].flatMap((note) => (note && status !== "revoked" ? div("note", note) : []));
  return noted(badge(...STATUSES[status]), notes.length > 0 && div("", ...notes));
}

/** @param {Key} key */
function budget({ budget, budget_period, budget_spent }) {
  return budget === null ? format.NONE : noted(format.money(budget_spent ?? 0), `of ${format.exactMoney(budget)} a ${budget_period}`);
}
