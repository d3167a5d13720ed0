// What both pages share: signing in, the navigation, and a view's loading and failure.

import { div, fill, html, icon } from "../ui/dom.js";
import { explain, form, input } from "../ui/forms.js";
import { badge, button, empty, heading } from "../ui/widgets.js";
import { search } from "./api.js";

/** @import { Child, IconName } from "../ui/dom.js" */
/** @import { Api, Query } from "./api.js" */

/**
 * @typedef {object} Visit
 * @property {Api} api
 * @property {Record<string, string>} query The view's state, kept after the `#` of the address.
 * @property {(changes: Query) => void} change Moves to another state.
 * @property {(changes: Query) => void} remember Notes a state that the view already shows.
 * @property {() => Promise<void>} reload
 */

/**
 * @typedef {object} View
 * @property {string} title
 * @property {IconName} icon
 * @property {(visit: Visit) => Promise<Child[]>} render
 * @property {number} [refreshMs]
 */

/**
 * @typedef {object} Page
 * @property {Api} api
 * @property {Record<string, View>} views The first is shown first.
 * @property {() => Promise<{ name: string, note: string }>} identify
 * @property {string} [badge]
 * @property {{ title: string, label: string, hint: string }} signIn
 */

/** @param {Page} page */
export async function start(page) {
  if (!page.api.key) return showSignIn(page);
  try {
    showFrame(page, await page.identify());
  } catch (error) {
    showSignIn(page, explain(error));
  }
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
  const key = input(label, { name: "key", type: "password", placeholder: "sk-keln-…", required: true, autofocus: true }, hint);
  const signIn = form([html("h1", {}, title), key], html("button", { class: "button primary" }, "Sign in"), async (typed) => {
    page.api.key = typed.key;
    showFrame(page, await page.identify());
  });
  signIn.classList.add("card");
  signIn.querySelector("[role=alert]")?.append(problem);
  document.title = "Sign in · keln";
  fill(document.body, div("sign-in", brand(page), signIn));
}

/**
 * @param {Page} page
 * @param {{ name: string, note: string }} account
 */
function showFrame(page, account) {
  const { api, views } = page;
  const links = Object.entries(views).map(([name, view]) => html("a", { href: `#${name}` }, icon(view.icon), view.title));
  const signOut = () => {
    api.key = "";
    location.replace(location.pathname);
  };
  const who = div("", html("strong", { class: "name" }, account.name), html("span", { class: "name muted small" }, account.note));
  const exit = html("button", { class: "button quiet", title: "Sign out", "aria-label": "Sign out", click: signOut }, icon("exit"));
  const main = html("main", { class: "stack" });
  const sidebar = html("aside", { class: "sidebar" }, brand(page), html("nav", {}, ...links), div("account", who, exit));
  fill(document.body, div("frame", sidebar, div("content", main)));
  // Starting over shows the reason on the sign-in form.
  api.onRefused = () => location.reload();

  let latest = 0;
  let shownName = "";
  /** @param {boolean} quietly */
  async function show(quietly) {
    const turn = ++latest;
    const { name, query } = place(views);
    const view = views[name];
    document.title = `${view.title} · keln`;
    for (const link of links) link.ariaCurrent = link.hash === `#${name}` ? "page" : null;
    if (name !== shownName) fill(main, div("skeleton"), div("skeleton"));
    shownName = name;
    main.ariaBusy = String(!quietly);

    /** @param {Query} changes */
    const address = (changes) => `#${name}${search({ ...place(views).query, ...changes })}`;
    const reload = () => show(false);
    const content = await view
      .render({
        api,
        query,
        reload,
        change: (changes) => location.assign(address(changes)),
        remember: (changes) => history.replaceState(null, "", address(changes)),
      })
      .catch((error) => [heading(view.title, null), div("card", empty("alert", "This could not be loaded", explain(error), button("Try again", reload)))]);
    if (turn !== latest) return;
    replaceInPlace(main, content);
    main.ariaBusy = "false";
    if (view.refreshMs) setTimeout(() => whenVisible(() => turn === latest && show(true)), view.refreshMs);
  }
  addEventListener("hashchange", () => show(false));
  show(false);
}

/** @param {Record<string, View>} views */
function place(views) {
  const [name, query] = location.hash.slice(1).split("?");
  return {
    name: Object.hasOwn(views, name) ? name : Object.keys(views)[0],
    query: Object.fromEntries(new URLSearchParams(query)),
  };
}

/**
 * Keeps the focus and each table's sideways scroll, which new elements would lose.
 * @param {HTMLElement} main
 * @param {Child[]} content
 */
function replaceInPlace(main, content) {
  const controls = () => [...main.querySelectorAll("button, input, select")];
  const scrollers = () => [...main.querySelectorAll(".scroller")];
  const focused = controls().findIndex((control) => control === document.activeElement);
  const offsets = scrollers().map((scroller) => scroller.scrollLeft);
  fill(main, ...content);
  scrollers().forEach((scroller, index) => scroller.scrollTo({ left: offsets[index] }));
  const control = controls()[focused];
  if (control instanceof HTMLElement) control.focus({ preventScroll: true });
}

/**
 * A hidden tab gets no animation frames, and so asks the gateway for nothing.
 * @param {() => unknown} action
 */
function whenVisible(action) {
  requestAnimationFrame(action);
}
