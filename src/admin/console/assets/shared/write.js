// The dialog through which every change is made.

import { announce, dismiss, openDialog, pin } from "../ui/dialogs.js";
import { div, fill, html } from "../ui/dom.js";
import { explain, form, values } from "../ui/forms.js";
import { button, name } from "../ui/widgets.js";
import { ApiError } from "./api.js";

/** @import { Child } from "../ui/dom.js" */
/** @import { Values } from "../ui/forms.js" */

/**
 * @typedef {object} Write
 * @property {string} title
 * @property {string} [target] What it changes. Only a write that makes something new at the top level has none.
 * @property {string} action The button's label.
 * @property {boolean} [danger]
 * @property {boolean} [onlyChanges] With no field changed, there is nothing to send.
 * @property {Child[]} fields
 * @property {(typed: Values, changed: Values) => Review | false | Promise<Review | false>} [review] What to confirm first.
 * @property {(typed: Values, changed: Values) => Promise<Outcome>} send
 */

/** @typedef {{ action: string, body: Child[] }} Review */

/**
 * @typedef {object} Outcome
 * @property {string} said A sentence that says what happened.
 * @property {() => void} [next] Runs once the dialog has closed.
 */

/**
 * @param {import("./viewer.js").Visit} visit
 * @param {Write} write
 */
export function openWrite(visit, write) {
  const fields = html("fieldset", { class: "stack" }, ...write.fields);
  const summary = html("div", { class: "stack", tabindex: -1, hidden: true });
  const leave = button("Cancel", () => (reviewed && !isInDoubt ? showReview(false) : dismiss(dialog)));
  const confirm = html("button", { class: `button ${write.danger ? "danger" : "primary"}` }, write.action);
  // The second half of a double click must not confirm what the first half brought up.
  confirm.addEventListener("click", (event) => event.detail > 1 && event.preventDefault());
  const element = form([fields, summary], html("footer", { class: "row" }, leave, confirm), submit);
  const dialog = openDialog(write.title, write.target && div("target muted", name(write.target)), element);
  const initial = values(element);

  let typed = initial;
  let reviewed = false;
  /** The write was sent, and no answer came. Its fields are then locked, so that a retry is the same write. */
  let isInDoubt = false;
  dialog.addEventListener("close", () => isInDoubt && !dialog.open && visit.reload());

  /** @param {Review | false} review */
  function showReview(review) {
    reviewed = review !== false;
    [fields.hidden, summary.hidden] = [reviewed, !reviewed];
    fill(summary, ...(review ? review.body : []));
    [leave.textContent, confirm.textContent] = review ? ["Back", review.action] : ["Cancel", write.action];
    // The button does not get the focus, so a held Enter confirms nothing.
    (reviewed ? summary : fields.querySelector("input"))?.focus();
  }

  /** @param {Values} entered */
  async function submit(entered) {
    const isSettled = reviewed || isInDoubt;
    if (!isSettled) typed = entered;
    const changed = Object.fromEntries(Object.entries(typed).filter(([field, value]) => value !== initial[field]));
    if (write.onlyChanges && Object.keys(changed).length === 0) return dismiss(dialog);
    const review = !isSettled && (await write.review?.(typed, changed));
    if (!dialog.open) return;
    if (review) return showReview(review);

    const { said, next } = await send(changed);
    dismiss(dialog);
    next?.();
    visit.reload();
    announce(said);
  }

  /** @param {Values} changed */
  async function send(changed) {
    lock(true);
    try {
      const outcome = await write.send(typed, changed);
      isInDoubt = false;
      return outcome;
    } catch (error) {
      isInDoubt = error instanceof ApiError && !error.isRefusal;
      lock(false);
      if (!isInDoubt) showReview(false);
      else [leave.textContent, confirm.textContent] = ["Close", "Try again"];
      if (isInDoubt || !fields.contains(document.activeElement)) confirm.focus();
      throw isInDoubt ? new Error(`${explain(error)} This may have been done already. Try again to find out: it is never done twice.`) : error;
    }
  }

  /** @param {boolean} isSending */
  function lock(isSending) {
    pin(dialog, isSending);
    leave.disabled = isSending;
    fields.disabled = isSending || isInDoubt;
    if (isSending) confirm.textContent = "Sending…";
  }
}
