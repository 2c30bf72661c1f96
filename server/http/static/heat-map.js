// A grid of layers or sources by step. Colour is on a clamped scale, so no outlier flattens it.

import { colour, legendOf } from "./chart-view.js";
import { h } from "./dom.js";
import { kindTitle } from "./incidents.js";

/** @typedef {import("./api.js").HeatMap} HeatMap */

// A cell has its full colour at this many times the usual, or this part of it.
const FULL_RATIO = 16;
const KIND_COLOURS = {
  non_finite: "heat-nan",
  collapse: "heat-dead",
  divergent_source: "heat-apart",
};

/** One pixel for each cell, which the style sheet stretches. */
class HeatCells extends HTMLElement {
  set config({ rows, column_count: width }) {
    const canvas = h("canvas", { width, height: rows.length });
    const context = canvas.getContext("2d");
    const [usual, larger, smaller] = ["grid", "mark", "series"].map(colour);
    const kinds = new Map(Object.entries(KIND_COLOURS).map(([kind, name]) => [kind, colour(name)]));
    const fill = (x, y, style, alpha = 1) => {
      Object.assign(context, { fillStyle: style, globalAlpha: alpha });
      context.fillRect(x, y, 1, 1);
    };
    rows.forEach(({ cells }, y) => cells.forEach((cell, x) => {
      if (cell === null) return;
      fill(x, y, typeof cell === "number" ? usual : kinds.get(cell) ?? larger);
      if (typeof cell !== "number") return;
      const strength = Math.min(Math.abs(Math.log(cell)) / Math.log(FULL_RATIO), 1);
      fill(x, y, cell > 1 ? larger : smaller, strength);
    }));
    this.replaceChildren(canvas);
  }
}

customElements.define("heat-cells", HeatCells);

const middleOf = (index, count) => `${((index + 0.5) / count) * 100}%`;

function describe(cell) {
  if (cell === null) return "no values";
  if (typeof cell !== "number") return kindTitle(cell);
  return `${Number(cell.toPrecision(3))} times the usual`;
}

/**
 * @param {HeatMap} map
 * @param {object} options
 * @param {string} options.label What a screen reader says in its place.
 * @param {(row: object) => string} options.nameOf
 * @param {(row: object) => string} [options.urlOf]
 * @param {{row: number, step: number}[]} options.marks The cells at which incidents began.
 */
export function heatMap(map, { label, nameOf, urlOf, marks }) {
  const { rows, first_step: first, steps_in_column: width, column_count: columns } = map;
  const stepAt = (column) => first + column * width;

  const tell = ({ currentTarget: grid, clientX, clientY }) => {
    const box = grid.getBoundingClientRect();
    const column = Math.floor(((clientX - box.left) / box.width) * columns);
    const row = rows[Math.floor(((clientY - box.top) / box.height) * rows.length)];
    if (row?.cells[column] === undefined) return;
    const step = stepAt(column);
    const steps = width > 1 ? `steps ${step} to ${step + width - 1}` : `step ${step}`;
    grid.title = `${nameOf(row)}, ${steps}: ${describe(row.cells[column])}`;
  };
  const rings = marks
    .map(({ row, step }) => [row, Math.floor((step - first) / width)])
    .filter(([row, column]) => row >= 0 && column >= 0 && column < columns)
    .map(([row, column]) => h("span", {
      class: "ring",
      style: `top: ${middleOf(row, rows.length)}; left: ${middleOf(column, columns)}`,
    }));
  const tickEvery = 2 ** Math.max(Math.ceil(Math.log2(columns / 5)), 0);
  const ticks = Array.from({ length: Math.ceil(columns / tickEvery) }, (_, i) => i * tickEvery)
    .map((column) =>
      h("span", { style: `left: ${middleOf(column, columns)}` }, `${stepAt(column)}`));
  const has = (kind) => rows.some(({ cells }) => cells.includes(kind));
  const legend = [
    ["series", `Smaller, to 1/${FULL_RATIO}`],
    ["mark", `Larger, to ${FULL_RATIO} times`],
    ...Object.entries(KIND_COLOURS)
      .filter(([kind]) => has(kind))
      .map(([kind, name]) => [name, kindTitle(kind)]),
    rings.length > 0 && ["ring", "Incident"],
  ];

  return h("figure", {},
    h("div", { class: `heat-map ${rows.length <= 16 ? "roomy" : ""}` },
      h("ul", {}, rows.map((row) => {
        const name = h("bdi", {}, nameOf(row));
        return h("li", { title: nameOf(row) }, urlOf ? h("a", { href: urlOf(row) }, name) : name);
      })),
      h("div", { class: "cells", role: "img", "aria-label": label, onpointermove: tell },
        h("heat-cells", { "data-keep": true, config: map }), rings),
      h("p", {}, "Step"),
      h("p", { class: "ticks" }, ticks)),
    legendOf(legend));
}
