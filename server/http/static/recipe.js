// Recipes: their controls, and their parameters in the address and the API.

import * as offered from "./choices.js"; // The server writes this module.
import { checkbox, select } from "./widgets.js";

/**
 * @typedef {object} Recipe
 * @property {string} method
 * @property {string} format
 * @property {number | string} bits
 * @property {string} convention
 * @property {boolean} symmetric
 * @property {boolean} per_channel
 * @property {string} [scale_rule]
 * @property {number | string} [group_size]
 * @property {number[] | string} [block]
 * @property {boolean} [per_token]
 */

export const RECIPE_KEYS = [
  "method", "format", "bits", "convention", "symmetric", "per_channel",
  "scale_rule", "group_size", "block", "per_token",
];

const asOptions = (values) => values.map((value) => [`${value}`, `${value}`]);

const formatTitle = (name) => (name === "int" ? "Integer" : name.toUpperCase().replace("_", " "));

export const METHODS = asOptions(offered.METHODS);
const BLOCK_METHODS = asOptions(offered.BLOCK_METHODS);
const SCALE_RULES = asOptions(offered.SCALE_RULES);
const [PLAIN_FORMATS, BLOCK_FORMATS] = [offered.PLAIN_FORMATS, Object.keys(offered.BLOCK_FORMATS)]
  .map((names) => names.map((name) => [name, formatTitle(name)]));
const CONVENTION_NAMES = {
  tensorflow: "TensorFlow",
  pytorch: "PyTorch",
  onnx: "ONNX",
  modelopt: "Model Optimizer",
};

// Which values share a scale, for a format that leaves that open.
const NO_BLOCKS = { group_size: null, block: null, per_token: false };
const SHARINGS = [
  ["None", NO_BLOCKS],
  ...[32, 64, 128].map((size) => [`Groups of ${size}`, { group_size: size }]),
  ["Tiles of 128,128", { block: "128,128" }],
  ["Each token", { per_token: true }],
];

function sharingOf({ group_size, block, per_token }) {
  if (group_size) return `Groups of ${group_size}`;
  return block ? `Tiles of ${block}` : per_token ? "Each token" : "None";
}

const isMx = ({ format }) => format.startsWith("mx");
const hasOwnBlocks = ({ format }) => Object.hasOwn(offered.BLOCK_FORMATS, format);

/** Whether every few values have a scale of their own. */
export const hasBlocks = (recipe) => hasOwnBlocks(recipe) || sharingOf(recipe) !== "None";

export const methodsFor = (recipe) => (hasBlocks(recipe) ? BLOCK_METHODS : METHODS);

/** The conventions that have the recipe's format. The first is the default. */
function conventionsFor(recipe) {
  const { format } = recipe;
  if (hasOwnBlocks(recipe)) return offered.BLOCK_FORMATS[format];
  if (hasBlocks(recipe)) return ["compressed-tensors"];
  return ["tensorflow", ...(format === "int" ? ["pytorch", "onnx", "compressed-tensors"] : [])];
}

const chosenFrom = (choices, value) => (choices.includes(value) ? value : choices[0]);
const conventionOf = (recipe) => chosenFrom(conventionsFor(recipe), recipe.convention);
const mostBits = (recipe) => (conventionOf(recipe) === "compressed-tensors" ? 8 : 16);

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
    scale_rule: query.scale_rule,
    group_size: query.group_size,
    block: query.block,
    per_token: query.per_token === "1",
  };
}

/**
 * A recipe's parameters, without defaults and without what its format does not take.
 * @param {Recipe} given
 * @returns {import("./address.js").Parameters}
 */
export function parametersOf(given) {
  const recipe = { ...given, ...(hasOwnBlocks(given) && NO_BLOCKS) };
  const { method, format, scale_rule: rule } = recipe;
  const isInteger = format === "int";
  const convention = conventionOf(recipe);
  const bits = Math.min(recipe.bits, mostBits(recipe));
  return {
    method: hasBlocks(recipe) && method !== "mse" ? "minmax" : method,
    format: !isInteger && format,
    bits: isInteger && bits !== 8 && bits,
    convention: convention !== conventionsFor(recipe)[0] && convention,
    symmetric: isInteger && recipe.symmetric,
    per_channel: !hasBlocks(recipe) && recipe.per_channel,
    scale_rule: isMx(recipe) && convention === "torchao" && rule !== "floor" && rule,
    group_size: recipe.group_size,
    block: recipe.block,
    per_token: recipe.per_token,
  };
}

/**
 * The controls for all of a recipe but its method.
 * @param {Recipe} recipe
 * @param {(changes: Partial<Recipe>) => void} change
 */
export function gridControls(recipe, change, { hasChannels = true, offersBlocks = false } = {}) {
  const setter = (key) => (value) => change({ [key]: value });
  const disabled = recipe.format !== "int";
  const conventions = conventionsFor(recipe).map((each) => [each, CONVENTION_NAMES[each] ?? each]);
  const bits = asOptions(Array.from({ length: mostBits(recipe) - 1 }, (_, index) => index + 2));
  // A change to or from blocks brings the new format's default convention.
  const reshape = (changes) => change(hasBlocks(recipe) || hasBlocks({ ...recipe, ...changes })
    ? { ...changes, convention: "tensorflow" }
    : changes);
  const share = (name) => reshape({ ...NO_BLOCKS, ...Object.fromEntries(SHARINGS)[name] });
  return [
    select("Format", recipe.format, [...PLAIN_FORMATS, ...(offersBlocks ? BLOCK_FORMATS : [])],
      (format) => reshape({ format })),
    !hasOwnBlocks(recipe) && select("Bits", `${recipe.bits}`, bits, setter("bits"), { disabled }),
    offersBlocks && !hasOwnBlocks(recipe) &&
      select("Blocks", sharingOf(recipe), asOptions(SHARINGS.map(([name]) => name)), share),
    select("Convention", conventionOf(recipe), conventions, setter("convention"),
      { disabled: conventions.length === 1 }),
    isMx(recipe) && conventionOf(recipe) === "torchao" &&
      select("Scale rule", recipe.scale_rule || "floor", SCALE_RULES, setter("scale_rule")),
    checkbox("Symmetric", recipe.symmetric || disabled, setter("symmetric"), { disabled }),
    hasChannels && !hasBlocks(recipe) &&
      checkbox("Per channel", recipe.per_channel, setter("per_channel")),
  ];
}
