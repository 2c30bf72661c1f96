// One scope: its incidents, its layers by step and their ranges, its sources, and exports.

import { go, hereWith, tensorUrl } from "./address.js";
import { getJson } from "./api.js";
import { h } from "./dom.js";
import { exportCard } from "./export-card.js";
import * as format from "./format.js";
import { incidentsCard } from "./incidents.js";
import { layersCard, loadLayers } from "./layers-card.js";
import { badge, problemsCard, sourceName } from "./problems.js";
import { spanChart } from "./span-chart.js";
import { table } from "./table.js";
import { tensorTable } from "./tensor-table.js";
import { card, figures, heading, note, offsetOf, pager, select } from "./widgets.js";

const TABLE_ROWS = 50;
const CHART_LAYERS = 200;

const orderOf = (query) => ({ sort: query.sort || "order", descending: query.descending === "1" });

export const subject = (query) => ({ scope: query.scope ?? "" });
export const title = (query) => format.scopeName(query.scope);

export async function load(query, signal) {
  const get = (parameters) => getJson("scope", { ...subject(query), ...parameters }, signal);
  const [scope, layers, byStep] = await Promise.all([
    get({
      ...orderOf(query),
      snapshot: query.snapshot,
      offset: offsetOf(query.offset),
      limit: TABLE_ROWS,
    }),
    get({ offset: offsetOf(query.layer), limit: CHART_LAYERS }),
    loadLayers(subject(query), query, signal),
  ]);
  return { ...scope, layers: layers.tensors, byStep };
}

export function render(data, query) {
  const { summary, time } = data;
  return [
    heading(format.scopeName(summary.scope), summary.scope.split("/").slice(0, -1)),
    figures({
      Tensors: format.integer(summary.tensor_count),
      Sources: format.integer(summary.source_count),
      "Values in": format.rate(summary.values_per_second),
      "Last seen": format.ago(summary.last_seen, time),
      "Worst SQNR": format.decibels(summary.worst_sqnr_db),
      "Worst drift": format.drift(summary.worst_drift),
    }),
    incidentsCard(data.incidents, summary.incident_count, time, query),
    layersCard(data.byStep, summary.scope, data.incidents),
    summary.problem_count > 0 && problemsCard(data.problems, summary.problem_count, time, query),
    rangesCard(data, offsetOf(query.layer)),
    tensorsCard(data, query),
    sourcesCard(data),
    exportCard(summary.scope, data.snapshots, query),
  ];
}

function rangesCard({ layers, summary }, offset) {
  const total = summary.tensor_count;
  const spans = layers.map((row) => ({
    label: format.nameWithin(summary.scope, row.name),
    extremes: [row.min, row.max],
    range: [row.range_min, row.range_max],
    isMarked: row.problems.length > 0,
  }));
  return card("Ranges by layer", note("In the order of execution, or else as first seen"),
    spanChart(spans, {
      label: "Each layer's range and extremes. The table of tensors has the ranges as numbers.",
      mark: "Has a problem",
      open: (index) => go(tensorUrl(layers[index].name)),
    }),
    pager({ label: "Pages of layers", parameter: "layer", offset, limit: CHART_LAYERS, total }));
}

function tensorsCard({ tensors, snapshots, summary }, query) {
  const order = orderOf(query);
  const baseline = select("Drift against", query.snapshot ?? "",
    [
      ["", snapshots.length > 0 ? "Newest snapshot" : "No snapshot yet"],
      ...snapshots.map(({ tag }) => [tag, tag]),
    ],
    (tag) => go(hereWith({ snapshot: tag || null })),
    { disabled: snapshots.length === 0 });
  const unsorted = hereWith({ sort: null, descending: null, offset: null });
  return card("Tensors",
    h("div", { class: "actions" },
      order.sort !== "order" && h("a", { href: unsorted }, "Sort as the chart is"),
      baseline),
    tensorTable(tensors, { scope: summary.scope, order, hasDamage: summary.has_damage }),
    pager({
      label: "Pages of tensors",
      parameter: "offset",
      offset: offsetOf(query.offset),
      limit: TABLE_ROWS,
      total: summary.tensor_count,
    }));
}

function sourcesCard({ sources, summary, time }) {
  if (sources.length === 0) return card("Sources", null, note("None is known."));
  const named = (source) =>
    h("span", { class: "badged" },
      h("span", {}, sourceName(source.labels)),
      source.non_finite_count > 0 && badge("non_finite"),
      source.quiet && badge("quiet_source"));
  return card("Sources",
    sources.length < summary.source_count &&
      note(`The first ${sources.length} of ${format.integer(summary.source_count)}`),
    table({
      label: "Table of sources",
      rows: sources,
      key: (source) => JSON.stringify(source.labels),
      columns: [
        { title: "Source", cell: named },
        { title: "Batches", cell: (source) => format.integer(source.batch_count) },
        { title: "Values", cell: (source) => format.integer(source.value_count) },
        { title: "Non-finite", cell: (source) => format.integer(source.non_finite_count) },
        { title: "Last seen", cell: (source) => format.ago(source.last_seen, time) },
      ],
    }));
}
