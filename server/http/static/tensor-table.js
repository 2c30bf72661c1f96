// The table of tensors, for a scope or a search.

import { h } from "./dom.js";
import * as format from "./format.js";
import { badge } from "./problems.js";
import { table } from "./table.js";
import { tensorLink } from "./widgets.js";

/** @typedef {import("./api.js").Row} Row */

/** @type {import("./table.js").Column<Row>[]} */
const MEASURES = [
  {
    title: "Range",
    sort: "range",
    worstIsHighest: true,
    cell: (row) => format.interval(row.range_min, row.range_max),
  },
  { title: "σ", sort: "std", worstIsHighest: true, cell: (row) => format.number(row.std) },
  { title: "SQNR", sort: "sqnr_db", cell: (row) => format.decibels(row.sqnr_db) },
  {
    title: "Clipped",
    sort: "clipped_fraction",
    worstIsHighest: true,
    cell: (row) => format.percent(row.clipped_fraction),
  },
  {
    title: "Drift",
    sort: "drift",
    worstIsHighest: true,
    cell: (row) =>
      h("span", row.drift_from_moments ? { title: "From the moments" } : {}, format.driftOf(row)),
  },
];

const TOKENS = {
  title: "Tokens",
  sort: "token_count",
  cell: (row) => format.integer(row.token_count),
};

const DAMAGE = {
  title: "Damage",
  sort: "damage",
  worstIsHighest: true,
  cell: ({ damage, estimated_damage: estimate }) =>
    damage == null && estimate != null ? `≈ ${format.damage(estimate)}` : format.damage(damage),
};

/**
 * @param {Row[]} rows
 * @param {{scope?: string, order?: import("./table.js").Order, hasDamage?: boolean}} [options]
 */
export function tensorTable(rows, { scope, order, hasDamage = false } = {}) {
  const hasTokens = rows.some((row) => row.token_count != null);
  const cell = ({ name, role, problems }) =>
    h("span", { class: "badged" },
      tensorLink(name, scope ? format.nameWithin(scope, name) : name),
      role && h("span", { class: "role" }, role),
      problems.map(badge));
  return table({
    label: "Table of tensors",
    columns: [
      { title: "Tensor", sort: "name", cell },
      ...(hasDamage ? [DAMAGE] : []),
      ...(hasTokens ? [TOKENS] : []),
      ...MEASURES,
    ],
    rows,
    key: (row) => row.name,
    order,
  });
}
