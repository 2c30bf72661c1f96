// Recipes: their controls, and their parameters in the address and the API.

import { checkbox, select } from "./widgets.js";

/**
 * @typedef {object} Recipe
 * @property {string} method
 * @property {string} format
 * @property {number | string} bits
 * @property {string} convention
 * @property {boolean} symmetric
 * @property {boolean} per_channel
 */

export const RECIPE_KEYS = ["method", "format", "bits", "convention", "symmetric", "per_channel"];

export const METHODS = ["sigma", "minmax", "percentile", "mse", "entropy", "smooth_l1"]
  .map((method) => [method, method]);
const FORMATS = [["int", "Integer"], ["fp8_e4m3", "FP8 E4M3"], ["fp8_e5m2", "FP8 E5M2"]];
const BITS = Array.from({ length: 15 }, (_, index) => [`${index + 2}`, `${index + 2}`]);
const CONVENTIONS = [["tensorflow", "TensorFlow"], ["pytorch", "PyTorch"], ["onnx", "ONNX"]];

/**
 * The recipe that an address spells.
 * @param {Record<string, string>} query
 * @param {string} usualMethod
 * @returns {Recipe}
 */
export function recipeIn(query, usualMethod) {
  return {
    method: query.method || usualMethod,
    format: query.format || "int",
    bits: query.bits || 8,
    convention: query.convention || "tensorflow",
    symmetric: query.symmetric === "1",
    per_channel: query.per_channel === "1",
  };
}

/**
 * A recipe's parameters, without defaults and without what its format does not take.
 * @param {Recipe} recipe
 * @returns {import("./address.js").Parameters}
 */
export function parametersOf({ method, format, bits, convention, symmetric, per_channel }) {
  const isInteger = format === "int";
  return {
    method,
    format: !isInteger && format,
    bits: isInteger && Number(bits) !== 8 && bits,
    convention: isInteger && convention !== "tensorflow" && convention,
    symmetric: isInteger && symmetric,
    per_channel,
  };
}

/**
 * The controls for all of a recipe but its method.
 * @param {Recipe} recipe
 * @param {(changes: Partial<Recipe>) => void} change
 */
export function gridControls(recipe, change, { hasChannels = true } = {}) {
  const setter = (key) => (value) => change({ [key]: value });
  const disabled = recipe.format !== "int";
  return [
    select("Format", recipe.format, FORMATS, setter("format")),
    select("Bits", `${recipe.bits}`, BITS, setter("bits"), { disabled }),
    select("Convention", recipe.convention, CONVENTIONS, setter("convention"), { disabled }),
    checkbox("Symmetric", recipe.symmetric || disabled, setter("symmetric"), { disabled }),
    hasChannels && checkbox("Per channel", recipe.per_channel, setter("per_channel")),
  ];
}
