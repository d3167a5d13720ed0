// Dialogs, and the line that says what a write did.

import { div, html } from "./dom.js";
import { rememberFocus } from "./focus.js";
import { button } from "./widgets.js";

/** @import { Child } from "./dom.js" */

/**
 * @param {string} title
 * @param {Child[]} body
 */
export function openDialog(title, ...body) {
  const dialog = html("dialog", { "aria-label": title }, div("stack", html("h2", {}, title), ...body));
  dialog.addEventListener("cancel", (event) => isPinned(dialog) && event.preventDefault());
  const restoreFocus = rememberFocus(document.querySelector("main"));
  dialog.addEventListener("close", () => {
    // A browser may close a dialog on a second Escape, whatever the page says.
    if (isPinned(dialog)) return dialog.showModal();
    dialog.remove();
    if (document.activeElement === document.body) restoreFocus();
  });
  clearAnnouncement();
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/**
 * A pinned dialog outlasts Escape and its view, because closing it would lose something.
 * @param {HTMLDialogElement} dialog
 * @param {boolean} pinned
 */
export function pin(dialog, pinned) {
  dialog.setAttribute("closedby", pinned ? "none" : "closerequest");
}

/** @param {HTMLDialogElement} dialog */
function isPinned(dialog) {
  return dialog.getAttribute("closedby") === "none";
}

/** @param {HTMLDialogElement} dialog */
export function dismiss(dialog) {
  pin(dialog, false);
  dialog.close();
}

export function closeDialogs() {
  for (const dialog of document.querySelectorAll("dialog")) if (!isPinned(dialog)) dialog.close();
  clearAnnouncement();
}

/**
 * @param {string} title
 * @param {Child[]} body
 * @param {Child[]} actions
 */
export function inform(title, body, ...actions) {
  const footer = html("footer", { class: "row" }, ...actions, button("Done", () => dismiss(dialog), { kind: "primary" }));
  const dialog = openDialog(title, ...body, footer);
  return dialog;
}

/** A screen reader follows a live region only if it was in the page before its text. */
export const announcer = html("div", { class: "announcer", "aria-live": "polite" });

/** @param {string} text */
export function announce(text) {
  announcer.replaceChildren(html("p", {}, text), button("Dismiss", clearAnnouncement, { kind: "quiet" }));
}

function clearAnnouncement() {
  announcer.replaceChildren();
}
