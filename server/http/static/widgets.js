// The pieces that pages are made of.

import { go, hereWith, scopeUrl, tensorUrl, urlOf } from "./address.js";
import { h } from "./dom.js";
import { integer, scopeName } from "./format.js";

/** @typedef {import("./dom.js").Child} Child */

/** Text that a client chose, which must not reorder the text around it. */
export const verbatim = (text) => h("bdi", { class: "name" }, text);

export const note = (...children) => h("p", { class: "note" }, children);
export const scopeLink = (scope, text = scopeName(scope)) =>
  h("a", { href: scopeUrl(scope) }, verbatim(text));
export const tensorLink = (name, text = name) => h("a", { href: tensorUrl(name) }, verbatim(text));

/**
 * @param {string} title
 * @param {Child} tools What stands beside the title.
 * @param {...Child} children
 */
export function card(title, tools, ...children) {
  return h("section", { class: "card", "aria-label": title, "data-key": title },
    h("header", {}, h("h2", {}, title), tools),
    children);
}

/**
 * A page's title, under links to the scopes around it.
 * @param {string} title
 * @param {string[]} segments Of the innermost scope around it.
 * @param {...Child} badges
 */
export function heading(title, segments, ...badges) {
  const links = segments.map((segment, index) => {
    const scope = segments.slice(0, index + 1).join("/");
    return (segment !== "" || index === 0) && h("li", {}, scopeLink(scope, scopeName(segment)));
  });
  return h("header", {},
    h("nav", { "aria-label": "Breadcrumb" },
      h("ol", {}, h("li", {}, h("a", { href: urlOf("") }, "Fleet")), links)),
    h("div", { class: "badged" }, h("h1", {}, verbatim(title)), badges));
}

/** @param {Record<string, Child>} values By their labels. */
export function figures(values) {
  return h("dl", { class: "figures" },
    Object.entries(values).map(([label, value]) =>
      h("div", {}, h("dt", {}, label), h("dd", {}, value))));
}

/** The `offset` that a parameter holds; anything but a count means the start. */
export const offsetOf = (text) => (/^\d{1,12}$/.test(text) ? Number(text) : 0);

/**
 * Moves through a list by changing one parameter of the address.
 * @param {{label: string, parameter: string, offset: number, limit: number, total: number}} list
 * @param {boolean} [list.keepsZero] For a list whose first page is not its default.
 */
export function pager({ label, parameter, offset, limit, total, keepsZero = false }) {
  if (offset === 0 && total <= limit) return null;
  const last = Math.max(1, Math.ceil(total / limit));
  const current = Math.ceil(offset / limit) + 1;
  const turnTo = (page) => {
    const within = Math.min(Math.max(Math.round(page) || 1, 1), last);
    go(hereWith({ [parameter]: (within - 1) * limit || (keepsZero ? 0 : null) }));
  };
  // A button that is really disabled would drop the focus on the last page.
  const button = (text, page, isOff) =>
    h("button", { "aria-disabled": `${isOff}`, onclick: () => isOff || turnTo(page) }, text);
  return h("nav", { class: "pager", "aria-label": label },
    button("Previous", current - 1, current <= 1),
    h("input", {
      type: "number",
      "aria-label": "Page",
      min: 1,
      max: last,
      value: `${current}`,
      onchange: (event) => turnTo(event.target.valueAsNumber),
    }),
    h("span", {}, `of ${integer(last)}`),
    button("Next", current + 1, current >= last));
}

/**
 * @param {string} label
 * @param {string} value
 * @param {[value: string, text: string][]} options
 * @param {(value: string) => void} choose
 */
export function select(label, value, options, choose, { disabled = false } = {}) {
  const isListed = options.some(([each]) => each === value);
  return h("label", { class: "field", "data-key": label },
    h("span", {}, label),
    h("select",
      { "aria-label": label, disabled, value, onchange: (event) => choose(event.target.value) },
      [...options, ...(isListed ? [] : [[value, value]])].map(([each, text]) =>
        h("option", { "data-key": each, value: each }, text))));
}

/**
 * @param {string} label
 * @param {boolean} checked
 * @param {(checked: boolean) => void} choose
 */
export function checkbox(label, checked, choose, { disabled = false } = {}) {
  const onchange = (event) => choose(event.target.checked);
  return h("label", { class: "check", "data-key": label },
    h("input", { type: "checkbox", disabled, checked, onchange }),
    label);
}
