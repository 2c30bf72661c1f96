// Ranges side by side, each over the extremes of its values: for layers, and for channels.

import { axis, chart, colour } from "./chart-view.js";
import { interval } from "./format.js";

/**
 * @typedef {object} Span
 * @property {string} label
 * @property {[?number, ?number]} extremes
 * @property {[?number, ?number]} [range]
 * @property {boolean} isMarked
 */

const LONGEST_TICK = 16;

// Layers' names differ at their ends.
const shortened = (text) =>
  text.length > LONGEST_TICK ? `…${text.slice(1 - LONGEST_TICK)}` : text;

/**
 * @param {Span[]} spans
 * @param {object} options
 * @param {string} options.label
 * @param {string} options.mark What it means that a span is marked.
 * @param {string} [options.title] Of the horizontal axis.
 * @param {(index: number) => void} [options.open] What a click does.
 */
export function spanChart(spans, { label, mark, title, open }) {
  const hasRanges = spans.some((span) => span.range);
  const bars = (field, width, plain, marked) => {
    const [plainColour, markedColour] = [colour(plain), colour(marked)];
    return {
      data: spans.map((span) => (span[field]?.[0] == null ? null : span[field])),
      backgroundColor: spans.map((span) => (span.isMarked ? markedColour : plainColour)),
      grouped: false,
      categoryPercentage: 1,
      barPercentage: width,
      maxBarThickness: 44 * width,
    };
  };
  // A mark must show where its bar is thin or flat, and to those who cannot tell the colours apart.
  const marks = {
    type: "line",
    data: spans.map((span) => (span.isMarked ? (span.extremes[1] ?? 0) : null)),
    showLine: false,
    pointStyle: "rectRot",
    pointRadius: 5,
    backgroundColor: colour("mark"),
    borderColor: colour("surface"),
  };
  const layers = hasRanges
    ? [bars("range", 0.45, "series", "mark"), bars("extremes", 0.85, "band", "mark-band")]
    : [bars("extremes", 0.75, "series", "mark")];
  const describe = ({ extremes, range, isMarked }) => [
    `Extremes: ${interval(...extremes)}`,
    ...(range ? [`Range: ${interval(...range)}`] : []),
    ...(isMarked ? [mark] : []),
  ];
  return chart({
    label,
    legend: [
      hasRanges && ["series", "Range"],
      [hasRanges ? "band" : "series", "Extremes"],
      spans.some((span) => span.isMarked) && ["mark", mark],
    ],
    type: "bar",
    data: { labels: spans.map((span) => span.label), datasets: [marks, ...layers] },
    tooltip: { label: ({ dataIndex }) => describe(spans[dataIndex]) },
    options: {
      onClick: (_, [nearest]) => nearest && open?.(nearest.index),
      scales: {
        x: axis({
          type: "category",
          title,
          offset: true,
          grid: { display: false },
          ticks: {
            autoSkipPadding: title ? 24 : 6,
            maxRotation: title ? 0 : 45,
            callback: (index) => shortened(spans[index].label),
          },
        }),
        y: axis(),
      },
    },
  });
}
