// The address bar holds all of the dashboard's state.

/** @typedef {Record<string, string | number | boolean | null | undefined>} Parameters */

/**
 * A relative URL. Parameters that are false, null or undefined are left out, and true is 1.
 * @param {string} path
 * @param {Parameters} [parameters]
 */
export function urlOf(path, parameters = {}) {
  const encode = (value) => encodeURIComponent(value === true ? 1 : value).replaceAll("%2F", "/");
  const pairs = Object.entries(parameters)
    .filter(([, value]) => value !== false && value != null)
    .map(([key, value]) => `${encode(key)}=${encode(value)}`);
  return `./${path}${pairs.length > 0 ? "?" : ""}${pairs.join("&")}`;
}

export const scopeUrl = (scope) => urlOf("scope", { scope });
export const tensorUrl = (name) => urlOf("tensor", { name });

/** @returns {{path: string, query: Record<string, string>}} */
export function here() {
  return {
    path: location.pathname.split("/").at(-1),
    query: Object.fromEntries(new URLSearchParams(location.search)),
  };
}

/** @param {Parameters} changes */
export function hereWith(changes) {
  const { path, query } = here();
  return urlOf(path, { ...query, ...changes });
}

const changed = new EventTarget();

/**
 * @param {string} url
 * @param {{replace?: boolean}} [options] With `replace`, Back skips the present address.
 */
export function go(url, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", url);
  changed.dispatchEvent(new Event("change"));
}

/**
 * Follows links without reloading, and calls `listener` whenever the address changes.
 * @param {() => void} listener
 */
export function watchAddress(listener) {
  changed.addEventListener("change", listener);
  addEventListener("popstate", listener);
  addEventListener("click", (event) => {
    const link = event.target.closest("a[href^='./']");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    go(link.href, { replace: link.href === location.href });
  });
}
