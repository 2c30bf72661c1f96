// Calls the JSON API. docs/api.md describes every field.

import { urlOf } from "./address.js";

/**
 * @typedef {Record<string, string>} Labels
 * @typedef {{labels: Labels, step: ?number, time: number}} Origin
 *
 * @typedef {object} Problem
 * @property {string} kind
 * @property {string} scope
 * @property {?string} name
 * @property {?number} value
 * @property {?string} snapshot
 * @property {boolean} from_moments
 * @property {?Origin} origin
 *
 * @typedef {object} Incident
 * @property {string} kind
 * @property {string} scope
 * @property {string} name
 * @property {number} step
 * @property {Labels} labels
 * @property {number} time
 * @property {string} finding
 * @property {number} source_count
 * @property {number} affected_count
 * @property {number} last_step
 *
 * @typedef {object} HeatMap
 * @property {number} first_step
 * @property {number} steps_in_column
 * @property {number} column_count
 * @property {{cells: (number | string | null)[]}[]} rows
 *
 * @typedef {object} Row
 * @property {string} name
 * @property {?string} role
 * @property {?number} min
 * @property {?number} max
 * @property {?number} std
 * @property {?number} range_min
 * @property {?number} range_max
 * @property {?number} sqnr_db
 * @property {?number} clipped_fraction
 * @property {?number} drift
 * @property {boolean} drift_from_moments
 * @property {?number} damage
 * @property {?number} estimated_damage
 * @property {?number} token_count
 * @property {string[]} problems
 *
 * @typedef {{values: number[], counts: number[]}} Histogram
 */

/** The server gave no answer, or no whole one. */
export class Unreachable extends Error {
  constructor() {
    super("The server cannot be reached.");
  }
}

/** The server answered with an error. */
export class Refused extends Error {}

function unreachable() {
  throw new Unreachable();
}

async function call(path, parameters, signal) {
  const url = new URL(urlOf(`api/v1/${path}`, parameters), location.href);
  const response = await fetch(url, { signal, cache: "no-store" }).catch(unreachable);
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  throw new Refused(body?.error ?? `The server answered with status ${response.status}.`);
}

/**
 * @param {string} path
 * @param {import("./address.js").Parameters} parameters
 * @param {AbortSignal} signal
 */
export async function getJson(path, parameters, signal) {
  return (await call(path, parameters, signal)).json().catch(unreachable);
}

/**
 * @param {string} path
 * @param {import("./address.js").Parameters} parameters
 * @returns {Promise<{file: File, warnings: string[]}>}
 */
export async function getFile(path, parameters) {
  const response = await call(path, parameters);
  const named = /filename="?([^";]+)/.exec(response.headers.get("Content-Disposition"));
  const contents = await response.blob().catch(unreachable);
  return {
    file: new File([contents], named?.[1] ?? path, { type: contents.type }),
    warnings: JSON.parse(response.headers.get("Calibrant-Warnings") ?? "[]"),
  };
}
