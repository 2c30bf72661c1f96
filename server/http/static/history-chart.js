// A tensor's quantiles and extremes by step or over time, with its run's incidents marked.

import { axis, chart, colour } from "./chart-view.js";
import { clock, counted, interval, number, percent } from "./format.js";

// The axis covers the extremes of most steps, and others up to this many times as far out.
const USUAL_SHARE = 0.75;
const HEADROOM = 3;

function describe(point) {
  const { min, max, mean, std, quantiles, zero_share: zeros, non_finite_count: nonFinite } = point;
  return [
    `Extremes: ${interval(min, max)}`,
    ...(quantiles
      ? [
        `1% to 99%: ${interval(quantiles[0], quantiles[4])}`,
        `25% to 75%: ${interval(quantiles[1], quantiles[3])}`,
        `Median: ${number(quantiles[2])}`,
        `Zeros: ${percent(zeros)}`,
      ]
      : [`Mean: ${number(mean)}`, `σ: ${number(std)}`]),
    ...(nonFinite > 0 ? [counted(nonFinite, "non-finite value")] : []),
  ];
}

/** The least and the greatest of the extremes that lie near the usual ones. */
function usualRange(points) {
  const seen = points.filter((point) => point.min !== null);
  if (seen.length === 0) return [0, 1];
  const at = (values, share) =>
    values.sort((a, b) => a - b)[Math.round(share * (values.length - 1))];
  const low = at(seen.map((point) => point.min), 1 - USUAL_SHARE);
  const high = at(seen.map((point) => point.max), USUAL_SHARE);
  const reach = ((high - low) * (HEADROOM - 1)) / 2 || Infinity;
  const near = seen.flatMap((point) => [point.min, point.max])
    .filter((value) => value >= low - reach && value <= high + reach);
  return [Math.min(...near), Math.max(...near)];
}

/**
 * @param {object[]} points Those of the history by step, or else of the trace. Oldest first.
 * @param {import("./api.js").Incident[]} incidents
 */
export function historyChart(points, incidents) {
  // Steps make the better axis, unless a job has repeated some or gone back.
  const bySteps = points.every((point, i) => i === 0 || point.step > points[i - 1].step);
  const lastStepOf = (point) => point.last_step ?? point.step;
  const xOf = (point) => (bySteps ? (point.step + lastStepOf(point)) / 2 : point.time);
  const hasQuantiles = points.some((point) => point.quantiles);
  const [low, high] = usualRange(points);
  const margin = (high - low) / 16 || 1;
  const [bottom, top] = [low - margin, high + margin];
  const line = (valueOf, name, style) => ({
    data: points.map((point) => ({ x: xOf(point), y: valueOf(point) ?? null })),
    borderColor: colour(name),
    backgroundColor: colour(name),
    borderWidth: 1,
    pointRadius: points.length === 1 ? 4 : 0,
    ...style,
  });
  const dots = (valueOf, name, pointStyle, rotation = 0) =>
    line(valueOf, name,
      { showLine: false, pointStyle, rotation, pointRadius: 5, borderWidth: 2, clip: 8 });
  const band = (upper, lower, name) => [line(upper, name, { fill: "+1" }), line(lower, name)];
  const quantile = (index) => (point) => point.quantiles?.[index];
  const deviated = (sign) => ({ mean, std }) => (mean === null ? null : mean + sign * std);
  const isAbove = (point) => point.max !== null && point.max > top;
  const isBelow = (point) => point.min !== null && point.min < bottom;
  const [first, last] = bySteps
    ? [points[0].step, lastStepOf(points.at(-1))]
    : [points[0].time, points.at(-1).time];
  const marked = incidents.filter(({ step }) => bySteps && step >= first && step <= last);

  return chart({
    label: "The spread and the extremes of the values, as they have changed",
    legend: [
      ["line", hasQuantiles ? "Median" : "Mean"],
      ["series", hasQuantiles ? "25% to 75%" : "Mean ± σ"],
      hasQuantiles && ["middle", "1% to 99%"],
      ["band", "Extremes"],
      points.some((point) => isAbove(point) || isBelow(point)) && ["beyond", "Off the chart"],
      points.some((point) => point.non_finite_count > 0) && ["grave", "Non-finite values"],
      marked.length > 0 && ["incident", "Incident in its run"],
    ],
    type: "line",
    data: {
      datasets: [
        dots((point) => (point.non_finite_count > 0 ? top : null), "grave", "crossRot"),
        dots((point) => (isAbove(point) ? top : null), "mark", "triangle"),
        dots((point) => (isBelow(point) ? bottom : null), "mark", "triangle", 180),
        line(hasQuantiles ? quantile(2) : (point) => point.mean, "text", { borderWidth: 1.5 }),
        ...(hasQuantiles
          ? band(quantile(3), quantile(1), "series")
          : band(deviated(+1), deviated(-1), "series")),
        ...band(quantile(4), quantile(0), "middle"),
        ...band((point) => point.max, (point) => point.min, "band"),
      ],
    },
    tooltip: {
      title: ([item]) => {
        const point = points[item?.dataIndex];
        if (!point) return null;
        if (point.step < point.last_step) return `Steps ${point.step} to ${point.last_step}`;
        return `Step ${point.step}${point.time ? `, ${clock(point.time)}` : ""}`;
      },
      label: ({ dataIndex }) => describe(points[dataIndex]),
    },
    plugins: [{ id: "incidents", afterDatasetsDraw: drawIncidents }],
    options: {
      layout: { padding: { top: 8 } },
      plugins: { incidents: { steps: marked.map(({ step }) => step) } },
      scales: {
        x: axis({
          title: bySteps ? "Step" : "Time",
          min: first - (first === last),
          max: last + (first === last),
          grid: { display: false },
          ticks: {
            precision: 0,
            autoSkipPadding: 14,
            callback: (x) => (bySteps ? `${x}` : clock(x)),
          },
        }),
        y: axis({ min: bottom, max: top, ticks: { includeBounds: false } }),
      },
    },
  });
}

function drawIncidents({ ctx, chartArea, scales }, _, { steps }) {
  ctx.save();
  ctx.strokeStyle = colour("grave");
  ctx.setLineDash([4, 3]);
  for (const step of steps) {
    ctx.beginPath();
    ctx.moveTo(scales.x.getPixelForValue(step), chartArea.top);
    ctx.lineTo(scales.x.getPixelForValue(step), chartArea.bottom);
    ctx.stroke();
  }
  ctx.restore();
}
