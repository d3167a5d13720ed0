// What both pages share: signing in, and the frame around the views.

import { announcer } from "../ui/dialogs.js";
import { div, fill, html, icon } from "../ui/dom.js";
import { explain, form, input } from "../ui/forms.js";
import { badge, button, empty, name } from "../ui/widgets.js";
import { ApiError } from "./api.js";
import { Viewer } from "./viewer.js";

/** @import { Api } from "./api.js" */
/** @import { View } from "./viewer.js" */

/** @typedef {{ name: string, note: string }} Account */

/**
 * @typedef {object} Page
 * @property {Api} api
 * @property {Record<string, View>} views The first is shown first.
 * @property {() => Promise<Account>} identify
 * @property {string} [badge]
 * @property {{ title: string, label: string, hint: string }} signIn
 */

const root = div("");

/** @param {Page} page */
export function start(page) {
  fill(document.body, root, announcer);
  if (page.api.key) resume(page);
  else showSignIn(page);
}

/**
 * Only a refusal leads to the sign-in form. After any other failure the key may well be good.
 * @param {Page} page
 */
async function resume(page) {
  fill(root, div("sign-in", brand(page), div("skeleton")));
  try {
    showFrame(page, await page.identify());
  } catch (error) {
    if (error instanceof ApiError && error.status === 401) return showSignIn(page, explain(error));
    const actions = div("row", button("Try again", () => resume(page), { kind: "primary" }), button("Sign out", signOut));
    fill(root, div("sign-in", brand(page), div("card", empty("alert", "This could not be loaded", explain(error), actions))));
  }
}

function signOut() {
  sessionStorage.clear();
  location.replace(location.pathname);
}

/** @param {Page} page */
function brand(page) {
  return div("brand", html("img", { src: "/dashboard/assets/icon.svg", alt: "" }), "keln", page.badge && badge(page.badge));
}

/**
 * @param {Page} page
 * @param {string} [problem]
 */
function showSignIn(page, problem = "") {
  const { title, label, hint } = page.signIn;
  const key = input(label, { name: "key", type: "password", placeholder: "sk-keln-…", required: true }, hint);
  const signIn = form([html("h1", {}, title), key], html("button", { class: "button primary" }, "Sign in"), async (typed) => {
    page.api.key = typed.key;
    showFrame(page, await page.identify());
  });
  signIn.classList.add("card");
  signIn.querySelector("[role=alert]")?.append(problem);
  document.title = "Sign in · keln";
  fill(root, div("sign-in", brand(page), signIn));
  key.focus();
}

/**
 * @param {Page} page
 * @param {Account} account
 */
function showFrame(page, account) {
  const links = Object.entries(page.views).map(([id, view]) => html("a", { href: `#${id}` }, icon(view.icon), view.title));
  const viewer = new Viewer(page.api, page.views, (shown) => {
    for (const link of links) link.ariaCurrent = link.hash === `#${shown}` ? "page" : null;
  });
  const who = div("", html("strong", {}, name(account.name)), div("muted small", name(account.note)));
  const exit = html("button", { class: "button quiet", title: "Sign out", "aria-label": "Sign out", click: signOut }, icon("exit"));
  const frame = div("frame", html("aside", { class: "sidebar" }, brand(page), html("nav", {}, ...links), div("account", who, exit)), viewer.element);
  // The browser ignores a link to the present address, which should load the view again.
  frame.addEventListener("click", (event) => {
    const link = event.target instanceof Element && event.target.closest("a");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    viewer.open(link.hash);
  });
  page.api.onRefused = (error) => {
    if (!frame.isConnected) return;
    viewer.stop();
    showSignIn(page, explain(error));
  };
  fill(root, frame);
  viewer.start();
}
