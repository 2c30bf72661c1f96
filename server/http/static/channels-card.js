// Each channel's extremes, with the outliers marked.

import { h } from "./dom.js";
import { counted, integer } from "./format.js";
import { spanChart } from "./span-chart.js";
import { card, note } from "./widgets.js";

const MOST_BARS = 256;
const MOST_NAMED = 24;

/**
 * The least `min` and greatest `max` of some channels, or nulls if none has a value.
 * @param {{min: ?number[], max: ?number[]}} channels
 * @returns {[?number, ?number]}
 */
export function envelope({ min, max }, start = 0, end = min.length) {
  let [low, high] = [Infinity, -Infinity];
  for (let channel = start; channel < end; channel++) {
    low = Math.min(low, min[channel] ?? Infinity);
    high = Math.max(high, max[channel] ?? -Infinity);
  }
  return low <= high ? [low, high] : [null, null];
}

function outlierNote(outliers) {
  const bound = "over four times the median channel's magnitude";
  if (outliers.length === 0) return note(`No channel reaches ${bound}.`);
  const rest = outliers.length - MOST_NAMED;
  return h("p", {},
    `${counted(outliers.length, "outlier channel")}, ${bound}: `,
    h("b", {}, outliers.slice(0, MOST_NAMED).join(", ")),
    rest > 0 ? ` and ${integer(rest)} more.` : ".");
}

/** @param {{stats: object, outlier_channels: number[]}} tensor */
export function channelsCard({ stats, outlier_channels: outliers }) {
  const { channels, range } = stats;
  if (!channels) return card("Channels", null, note("This name has no channel axis."));
  const count = channels.min.length;
  const perBar = Math.ceil(count / MOST_BARS);
  const marked = new Set(outliers.map((channel) => Math.floor(channel / perBar)));
  const spans = Array.from({ length: Math.ceil(count / perBar) }, (_, bar) => {
    const [start, end] = [bar * perBar, Math.min((bar + 1) * perBar, count)];
    return {
      label: end - start > 1 ? `${start}–${end - 1}` : `${start}`,
      extremes: envelope(channels, start, end),
      range: Array.isArray(range?.min) ? envelope(range, start, end) : undefined,
      isMarked: marked.has(bar),
    };
  });
  return card("Channels",
    note(`${integer(count)} on axis ${stats.settings.axis}`, perBar > 1 && `, ${perBar} to a bar`),
    spanChart(spans, { label: "Each channel's extremes", mark: "Outlier", title: "Channel" }),
    outlierNote(outliers));
}
