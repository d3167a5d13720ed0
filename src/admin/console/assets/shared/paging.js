// A long list, one page at a time.

import { div, fill, html } from "../ui/dom.js";
import { explain } from "../ui/forms.js";
import { button, empty } from "../ui/widgets.js";

/** @import { Child } from "../ui/dom.js" */

/**
 * Resolves once the first page is in.
 * @template Row
 * @param {(cursor: string | undefined) => Promise<{ data: Row[], next: string | null }>} load
 * @param {(rows: Row[]) => Child} render
 */
export async function paged(load, render) {
  const body = div("");
  const footer = html("footer");

  /** @param {string[]} trail The cursors that lead to the page. */
  async function show(trail) {
    body.ariaBusy = "true";
    try {
      const { data, next } = await load(trail.at(-1));
      const newer = button("Newer", () => show(trail.slice(0, -1)), { disabled: trail.length === 0 });
      const older = button("Older", () => next && show([...trail, next]), { disabled: !next });
      fill(body, render(data));
      fill(footer, div("muted small", `Page ${trail.length + 1}`), div("row", newer, older));
      footer.hidden = !next && trail.length === 0;
    } catch (error) {
      fill(body, empty("alert", "This could not be loaded", explain(error), button("Try again", () => show(trail))));
      footer.hidden = true;
    }
    body.ariaBusy = null;
  }
  await show([]);
  return div("card", body, footer);
}
