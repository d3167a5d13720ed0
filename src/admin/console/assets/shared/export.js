// Saving a report as a file.

import { inform } from "../ui/dialogs.js";
import { html } from "../ui/dom.js";
import { explain } from "../ui/forms.js";
import { button } from "../ui/widgets.js";

/**
 * @param {import("./api.js").Api} api
 * @param {string} path
 * @param {import("./address.js").Query} query
 * @param {string} file
 */
export function exportButton(api, path, query, file) {
  const label = "Export CSV";
  // A disabled button would lose the focus.
  const exporter = button(label, save, { symbol: "download" });
  async function save() {
    if (exporter.ariaBusy) return;
    exporter.ariaBusy = "true";
    exporter.lastChild?.replaceWith("Exporting…");
    await api.fetchFile(path, query).then(
      ({ body }) => saveFile(body, file),
      (error) => inform("The export failed", [html("p", {}, explain(error))]),
    );
    exporter.lastChild?.replaceWith(label);
    exporter.ariaBusy = null;
  }
  return exporter;
}

/**
 * @param {Blob} body
 * @param {string} file
 */
export function saveFile(body, file) {
  const href = URL.createObjectURL(body);
  html("a", { href, download: file }).click();
  URL.revokeObjectURL(href);
}
