// A run's layers by step.

import { tensorUrl } from "./address.js";
import { getJson } from "./api.js";
import { nameWithin } from "./format.js";
import { heatMap } from "./heat-map.js";
import { card, note, offsetOf, pager } from "./widgets.js";

const PAGE_SIZE = 128;

/**
 * @param {{scope: string, from?: number, to?: number, showing?: string}} extent
 *   With `showing`, the first page to be seen is the one that has that tensor.
 * @param {Record<string, string>} query
 * @param {AbortSignal} signal
 */
export function loadLayers(extent, query, signal) {
  const chosen = "row" in query && { offset: offsetOf(query.row), showing: null };
  return getJson("steps", { ...extent, ...chosen, limit: PAGE_SIZE }, signal);
}

/**
 * Nothing if no layer has numbered steps.
 * @param {import("./api.js").HeatMap & {layer_count: number, offset: number}} map
 * @param {string} scope
 * @param {import("./api.js").Incident[]} incidents
 */
export function layersCard(map, scope, incidents) {
  if (map.layer_count === 0) return null;
  const rowOf = (name) => map.rows.findIndex((row) => row.name === name);
  return card("Layers by step", note("The largest magnitude, over the layer's usual one"),
    map.rows.length > 0 && map.column_count > 0 &&
      heatMap(map, {
        label: "A heat map of layers by step. The list of incidents says what stands out.",
        nameOf: (row) => nameWithin(scope, row.name),
        urlOf: (row) => tensorUrl(row.name),
        marks: incidents.map(({ name, step }) => ({ row: rowOf(name), step })),
      }),
    pager({
      label: "Pages of the heat map",
      parameter: "row",
      offset: map.offset,
      keepsZero: true,
      limit: PAGE_SIZE,
      total: map.layer_count,
    }));
}
