// Chart.js as an element that `patch` can update, in the style sheet's colours.

import { h } from "./dom.js";
import { tick } from "./format.js";

/** @param {string} name A custom property of the style sheet. */
export const colour = (name) =>
  getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

class ChartView extends HTMLElement {
  #chart = null;
  #config;

  set config(config) {
    this.#config = config;
    if (!this.#chart) return;
    this.#chart.data = config.data;
    this.#chart.options = config.options;
    this.#chart.update();
  }

  connectedCallback() {
    Chart.defaults.font.family = getComputedStyle(this).fontFamily;
    this.replaceChildren(h("canvas"));
    this.#chart = new Chart(this.firstChild, this.#config);
  }

  disconnectedCallback() {
    this.#chart?.destroy();
    this.#chart = null;
  }
}

customElements.define("chart-view", ChartView);

/** @param {(false | [colour: string, text: string])[]} entries */
export const legendOf = (entries) =>
  h("figcaption", {}, entries.filter(Boolean).map(([name, text]) =>
    h("span", { class: `key key-${name}` }, text)));

/** An axis of numbers, with any of Chart.js's options for it. */
export function axis({ title, ticks, grid, ...options } = {}) {
  return {
    type: "linear",
    title: { display: Boolean(title), text: title, color: colour("muted") },
    grid: { color: colour("grid"), drawBorder: false, tickColor: "transparent", ...grid },
    ticks: {
      color: colour("muted"),
      maxRotation: 0,
      callback: (value) => tick(value),
      ...ticks,
    },
    ...options,
  };
}

/**
 * @param {object} chart
 * @param {string} chart.label What a screen reader says in its place.
 * @param {[colour: string, text: string][]} chart.legend
 * @param {string} chart.type
 * @param {object} chart.data
 * @param {object} chart.tooltip Chart.js's callbacks for it.
 * @param {object} chart.options
 * @param {object[]} [chart.plugins]
 */
export function chart({ label, legend, type, data, tooltip, options, plugins = [] }) {
  const config = {
    type,
    data,
    plugins,
    options: {
      animation: false,
      maintainAspectRatio: false,
      interaction: { mode: "index", intersect: false },
      ...options,
      plugins: {
        legend: { display: false },
        tooltip: { displayColors: false, callbacks: tooltip, filter: (_, index) => index === 0 },
        ...options.plugins,
      },
    },
  };
  return h("figure", {},
    h("chart-view", { role: "img", "aria-label": label, "data-keep": true, config }),
    legendOf(legend));
}
