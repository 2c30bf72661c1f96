// Downloads a scope's ranges as a file for another tool.

import { go, here, hereWith } from "./address.js";
import { getFile } from "./api.js";
import { EXPORTS } from "./choices.js";
import { h } from "./dom.js";
import { METHODS, gridControls, parametersOf, recipeIn } from "./recipe.js";
import { card, checkbox, select } from "./widgets.js";

const USUAL_METHOD = "minmax";
const OWN_RECIPE = "own";
const TARGET_TITLES = {
  json: "JSON",
  onnxruntime: "ONNX Runtime",
  pytorch: "PyTorch",
  tensorrt: "TensorRT",
  imatrix: "llama.cpp importance matrix",
};
const TARGETS = EXPORTS.map((name) => [name, TARGET_TITLES[name] ?? name]);

const LEVELS = [
  ["", "By the recipe"],
  ["signed", "Signed, as qint8"],
  ["unsigned", "Unsigned, as quint8"],
];

// The browser reads the file some time after the click.
const KEEP_FILE_MS = 60_000;

function save(file) {
  const href = URL.createObjectURL(file);
  h("a", { href, download: file.name }).click();
  setTimeout(() => URL.revokeObjectURL(href), KEEP_FILE_MS);
}

async function download(scope, status) {
  const say = (text, tone) => status.replaceChildren(h("bdi", { class: tone }, text));
  const { query } = here();
  const recipe = recipeIn(query, USUAL_METHOD);
  say("Exporting…");
  try {
    const { file, warnings } = await getFile("export", {
      scope,
      to: query.to ?? "json",
      snapshot: query.from,
      missing: query.missing,
      levels: query.to === "pytorch" ? query.levels : null,
      tensorrt_version: query.to === "tensorrt" ? query.tensorrt : null,
      ...(recipe.method !== OWN_RECIPE && parametersOf(recipe)),
    });
    save(file);
    const notes = warnings.map((warning) => ` Warning: ${warning}.`).join("");
    say(`Exported ${file.name}.${notes}`, notes ? "failure" : undefined);
  } catch (error) {
    say(`The export failed: ${error.message}`, "failure");
  }
}

function versionField(version, set) {
  const onchange = (event) => set(event.target.value || null);
  return h("label", { class: "field", "data-key": "version" },
    h("span", {}, "TensorRT version"),
    h("input", { value: version ?? "", placeholder: "8.6.1", size: 10, onchange }));
}

/**
 * @param {string} scope
 * @param {{tag: string}[]} snapshots
 * @param {Record<string, string>} query
 */
export function exportCard(scope, snapshots, query) {
  const recipe = recipeIn(query, USUAL_METHOD);
  const set = (changes) => go(hereWith(changes), { replace: true });
  const change = (changes) =>
    set(parametersOf({ ...recipeIn(here().query, USUAL_METHOD), ...changes }));
  const onsubmit = (event) => {
    event.preventDefault();
    download(scope, event.target.querySelector("output"));
  };
  return card("Export", null,
    h("form", { onsubmit },
      h("div", { class: "controls" },
        select("File for", query.to ?? "json", TARGETS, (to) => set({ to })),
        query.to === "pytorch" &&
          select("Levels", query.levels ?? "", LEVELS, (levels) => set({ levels: levels || null })),
        query.to === "tensorrt" && versionField(query.tensorrt, (tensorrt) => set({ tensorrt })),
        select("Data", query.from ?? "", [["", "Live"], ...snapshots.map(({ tag }) => [tag, tag])],
          (tag) => set({ from: tag || null })),
        select("Method", recipe.method, [...METHODS, [OWN_RECIPE, "Each tensor's own recipe"]],
          (method) => change({ method })),
        recipe.method !== OWN_RECIPE && gridControls(recipe, change)),
      h("div", { class: "actions" },
        h("button", { class: "primary" }, "Download"),
        checkbox("Skip tensors that cannot be exported", query.missing === "skip",
          (skip) => set({ missing: skip && "skip" })),
        h("output", { "data-keep": true }))));
}
