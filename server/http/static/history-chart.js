// A tensor's extremes, mean and σ over time.

import { axis, chart, colour } from "./chart-view.js";
import { clock, counted, interval, number } from "./format.js";

function describe({ min, max, mean, std, non_finite_count: nonFinite }) {
  return [
    `Extremes: ${interval(min, max)}`,
    `Mean: ${number(mean)}`,
    `σ: ${number(std)}`,
    ...(nonFinite > 0 ? [counted(nonFinite, "non-finite value")] : []),
  ];
}

/** @param {object[]} history A trace's points, oldest first. */
export function historyChart(history) {
  // Steps make the better axis, unless a job has repeated some or gone back.
  const bySteps = history.every((point, i) => i === 0 || point.step > history[i - 1].step);
  const xOf = (point) => (bySteps ? point.step : point.time);
  const line = (valueOf, name, style) => ({
    data: history.map((point) => ({ x: xOf(point), y: valueOf(point) })),
    borderColor: colour(name),
    backgroundColor: colour(name),
    borderWidth: 1,
    pointRadius: history.length === 1 ? 4 : 0,
    ...style,
  });
  const deviated = (sign) => ({ mean, std }) => (mean === null ? null : mean + sign * std);
  const margin = history.length === 1 ? 1 : 0;
  return chart({
    label: "The extremes, mean and standard deviation over time",
    legend: [
      ["line", "Mean"],
      ["series", "Mean ± σ"],
      ["band", "Extremes"],
      history.some((point) => point.non_finite_count > 0) && ["grave", "Non-finite values"],
    ],
    type: "line",
    data: {
      datasets: [
        line((point) => (point.non_finite_count > 0 ? (point.max ?? 0) : null), "grave",
          { showLine: false, pointStyle: "crossRot", pointRadius: 5, borderWidth: 2, clip: 8 }),
        line((point) => point.mean, "text", { borderWidth: 1.5 }),
        line(deviated(+1), "series", { fill: "+1" }),
        line(deviated(-1), "series"),
        line((point) => point.max, "band", { fill: "+1" }),
        line((point) => point.min, "band"),
      ],
    },
    tooltip: {
      title: ([item]) => {
        const point = history[item?.dataIndex];
        return point && `Step ${point.step}, ${clock(point.time)}`;
      },
      label: ({ dataIndex }) => describe(history[dataIndex]),
    },
    options: {
      scales: {
        x: axis({
          title: bySteps ? "Step" : "Time",
          min: xOf(history[0]) - margin,
          max: xOf(history.at(-1)) + margin,
          grid: { display: false },
          ticks: {
            precision: 0,
            autoSkipPadding: 14,
            callback: (x) => (bySteps ? `${x}` : clock(x)),
          },
        }),
        y: axis(),
      },
    },
  });
}
