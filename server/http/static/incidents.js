// Incidents, each as one sentence that names the layer, the step and the source.

import { hereWith, urlOf } from "./address.js";
import { h } from "./dom.js";
import * as format from "./format.js";
import { sourceName } from "./problems.js";
import { card, note, verbatim } from "./widgets.js";

/** @typedef {import("./api.js").Incident} Incident */

const SHOWN_AT_FIRST = 6;
const TITLES = {
  non_finite: "Non-finite",
  spike: "Spike",
  collapse: "Collapse",
  divergent_source: "Divergent",
};

export const kindTitle = (kind) => TITLES[kind] ?? kind;
export const kindBadge = (kind) => h("span", { class: "badge grave" }, kindTitle(kind));

/** @param {Incident} incident */
export const incidentUrl = ({ name, step }) => urlOf("incident", { name, step });

/**
 * @param {Incident} incident
 * @param {string} url Where its tensor's name leads.
 */
export function sentence(incident, url) {
  const { name, finding, step, labels, source_count: sources, affected_count: affected } = incident;
  return h("p", {},
    h("a", { href: url }, verbatim(name)),
    ` ${finding} at step `,
    h("b", {}, `${step}`),
    Object.keys(labels).length > 0 && [" on ", sourceName(labels)],
    sources > 1 && `, as on ${format.counted(sources - 1, "other source")}`,
    affected > 0 && `, and ${format.counted(affected, "other tensor")} followed`,
    ".");
}

/**
 * Nothing if there are none.
 * @param {Incident[]} incidents The latest of `total`.
 * @param {number} total
 * @param {number} now
 * @param {Record<string, string>} query
 */
export function incidentsCard(incidents, total, now, query) {
  if (total === 0) return null;
  const isOpen = query.incidents === "all";
  const shown = isOpen ? incidents : incidents.slice(0, SHOWN_AT_FIRST);
  const itemOf = (incident) =>
    h("li", { "data-key": JSON.stringify([incident.kind, incident.name, incident.step]) },
      kindBadge(incident.kind),
      h("div", {},
        sentence(incident, incidentUrl(incident)),
        note(format.ago(incident.time, now))));
  const extent = shown.length < total ? `${shown.length} of ` : "";
  return card("Incidents", note(extent, format.integer(total), !extent && " in all"),
    h("ul", { class: "problems" }, shown.map(itemOf)),
    incidents.length > SHOWN_AT_FIRST &&
      h("a", { href: hereWith({ incidents: !isOpen && "all" }) },
        isOpen ? "Show fewer" : `Show ${incidents.length - shown.length} more`));
}
