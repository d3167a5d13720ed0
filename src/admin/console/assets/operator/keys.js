// Listing, making and revoking keys: a workspace's, or the admin keys.

import { div, html } from "../ui/dom.js";
import * as format from "../ui/format.js";
import { ask, inform, input } from "../ui/forms.js";
import { badge, button, empty, name, noted, table } from "../ui/widgets.js";

/** @import { Api } from "../shared/api.js" */
/** @import { Visit } from "../shared/shell.js" */
/** @import { Key } from "../shared/types.js" */

/**
 * @param {Visit} visit
 * @param {Api} owner The whole API for admin keys, or else a workspace's part.
 */
export async function keyList(visit, owner) {
  /** @type {Key[]} */
  const keys = await owner.list("/keys");
  if (keys.length === 0) return div("card", empty("key", "No keys yet", "A workspace needs a key to call models and to sign in."));
  const spends = owner !== visit.api;
  const list = table(
    [
      { title: "Key", cell: (key) => noted(html("strong", {}, name(key.name)), key.hint) },
      { title: "Status", cell: status },
      spends && { title: "Models", hide: "narrow", cell: (key) => name(key.models?.join(", ") ?? "All") },
      spends && { title: "Spent", number: true, cell: (key) => noted(format.money(key.spent), key.spend_cap && `of ${format.money(key.spend_cap)}`) },
      { title: "Created", number: true, hide: "narrow", cell: (key) => format.date(key.created_at) },
      { title: "", number: true, cell: (key) => !key.revoked_at && button("Revoke", () => revoke(visit, key), { kind: "quiet" }) },
    ],
    keys,
    "blocks",
  );
  return div("card", list);
}

/** @param {Key} key */
function status({ revoked_at, expires_at }) {
  if (revoked_at) return badge("Revoked");
  if (!expires_at) return badge("Active", "good");
  const lastMoment = Date.parse(expires_at) - 1;
  return lastMoment < Date.now() ? badge("Expired") : noted(badge("Active", "good"), `Through ${format.date(lastMoment)}`);
}

/**
 * @param {Visit} visit
 * @param {Key} key
 */
function revoke({ api, reload }, key) {
  const warning = html("p", {}, html("strong", {}, key.name), " stops working within a second. This cannot be undone.");
  ask({ title: "Revoke this key?", action: "Revoke key", danger: true }, [warning], () => api.send("DELETE", `/keys/${key.id}`).then(reload));
}

/**
 * @param {Visit} visit
 * @param {Api} owner
 */
export function newKeyButton(visit, owner) {
  const spends = owner !== visit.api;
  const fields = () => [
    input("Name", { name: "name", required: true, placeholder: spends ? "production" : "billing-system" }),
    spends && input("Spend cap (USD)", { name: "spend_cap", inputmode: "decimal", placeholder: "None" }),
    spends && input("Models", { name: "models", placeholder: "All" }, "Ids, with commas between."),
    input("Last day (UTC)", { name: "expires_at", type: "date" }, "Leave empty for a key that never expires."),
  ];
  /** @param {Record<string, string>} typed */
  async function create(typed) {
    /** @type {{ secret: string }} */
    const { secret } = await owner.send("POST", "/keys", {
      name: typed.name,
      spend_cap: typed.spend_cap || null,
      models: typed.models ? typed.models.split(/[\s,]+/).filter(Boolean) : null,
      expires_at: typed.expires_at || null,
    });
    showSecret(secret);
    visit.reload();
  }
  return button("New key", () => ask({ title: "New key", action: "Create key" }, fields(), create), { symbol: "plus" });
}

/** @param {string} secret */
function showSecret(secret) {
  const copy = button("Copy", async () => {
    await navigator.clipboard.writeText(secret);
    copy.textContent = "Copied";
  });
  const advice = html("p", { class: "muted" }, "Only its hash is stored, so it cannot be shown again.");
  // Browsers offer the clipboard only on HTTPS and localhost.
  inform("Copy the key now", [advice, html("pre", { class: "secret" }, secret)], isSecureContext && copy);
}
