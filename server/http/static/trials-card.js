// A tensor's trials side by side: what each format was measured to cost it.

import { h } from "./dom.js";
import * as format from "./format.js";
import { table } from "./table.js";
import { card, note } from "./widgets.js";

const byBits = (a, b) =>
  a.bits_per_value - b.bits_per_value || a.mean_squared_error - b.mean_squared_error;

/** Whether another trial takes no more bits, and has less error. */
const isBeaten = (trial, trials) =>
  trials.some((other) =>
    other.bits_per_value <= trial.bits_per_value &&
    other.mean_squared_error < trial.mean_squared_error);

export function trialsCard({ trials }) {
  if (trials.length === 0) return null;
  const measured = trials.filter((trial) => trial.count > 0).sort(byBits);
  if (measured.length === 0) return card("Formats", null, note("No trial has been measured yet."));
  const named = (trial) =>
    h("span", { class: "badged" },
      h("span", {}, trial.label),
      isBeaten(trial, measured) && h("span", { class: "role" }, "beaten at its size"));
  // JSON has no infinity.
  const sqnr = (trial) =>
    (trial.mean_squared_error === 0 ? "Exact" : format.decibels(trial.sqnr_db));
  return card("Formats", note("Measured on each batch as it came"),
    table({
      label: "Table of formats",
      rows: measured,
      key: (trial) => `${trials.indexOf(trial)}`,
      columns: [
        { title: "Trial", cell: named },
        { title: "Bits a value", cell: (trial) => trial.bits_per_value.toFixed(2) },
        { title: "SQNR", cell: sqnr },
        { title: "RMS error", cell: (trial) => format.number(Math.sqrt(trial.mean_squared_error)) },
      ],
    }));
}
