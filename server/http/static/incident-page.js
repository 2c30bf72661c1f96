// One incident: which source had it, and how it spread.

import { tensorUrl } from "./address.js";
import { getJson } from "./api.js";
import { h } from "./dom.js";
import * as format from "./format.js";
import { heatMap } from "./heat-map.js";
import { kindBadge, sentence } from "./incidents.js";
import { layersCard, loadLayers } from "./layers-card.js";
import { card, heading, note, tensorLink } from "./widgets.js";

const STEPS_AROUND = 8;

export const subject = (query) => ({ name: query.name ?? "", step: query.step ?? "" });
export const title = (query) => `Incident at step ${query.step ?? 0}`;

export async function load(query, signal) {
  const data = await getJson("incident", subject(query), signal);
  const { scope, name, step } = data.incident;
  const [from, to] = [Math.max(step - STEPS_AROUND, 0), step + STEPS_AROUND];
  const extent = { scope, from, to, showing: name };
  return { ...data, layers: await loadLayers(extent, query, signal) };
}

export function render({ incident, followers, sources, layers, time }) {
  const { scope, kind, name, step, last_step: lastStep } = incident;
  return [
    heading(title(incident), scope.split("/"), kindBadge(kind)),
    h("div", { class: "lead" },
      sentence(incident, tensorUrl(name)),
      note(`It began ${format.ago(incident.time, time)}`,
        lastStep > step && `, and has had symptoms up to step ${lastStep}`, ".")),
    sourcesCard(sources, incident),
    layersCard(layers, scope, [incident]),
    followersCard(followers, incident),
  ];
}

/** A source by the labels that set it apart from the others. */
function shortNames(rows) {
  const differs = (key) => rows.some((row) => row.labels[key] !== rows[0].labels[key]);
  return ({ labels }) => {
    const all = Object.keys(labels);
    const keys = all.some(differs) ? all.filter(differs) : all;
    return keys.map((key) => `${key} ${labels[key]}`).join(", ") || "no labels";
  };
}

function sourcesCard(map, { labels, step, name, scope }) {
  const { rows, source_count: total } = map;
  const about = `The largest magnitude in ${format.nameWithin(scope, name)}, over the usual one`;
  if (rows.length === 0)
    return card("Sources by step", null, note("These steps are no longer kept for each source."));
  const own = rows.findIndex((row) => JSON.stringify(row.labels) === JSON.stringify(labels));
  return card("Sources by step", note(h("bdi", {}, about)),
    heatMap(map, {
      label: "A heat map of sources by step, around the incident.",
      nameOf: shortNames(rows),
      marks: [{ row: own, step }],
    }),
    rows.length < total &&
      note(`The ${rows.length} that differ most, of ${format.integer(total)}.`));
}

function followersCard(followers, { scope, affected_count: total }) {
  if (total === 0) return null;
  const extent = followers.length < total ? `The first ${followers.length} of ` : "";
  return card("What followed", note(extent, format.counted(total, "tensor")),
    h("ul", { class: "problems" }, followers.map(({ kind, name, finding, step }) =>
      h("li", { "data-key": name },
        kindBadge(kind),
        h("p", {},
          tensorLink(name, format.nameWithin(scope, name)), ` ${finding} at step ${step}.`)))));
}
