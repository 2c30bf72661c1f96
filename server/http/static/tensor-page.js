// One tensor: its distribution, what each recipe would cost it, and who sent what.

import { go, here, hereWith } from "./address.js";
import { getJson } from "./api.js";
import { channelsCard, envelope } from "./channels-card.js";
import { h } from "./dom.js";
import * as format from "./format.js";
import { histogramChart } from "./histogram-chart.js";
import { historyChart } from "./history-chart.js";
import { incidentsCard } from "./incidents.js";
import { badge, whoAndWhen } from "./problems.js";
import {
  RECIPE_KEYS, gridControls, hasBlocks, methodsFor, parametersOf, recipeIn,
} from "./recipe.js";
import { table } from "./table.js";
import { trialsCard } from "./trials-card.js";
import { card, checkbox, figures, heading, note, select } from "./widgets.js";

const NO_RECIPE = Object.fromEntries(RECIPE_KEYS.map((key) => [key, null]));

const hasRecipe = (query) => RECIPE_KEYS.some((key) => query[key]);

export const subject = (query) => ({ name: query.name ?? "" });
export const title = (query) => query.name || "Tensor";

export function load(query, signal) {
  const recipe = Object.fromEntries(RECIPE_KEYS.map((key) => [key, query[key]]));
  return getJson("tensor", { ...subject(query), ...recipe }, signal);
}

export function render(tensor, query) {
  const { stats, trace, row, steps, incidents } = tensor;
  const own = incidents.filter(({ name }) => name === stats.name);
  const scopes = stats.name.split("/").slice(0, -1);
  const history = hasOnlyGaps(stats)
    ? trace.history.map((point) => ({ ...point, non_finite_count: 0 }))
    : trace.history;
  const ifAny = (value) => (stats.count > 0 ? value : null);
  return [
    heading(stats.name, scopes.length > 0 ? scopes : [""], row?.problems.map(badge)),
    describe(stats.description),
    figures({
      Values: format.integer(stats.count),
      Mean: format.number(ifAny(stats.mean)),
      "σ": format.number(ifAny(stats.std)),
      [row?.drift_from_moments ? "Drift, from the moments" : "Drift"]: format.driftOf(row),
      "Last step": `${stats.last_step ?? "–"}`,
      "Last seen": format.ago(trace.history.at(-1)?.time, tensor.time),
    }),
    incidentsCard(own, own.length, tensor.time, query),
    steps.length > 1 && card("By step", null, historyChart(steps, incidents)),
    originsCard(tensor),
    distributionCard(tensor, query),
    trialsCard(stats),
    h("div", { class: "pair" },
      methodsCard(tensor),
      steps.length <= 1 && card("Over time", null,
        history.length > 0 ? historyChart(history, incidents) : note("No batch has come yet."))),
    channelsCard(tensor),
  ];
}

/** A column's NaN are missing values, and no fault. */
const hasOnlyGaps = (stats) => stats.description.role === "column" && stats.inf_count === 0;

/** Such as "input of fc1, float16". */
function describe({ role, port, module, dtype }) {
  const what = [role ?? (module && "tensor"), port, module && `of ${module}`].filter(Boolean);
  const text = [what.join(" "), dtype].filter(Boolean).join(", ");
  return text ? note(h("bdi", {}, text)) : null;
}

/**
 * The address with a changed recipe. The address's own recipe comes first, because the reply to
 * the change before may be late, or an error.
 */
function withRecipe(shown, changes) {
  const { query } = here();
  // The API cannot carry a fixed range's ends.
  const method = shown.method === "fixed" ? "minmax" : shown.method;
  const recipe = hasRecipe(query) ? recipeIn(query, method) : { ...shown, method };
  return hereWith(parametersOf({ ...recipe, ...changes }));
}

function rangeOf({ range }) {
  if (!range) return [null, null];
  return Array.isArray(range.min) ? envelope(range) : [range.min, range.max];
}

