// Exporting old charges, and folding them into their daily totals.

import { saveFile } from "../shared/export.js";
import { openWrite } from "../shared/write.js";
import { now } from "../ui/clock.js";
import { div, html } from "../ui/dom.js";
import * as format from "../ui/format.js";
import { checkbox, filters, input } from "../ui/forms.js";
import { button, card, empty, facts, heading, moment, name, table } from "../ui/widgets.js";

/** @import { Fold } from "../shared/types.js" */
/** @import { Visit } from "../shared/viewer.js" */

const AGE_DAYS_DEFAULT = 90;
const AGE_DAYS_MIN = 7;

/** @param {number} days */
const daysAgo = (days) => format.isoDate(now() - days * format.DAY_MS);

/** @type {import("../shared/viewer.js").View} */
export const archive = {
  title: "Archive",
  icon: "box",
  async render(visit) {
    const before = format.isIsoDate(visit.query.before) ? visit.query.before : daysAgo(AGE_DAYS_DEFAULT);
    const latest = daysAgo(AGE_DAYS_MIN);
    /** @type {[{ charges: number, cost: string } | false, Fold[]]} */
    const [old, folds] = await Promise.all([before <= latest && visit.api.get("/foldable", { before }), visit.api.list("/folds")]);
    const date = input("Charges before (UTC)", { name: "before", type: "date", value: before, max: latest });
    const found = old && old.charges > 0
      ? empty("box", `${format.plural(old.charges, "charge")}, for ${format.money(old.cost)}`, "Balances, usage and statements stay as they are.", button("Export and fold", () => fold(visit, before), { kind: "primary" }))
      : empty("box", "Nothing to fold", old ? "No charge is that old." : `The charges of the last ${AGE_DAYS_MIN} days are always kept.`);
    return [
      heading("Archive", "Save old charges to a file, and keep only their daily totals. Nothing is removed unless you do it."),
      filters([date], (typed, form) => visit.change(typed, form)),
      div("card", found),
      folds.length > 0 && card("Folded so far", null, foldTable(folds)),
    ];
  },
};

/**
 * @param {Visit} visit
 * @param {string} before
 */
function fold(visit, before) {
  let sha256 = "";
  openWrite(visit, {
    title: "Fold old charges",
    target: `Charges of all workspaces before ${format.date(before)}`,
    action: "Export",
    fields: [html("p", {}, "First the oldest charges are saved to a file, at most 100,000 at a time. Nothing is removed until you confirm.")],
    async review() {
      const { body, headers } = await visit.api.fetchFile("/foldable.csv", { before });
      sha256 = headers.get("etag")?.match(/[\da-f]{64}/)?.[0] ?? "";
      const file = `charges-before-${before}-${sha256.slice(0, 8)}.csv`;
      saveFile(body, file);
      const effect = html("p", {}, "The charges in this file will be removed from the ledger. They can then be neither listed nor refunded.");
      return { action: "Fold charges", body: [facts([["File", file]]), effect, checkbox("I have saved the file", { required: true })] };
    },
    async send() {
      /** @type {Fold & { remaining: number }} */
      const { charges, cost, remaining } = await visit.api.send("POST", "/folds", { before, sha256 });
      return { said: `Folded ${format.plural(charges, "charge")}, for ${format.exactMoney(cost)}.${remaining > 0 ? ` Repeat for the other ${format.count(remaining)}.` : ""}` };
    },
  });
}

/** @param {Fold[]} folds */
function foldTable(folds) {
  return table(
    [
      { title: "Time (UTC)", cell: ({ time }) => moment(time) },
      { title: "Before", hide: "narrow", cell: ({ before }) => format.date(before) },
      { title: "The file's SHA-256", hide: "narrow", cell: ({ sha256 }) => html("code", {}, name(sha256)) },
      { title: "Charges", number: true, cell: ({ charges }) => format.count(charges) },
      { title: "Cost", number: true, cell: ({ cost }) => format.money(cost) },
    ],
    folds,
  );
}
