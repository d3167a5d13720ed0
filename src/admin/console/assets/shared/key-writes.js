// Making, changing, rotating and revoking keys, for the operator and for a workspace's owner.

import { inform, pin } from "../ui/dialogs.js";
import { div, html } from "../ui/dom.js";
import { select } from "../ui/forms.js";
import { button, copyButton, name, notice } from "../ui/widgets.js";
import { keyList } from "./keys.js";
import { bodyOf, fieldsOf, showSetting } from "./settings.js";
import { openWrite } from "./write.js";

/** @import { Option } from "../ui/forms.js" */
/** @import { Api } from "./api.js" */
/** @import { Key, Model, Workspace } from "./types.js" */
/** @import { Visit } from "./viewer.js" */

/**
 * @typedef {object} Ring
 * @property {Visit} visit
 * @property {Key[]} keys
 * @property {Key | null} own The key that this page is signed in with, if it is among them.
 * @property {Workspace | null} workspace Admin keys have none.
 * @property {string[]} models The models that a key can be given.
 */

/** @type {Option[]} */
const OVERLAPS = [["86400", "For a day"], ["3600", "For an hour"], ["604800", "For a week"], ["2592000", "For 30 days"], ["0", "Not at all"]];

/**
 * @param {Visit} visit
 * @param {Api} api The part of the API that lists and makes these keys.
 * @param {Pick<Ring, "own" | "workspace">} whose
 */
export async function manageKeys(visit, api, { own, workspace }) {
  /** @type {[Key[], Model[]]} */
  const [keys, models] = await Promise.all([api.list("/keys"), workspace ? api.list("/models") : []]);
  /** @type {Ring} */
  const ring = { visit, keys, own, workspace, models: models.map((model) => model.id) };
  const isFrozen = own?.owner === true && workspace?.suspended === true;
  /** @type {import("./keys.js").Actions} */
  const actions = (key) => {
    if (key.status === "revoked" || (own?.owner && key.owner && key.id !== own.id)) return null;
    return {
      Edit: !isFrozen && (() => edit(ring, key)),
      Rotate: !isFrozen && key.status !== "expired" && (() => rotate(ring, key)),
      Revoke: () => revoke(ring, key),
    };
  };
  return { control: button("New key", () => create(ring, api), { symbol: "plus", disabled: isFrozen }), list: keyList(keys, own, actions) };
}

/**
 * @param {Ring} ring
 * @param {Partial<Key>} key
 */
function fields({ own, workspace, models }, key) {
  const field = fieldsOf(key, models);
  /** @param {keyof Key["operator_limits"]} setting */
  const ceiling = (setting) => {
    const most = own?.owner && key.operator_limits?.[setting];
    return most ? `The operator allows no more than ${showSetting(setting, most)}.` : undefined;
  };
  const spends = workspace !== null && !key.owner;
  return [
    field("name"),
    spends && div("pair", field("budget", ceiling("budget")), field("budget_period")),
    div("pair", spends && field("spend_cap", ceiling("spend_cap") ?? "For the key's whole life."), field("expires_at", ceiling("expires_at") ?? "Empty for no end.")),
    workspace && field("models", ceiling("models")),
  ];
}

/**
 * @param {Ring} ring
 * @param {Key} key
 */
function target({ workspace }, key) {
  return `${key.name} (${key.hint})${workspace ? ` of ${workspace.name}` : ""}`;
}

/**
 * @param {Ring} ring
 * @param {Api} api
 */
function create(ring, api) {
  const { visit, own, workspace } = ring;
  const offersOwner = workspace !== null && own === null;
  openWrite(visit, {
    title: workspace ? "New key" : "New admin key",
    target: workspace?.name,
    action: "Create key",
    fields: [...fields(ring, {}), offersOwner && fieldsOf({})("owner", "It manages this workspace's keys, and has no budget or cap of its own.")],
    async send(typed, changed) {
      /** @type {Key & { secret: string }} */
      const key = await api.send("POST", "/keys", bodyOf(typed, changed));
      return { said: `Created the key ${key.name}.`, next: () => showSecret(target(ring, key), key.secret) };
    },
  });
}

/**
 * @param {Ring} ring
 * @param {Key} key
 */
function edit(ring, key) {
  const { visit } = ring;
  openWrite(visit, {
    title: "Edit key",
    target: target(ring, key),
    action: "Save",
    onlyChanges: true,
    fields: fields(ring, key),
    async send(typed, changed) {
      /** @type {Key} */
      const saved = await visit.api.send("PATCH", `/keys/${key.id}`, bodyOf(typed, changed));
      return { said: `Saved the key ${saved.name}.` };
    },
  });
}

/**
 * @param {Ring} ring
 * @param {Key} key
 */
function rotate(ring, key) {
  const { visit, own } = ring;
  openWrite(visit, {
    title: "Rotate key",
    target: target(ring, key),
    action: "Rotate key",
    fields: [html("p", {}, "The key gets a new secret, and keeps its limits and its spending."), select("The old secret goes on working", "overlap_seconds", OVERLAPS)],
    async send(typed) {
      /** @type {Key & { secret: string }} */
      const rotated = await visit.api.send("POST", `/keys/${key.id}/rotate`, { overlap_seconds: Number(typed.overlap_seconds) });
      if (key.id === own?.id) visit.api.key = rotated.secret;
      return { said: `Rotated the key ${key.name}.`, next: () => showSecret(target(ring, rotated), rotated.secret) };
    },
  });
}

/**
 * @param {Ring} ring
 * @param {Key} key
 */
function revoke(ring, key) {
  const { visit, keys, own, workspace } = ring;
  const isLastAdmin = !workspace && !keys.some((other) => other.id !== key.id && other.status === "active");
  openWrite(visit, {
    title: "Revoke this key?",
    target: target(ring, key),
    action: "Revoke key",
    danger: true,
    fields: [
      html("p", {}, "It stops working within a second. This cannot be undone."),
      key.id === own?.id && notice("warn", "You are signed in with this key, and will be signed out."),
      isLastAdmin && notice("warn", "It is the last admin key. Only the command keln key create --admin can make another."),
    ],
    async send() {
      await visit.api.send("DELETE", `/keys/${key.id}`);
      return { said: `Revoked the key ${key.name}.` };
    },
  });
}

/**
 * @param {string} whose
 * @param {string} secret
 */
function showSecret(whose, secret) {
  const text = html("pre", { class: "secret" }, secret);
  const advice = html("p", {}, "It cannot be shown again.");
  pin(inform("Copy the key now", [div("target muted", name(whose)), advice, text], copyButton(text)), true);
}