function distributionCard({ stats, histogram }, query) {
  const { recipe } = stats;
  const range = rangeOf(stats);
  const view = { log: query.log === "1", zoom: query.zoom === "1" };
  const change = (changes) => go(withRecipe(recipe, changes));
  const toggle = (label, key) => checkbox(label, view[key], (on) => go(hereWith({ [key]: on })));
  const isDrawable = histogram?.values.length > 0 && stats.count > 0;
  return card("Distribution",
    isDrawable &&
      h("div", { class: "actions" },
        toggle("Log scale", "log"), stats.range && toggle("Zoom to range", "zoom")),
    h("div", { class: "controls", "data-key": "recipe" },
      select("Method", recipe.method, methodsFor(recipe), (method) => change({ method })),
      gridControls(recipe, change, { hasChannels: Boolean(stats.channels), offersBlocks: true }),
      hasRecipe(query) && h("a", { href: hereWith(NO_RECIPE) }, "Use its own recipe")),
    h("div", { class: "cost", "data-key": "cost" },
      figures({
        [recipe.per_channel ? "Range of all channels" : "Range"]:
          stats.range || !hasBlocks(recipe) ? format.interval(...range) : "By block",
        SQNR: format.decibels(stats.sqnr_db),
        Clipped: format.percent(stats.clipped_fraction),
      }),
      hasBlocks(recipe) && stats.sqnr_db === null &&
        note("The cost of a block format is known only from a trial of the same recipe."),
      recipe.per_channel && stats.settings.histogram !== "channel" &&
        note("The cost per channel is known only for names with histogram=channel.")),
    isDrawable
      ? histogramChart(histogram, stats.range && range, view)
      : note(stats.count > 0 ? "This name keeps no histogram." : "No finite value has come yet."));
}

function methodsCard({ methods, stats: { recipe } }) {
  if (hasBlocks(recipe))
    return card("Methods", null, note("For a block format, declare a trial of each method."));
  if (methods.length === 0) return card("Methods", null, note("There is nothing to compare yet."));
  const best = Math.max(...methods.map((each) => each.sqnr_db ?? -Infinity));
  const named = ({ method, sqnr_db: sqnr }) =>
    h("span", { class: "badged" },
      h("a", {
        href: withRecipe(recipe, { method, per_channel: false }),
        "aria-current": `${method === recipe.method && !recipe.per_channel}`,
      }, method),
      sqnr === best && h("span", { class: "badge fine" }, "Best SQNR"));
  const grid = recipe.format === "int" ? `${recipe.bits} bits` : recipe.format;
  return card("Methods", note(`Per tensor, at ${grid}`),
    table({
      label: "Table of methods",
      rows: methods,
      key: (each) => each.method,
      columns: [
        { title: "Method", cell: named },
        { title: "Range", cell: (each) => format.interval(each.min, each.max) },
        { title: "SQNR", cell: (each) => format.decibels(each.sqnr_db) },
        { title: "Clipped", cell: (each) => format.percent(each.clipped_fraction) },
      ],
    }));
}

function originsCard({ stats, trace, time }) {
  const entry = (label, value, origin, verb = "From") =>
    origin &&
      h("div", { "data-key": label },
        h("dt", {}, label),
        h("dd", {}, h("p", {}, value), note(`${verb} `, whoAndWhen(origin, time))));
  const nonFinite =
    `${format.integer(stats.nan_count)} NaN, ${format.integer(stats.inf_count)} infinite`;
  const first = trace.non_finite_origin;
  const entries = [
    hasOnlyGaps(stats)
      ? entry("Missing values", format.integer(stats.nan_count), first, "First from")
      : entry("Non-finite values", h("span", { class: "failure" }, nonFinite), first, "First from"),
    entry("Lowest ever", format.number(trace.min), trace.min_origin),
    entry("Highest ever", format.number(trace.max), trace.max_origin),
  ];
  if (!entries.some(Boolean)) return null;
  return card("Who and when", null, h("dl", { class: "origins" }, entries));
}
