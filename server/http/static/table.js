// Tables, whose rows become labelled blocks on a narrow screen.

import { hereWith } from "./address.js";
import { h } from "./dom.js";

/**
 * @template T
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: T) => import("./dom.js").Child} cell
 * @property {string} [sort] The API's name for it, if the table can be sorted by it.
 * @property {boolean} [worstIsHighest] Whether to sort downwards first.
 */

/** @typedef {{sort: string, descending: boolean}} Order */

function headerOf({ title, sort, worstIsHighest = false }, order) {
  if (!order || !sort) return h("th", { scope: "col" }, title);
  const isSorted = order.sort === sort;
  const descending = isSorted ? !order.descending : worstIsHighest;
  const direction = order.descending ? "descending" : "ascending";
  return h("th", { scope: "col", "aria-sort": isSorted && direction },
    h("a", { href: hereWith({ sort, descending, offset: null }) }, title));
}

/**
 * @template T
 * @param {object} table
 * @param {string} table.label
 * @param {Column<T>[]} table.columns The first one names the row.
 * @param {T[]} table.rows
 * @param {(row: T) => string} table.key
 * @param {Order} [table.order]
 */
export function table({ label, columns, rows, key, order }) {
  const [first, ...rest] = columns;
  return h("div", { class: "scroller" },
    h("table", { "aria-label": label, class: order && "sortable" },
      h("thead", {}, h("tr", {}, columns.map((column) => headerOf(column, order)))),
      h("tbody", {}, rows.map((row) =>
        h("tr", { "data-key": key(row) },
          h("th", { scope: "row" }, first.cell(row)),
          rest.map((column) => h("td", { "data-title": column.title }, column.cell(row))))))));
}
