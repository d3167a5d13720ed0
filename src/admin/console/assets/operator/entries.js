// Credits, debits and refunds. Each is confirmed with its amount, its workspace and the balance that it leaves.

import { readAmount } from "../shared/settings.js";
import { openWrite } from "../shared/write.js";
import { add, negate } from "../ui/amounts.js";
import { div, html } from "../ui/dom.js";
import { exactMoney } from "../ui/format.js";
import { Problem, input } from "../ui/forms.js";
import { facts, notice } from "../ui/widgets.js";

/** @import { Api } from "../shared/api.js" */
/** @import { Charge, Workspace } from "../shared/types.js" */
/** @import { Visit } from "../shared/viewer.js" */
/** @typedef {{ repeated: boolean, balance: string }} Entered */

export const CREDIT = { title: "Add credit", verb: "Credit", done: "credited to", path: "/credits", takes: false, example: "an invoice number" };
export const DEBIT = { title: "Debit", verb: "Debit", done: "debited from", path: "/debits", takes: true, example: "the credit that it corrects" };

/**
 * @param {Visit} visit
 * @param {Api} api The workspace's part of the API.
 * @param {Workspace} workspace
 * @param {typeof CREDIT} entry
 */
export function moveMoney(visit, api, workspace, { title, verb, done, path, takes, example }) {
  openWrite(visit, {
    title,
    target: workspace.name,
    action: "Continue",
    fields: [
      input("Amount (USD)", { name: "amount", inputmode: "decimal", required: true, placeholder: "50.00" }),
      input("Reference", { name: "reference", placeholder: `Optional, such as ${example}` }, "The workspace sees it. A reference is entered only once."),
    ],
    async review(typed) {
      const amount = readAmount(typed.amount, "amount");
      if (amount === "0") throw new Problem("`amount` must be more than zero.", "amount");
      /** @type {Workspace} */
      const { balance, metered } = await api.get("");
      const after = add(balance, takes ? negate(amount) : amount);
      const figures = facts([!!typed.reference && ["Reference", typed.reference], ["Balance now", exactMoney(balance)], ["Balance after", html("strong", {}, exactMoney(after))]]);
      const warning = metered && Number(after) <= 0 && notice("warn", "With this balance, its requests are refused.");
      return { action: `${verb} ${exactMoney(amount)}`, body: [div("amount", `${takes ? "-" : "+"}${exactMoney(amount)}`), figures, warning] };
    },
    async send(typed) {
      const amount = readAmount(typed.amount, "amount");
      return report(await api.send("POST", path, { amount, reference: typed.reference || null }), amount, `${done} ${workspace.name}`);
    },
  });
}

/**
 * @param {Visit} visit
 * @param {Api} api The workspace's part of the API.
 * @param {string} workspace Its name.
 * @param {Charge} charge
 */
export function refund(visit, api, workspace, { request_id, cost }) {
  openWrite(visit, {
    title: "Refund this charge?",
    target: workspace,
    action: `Refund ${exactMoney(cost)}`,
    fields: [html("p", {}, "The cost of ", html("code", {}, request_id), " goes back to the balance. The charge stays in the ledger, marked as refunded.")],
    send: async () => report(await api.send("POST", "/refunds", { request_id }), cost, `refunded to ${workspace}`),
  });
}

/**
 * @param {Entered} entered
 * @param {string} amount
 * @param {string} deed
 */
function report({ repeated, balance }, amount, deed) {
  const said = repeated ? `had already been ${deed}, and was not entered again.` : `was ${deed}. Its balance is ${exactMoney(balance)}.`;
  return { said: `${exactMoney(amount)} ${said}` };
}
