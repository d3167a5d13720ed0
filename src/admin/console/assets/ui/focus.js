// Replaces a view's elements, and keeps what the reader had in the old ones.

import { fill } from "./dom.js";

/** @import { Child } from "./dom.js" */

const CONTROLS = "a, button, input, select, [tabindex]";

/**
 * Gives a function that focuses the control that has the focus now, or its twin if the view has been drawn again.
 * If there is none, the heading takes the focus.
 * @param {Element | null} view
 */
export function rememberFocus(view) {
  const focused = document.activeElement;
  if (!focused || !view?.contains(focused)) return () => {};
  const twins = () => [...view.querySelectorAll(CONTROLS)].filter((control) => identity(control) === identity(focused));
  const place = twins().indexOf(focused);
  return () => {
    for (const heir of [twins()[place], view.querySelector("h1"), view]) {
      if (heir instanceof HTMLElement || heir instanceof SVGElement) heir.focus({ preventScroll: true });
      if (heir === document.activeElement) return;
    }
  };
}

/**
 * Keeps the focus, and any sideways scroll.
 * @param {HTMLElement} view
 * @param {Child[]} content
 */
export function replaceContent(view, content) {
  const restoreFocus = rememberFocus(view);
  const scrollers = () => [...view.querySelectorAll(".scroller, pre")];
  const offsets = scrollers().map((scroller) => scroller.scrollLeft);
  fill(view, ...content);
  scrollers().forEach((scroller, index) => scroller.scrollTo({ left: offsets[index] }));
  restoreFocus();
}

/**
 * Leaves `kept` in the page, because a field that is moved loses its caret. Its new twin is dropped.
 * @param {HTMLElement} view
 * @param {Child[]} content
 * @param {Element} kept A child of `view`.
 */
export function replaceAround(view, content, kept) {
  const blocks = content.flatMap((block) => block || []);
  const twin = blocks.findIndex((block) => block instanceof Element && block.className === kept.className);
  if (twin < 0 || kept.parentNode !== view) return replaceContent(view, content);
  for (const old of [...view.childNodes]) if (old !== kept) old.remove();
  view.prepend(...blocks.slice(0, twin));
  view.append(...blocks.slice(twin + 1));
}

/**
 * Whether new elements would take a selection, a click or typed text from the reader.
 * @param {HTMLElement} view
 */
export function isInUse(view) {
  const selection = getSelection();
  const hasSelection = selection?.type === "Range" && selection.containsNode(view, true);
  const hasTyping = [...view.querySelectorAll("input")].some((field) => field.value !== field.defaultValue);
  return hasSelection || hasTyping || view.querySelector(":active") !== null;
}

/** @param {Element} control */
function identity(control) {
  return `${control.tagName} ${control.getAttribute("name") ?? control.ariaLabel ?? control.textContent}`;
}
