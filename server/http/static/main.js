// Shows the page that the address names, and keeps it up to date.

import { here, urlOf, watchAddress } from "./address.js";
import { Unreachable } from "./api.js";
import { h, patch } from "./dom.js";
import * as fleetPage from "./fleet-page.js";
import { clock } from "./format.js";
import * as incidentPage from "./incident-page.js";
import * as scopePage from "./scope-page.js";
import * as tensorPage from "./tensor-page.js";

/**
 * @typedef {Record<string, string>} Query
 *
 * @typedef {object} Page
 * @property {(query: Query) => Query} subject The part of the query that is not an option.
 * @property {(query: Query) => string} title
 * @property {(query: Query, signal: AbortSignal) => Promise<object>} load
 * @property {(data: object, query: Query) => import("./dom.js").Child} render
 */

/** @type {Record<string, Page>} */
const PAGES = { "": fleetPage, scope: scopePage, tensor: tensorPage, incident: incidentPage };
const REFRESH_MS = 5_000;
const PATIENCE_MS = 20_000;

const main = document.querySelector("main");
const banner = document.getElementById("alert");
const freshness = document.getElementById("freshness");

/** What is on the screen: its address without options, and whether it holds data. */
let shown = { url: null, hasData: false };
/** @type {?AbortController} */
let newestRequest = null;
let timer;

function show(url, hasData, content) {
  patch(main, h("div", { class: "page", "data-key": url }, content));
  if (shown.url !== null && shown.url !== url) {
    scrollTo(0, 0);
    main.focus({ preventScroll: true });
  }
  shown = { url, hasData };
}

function report(error) {
  const retrying = error instanceof Unreachable && " Trying again every few seconds.";
  const stale = shown.hasData && " What is shown may be out of date.";
  patch(banner, error && h("p", {}, h("bdi", {}, error.message), retrying && [stale, retrying]));
  document.body.classList.toggle("stale", Boolean(error) && shown.hasData);
}

function deadEnd(title, url) {
  return [
    h("h1", { class: "name" }, title),
    h("p", { class: "actions" },
      new URL(url, location.href).href !== location.href &&
        h("a", { href: url }, "Try without options"),
      h("a", { href: urlOf("") }, "Go to the fleet")),
  ];
}

async function refresh() {
  clearTimeout(timer);
  newestRequest?.abort();
  const request = (newestRequest = new AbortController());
  const deadline = setTimeout(() => request.abort(), PATIENCE_MS);

  const { path, query } = here();
  const page = PAGES[path] ?? fleetPage;
  const url = urlOf(path, page.subject(query));
  document.title = `${page.title(query)} · Calibrant`;
  main.setAttribute("aria-busy", url !== shown.url);
  try {
    const data = await page.load(query, request.signal);
    if (request !== newestRequest) return;
    show(url, true, page.render(data, query));
    report(null);
    patch(freshness, `Updated ${clock(data.time)}`);
  } catch (error) {
    if (request !== newestRequest) return;
    // Old data stays, and with it the controls that can undo a refused choice.
    if (url !== shown.url || !shown.hasData) show(url, false, deadEnd(page.title(query), url));
    report(error);
  } finally {
    clearTimeout(deadline);
  }
  main.setAttribute("aria-busy", false);
  timer = setTimeout(refreshIfVisible, REFRESH_MS);
}

function refreshIfVisible() {
  if (!document.hidden) refresh();
}

watchAddress(refresh);
document.addEventListener("visibilitychange", refreshIfVisible);
// A canvas does not follow the style sheet.
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", refreshIfVisible);
refresh();
