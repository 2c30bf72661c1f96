// A tensor's distribution, with its range drawn on it if it has one.

import { axis, chart, colour } from "./chart-view.js";
import { edgesOf, rebin } from "./density.js";
import { interval, percent, tick } from "./format.js";
import { note } from "./widgets.js";

const BARS = 120;
const MARGIN = 0.03;
const ZOOMED_MARGIN = 0.2;

const rangeOverlay = {
  id: "range",
  beforeDatasetsDraw({ ctx, chartArea: { top, bottom, height }, scales }, _, { min, max }) {
    if (min === undefined) return;
    const [left, right] = [min, max].map((end) => scales.x.getPixelForValue(end));
    ctx.save();
    ctx.fillStyle = colour("wash");
    ctx.fillRect(left, top, right - left, height);
    ctx.strokeStyle = colour("text");
    ctx.setLineDash([4, 3]);
    ctx.beginPath();
    for (const x of [left, right]) {
      ctx.moveTo(x, top);
      ctx.lineTo(x, bottom);
    }
    ctx.stroke();
    ctx.restore();
  },
};

function viewOf({ values }, [min, max], zoom) {
  const isZoomed = zoom && min < max;
  const low = isZoomed ? min : Math.min(min, edgesOf(values[0])[0]);
  const high = isZoomed ? max : Math.max(max, edgesOf(values.at(-1))[1]);
  const margin = (high - low) * (isZoomed ? ZOOMED_MARGIN : MARGIN);
  return [low - margin, high + margin];
}

function keepPowersOfTen(scale) {
  const isPower = ({ value }) => Math.abs(Math.log10(value) - Math.round(Math.log10(value))) < 1e-6;
  const powers = scale.ticks.filter(isPower);
  if (powers.length > 1) scale.ticks = powers;
}

/**
 * @param {import("./api.js").Histogram} histogram
 * @param {[number, number]} range
 * @param {{log: boolean, zoom: boolean}} options
 */
export function histogramChart(histogram, range, { log, zoom }) {
  if (histogram.values.every((value) => value === 0)) return note("Every value is zero.");
  const [min, max] = viewOf(histogram, range ?? [0, 0], zoom);
  const { width, shares, zeroShare } = rebin(histogram, min, max, BARS);
  const bars = shares.map((share, index) => ({
    x: min + (index + 0.5) * width,
    y: share > 0 ? share / width : null,
  }));
  const isClipped = ({ x }) => range && (x + width / 2 < range[0] || x - width / 2 > range[1]);
  const [kept, clipped] = [colour("series"), colour("mark")];
  const figure = chart({
    label: `Histogram of the values${range ? `, with the range ${interval(...range)}` : ""}`,
    legend: range ? [["dashes", "Range"], ["series", "Inside"], ["mark", "Outside"]] : [],
    type: "bar",
    data: {
      datasets: [{
        data: bars,
        backgroundColor: bars.map((bar) => (isClipped(bar) ? clipped : kept)),
        barPercentage: 1,
        categoryPercentage: 1,
      }],
    },
    tooltip: {
      title: ([item]) => item && interval(item.raw.x - width / 2, item.raw.x + width / 2),
      label: ({ dataIndex }) => `${tick(shares[dataIndex] * 100)}% of the values`,
    },
    plugins: [rangeOverlay],
    options: {
      plugins: { range: { min: range?.[0], max: range?.[1] } },
      scales: {
        x: axis({
          min,
          max,
          offset: false,
          grid: { display: false },
          ticks: { includeBounds: false, autoSkipPadding: 14 },
        }),
        y: axis({
          title: "Density",
          ...(log && { type: "logarithmic", afterBuildTicks: keepPowersOfTen }),
        }),
      },
    },
  });
  return [
    figure,
    zeroShare > 0 && note(`${percent(zeroShare)} of the values are zero, and are not drawn.`),
  ];
}
