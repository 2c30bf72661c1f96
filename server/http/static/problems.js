// Problems, each as a sentence that says who sent what, and when.

import { hereWith } from "./address.js";
import { h } from "./dom.js";
import * as format from "./format.js";
import { card, note, scopeLink, tensorLink, verbatim } from "./widgets.js";

/** @typedef {import("./api.js").Problem} Problem */

const SHOWN_AT_FIRST = 6;
const FIRST_LABELS = ["host", "job", "rank"];
const LATEST_EXTREME = "Its latest new extreme";

/** `says` follows the tensor's name, and `blames` is what the problem's origin sent. */
const KINDS = {
  non_finite: {
    title: "Non-finite",
    isGrave: true,
    says: ({ value }) => `has ${format.counted(value, "NaN or infinite value")}`,
    blames: "The first",
  },
  drift: {
    title: "Drift",
    says: ({ value, snapshot, from_moments: isEstimate }) => [
      `has drifted by ${format.drift(value)} since snapshot `,
      verbatim(snapshot),
      isEstimate && ", as estimated from its mean and standard deviation",
    ],
    blames: LATEST_EXTREME,
  },
  clipping: {
    title: "Clipping",
    says: ({ value }) => `has ${format.percent(value)} of its values clipped`,
    blames: LATEST_EXTREME,
  },
  late: {
    title: "Late",
    says: ({ value }) => `left out ${format.counted(value, "late batch", "late batches")}`,
  },
  no_data: { title: "No data", says: () => "has no values to find a range from" },
  quiet_source: {
    title: "Quiet",
    says: ({ value, origin }) =>
      ["has heard nothing from ", sourceName(origin.labels), ` for ${format.duration(value)}`],
  },
  damaged: { title: "Damaged", isGrave: true, says: () => "cannot be read from the store" },
};

// Behind a load balancer, a newer replica may answer an older one's page.
const kindOf = (kind) => KINDS[kind] ?? { title: kind, says: () => "has a problem" };

/** @param {string} kind */
export function badge(kind) {
  const { title, isGrave } = kindOf(kind);
  return h("span", { class: `badge ${isGrave ? "grave" : "warning"}` }, title);
}

/**
 * As "host a, job b, rank 3".
 * @param {import("./api.js").Labels} labels
 */
export function sourceName(labels) {
  const keys = new Set([...FIRST_LABELS.filter((key) => key in labels), ...Object.keys(labels)]);
  if (keys.size === 0) return "a source without labels";
  return [...keys].map((key, index) =>
    [index > 0 && ", ", h("bdi", {}, key), " ", h("b", {}, h("bdi", {}, labels[key]))]);
}

/**
 * As "host a, job b at step 7, 3 s ago".
 * @param {import("./api.js").Origin} origin
 * @param {number} now
 */
export function whoAndWhen({ labels, step, time }, now) {
  const exactly = new Date(time * 1000);
  return [
    sourceName(labels),
    step != null && [" at step ", h("b", {}, `${step}`)],
    ", ",
    h("time", { title: exactly.toLocaleString() }, format.ago(time, now)),
  ];
}

/** @param {Problem} problem */
function itemOf(problem, now) {
  const { kind, scope, name, origin } = problem;
  const { says, blames } = kindOf(kind);
  return h("li", { "data-key": JSON.stringify([kind, scope, name ?? origin?.labels]) },
    badge(kind),
    h("div", {},
      h("p", {}, name === null ? scopeLink(scope) : tensorLink(name), " ", says(problem), ". "),
      blames && origin && note(`${blames} came from `, whoAndWhen(origin, now), ".")));
}

/**
 * @param {Problem[]} problems The gravest of `total`.
 * @param {number} total
 * @param {number} now
 * @param {Record<string, string>} query
 */
export function problemsCard(problems, total, now, query) {
  if (total === 0) {
    return card("Problems", h("span", { class: "badge fine" }, "None"),
      note("No NaN, drift or heavy clipping, and no late, empty or silent sender."));
  }
  const isOpen = query.problems === "all";
  const shown = isOpen ? problems : problems.slice(0, SHOWN_AT_FIRST);
  const extent = shown.length < total ? `The ${shown.length} gravest of ` : "";
  return card("Problems", note(extent, format.integer(total), !extent && " in all"),
    h("ul", { class: "problems" }, shown.map((problem) => itemOf(problem, now))),
    problems.length > SHOWN_AT_FIRST &&
      h("a", { href: hereWith({ problems: !isOpen && "all" }) },
        isOpen ? "Show fewer" : `Show ${problems.length - shown.length} more`));
}
