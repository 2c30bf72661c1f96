// The first page: what is wrong anywhere, and every top-level scope.

import { go, here, hereWith } from "./address.js";
import { getJson } from "./api.js";
import { h } from "./dom.js";
import * as format from "./format.js";
import { incidentsCard } from "./incidents.js";
import { problemsCard } from "./problems.js";
import { table } from "./table.js";
import { tensorTable } from "./tensor-table.js";
import { card, note, offsetOf, pager, scopeLink, verbatim } from "./widgets.js";

const PAGE_SIZE = 50;

const FROM_A_FILE = "calibrant observe demo/x activations.npy";
const FROM_PYTHON = `import calibrant as cb, numpy as np

with cb.Client() as client:
    client.observe("demo/x", np.random.default_rng(0).normal(size=(1000, 64)))`;

export const subject = () => ({});
export const title = () => "Fleet";

export async function load(query, signal) {
  const [fleet, found] = await Promise.all([
    getJson("fleet", { offset: offsetOf(query.offset), limit: PAGE_SIZE }, signal),
    query.q ? getJson("search", { q: query.q, limit: PAGE_SIZE }, signal) : null,
  ]);
  return { ...fleet, found };
}

export function render(fleet, query) {
  const top = (...children) => h("header", { class: "split" }, h("h1", {}, "Fleet"), children);
  if (fleet.survey_time === null) return [top(), note("The server is still reading its store.")];
  if (fleet.scope_count === 0) return [top(), welcomeCard()];
  return [
    top(
      note(
        `${format.counted(fleet.tensor_count, "tensor")} in `,
        `${format.counted(fleet.scope_count, "scope")}, `,
        `surveyed ${format.ago(fleet.survey_time, fleet.time)}`),
      searchBox(query.q ?? "")),
    fleet.survey_is_partial &&
      note("Some tensors are left out, since the survey's share of --max-memory-bytes is full."),
    fleet.found && resultsCard(fleet.found, query.q),
    incidentsCard(fleet.incidents, fleet.incident_count, fleet.time, query),
    problemsCard(fleet.problems, fleet.problem_count, fleet.time, query),
    scopesCard(fleet, offsetOf(query.offset)),
  ];
}

function searchBox(text) {
  // A whole search is one entry of the history, not one for each letter.
  const search = ({ target }) =>
    go(hereWith({ q: target.value || null }), { replace: "q" in here().query });
  return h("input", {
    type: "search",
    "aria-label": "Search by name",
    placeholder: "Search by name",
    autocapitalize: "off",
    spellcheck: "false",
    value: text,
    oninput: search,
  });
}

function resultsCard({ tensors, more }, text) {
  const extent = more ? `The first ${tensors.length}` : format.counted(tensors.length, "tensor");
  return card("Search results", h("p", { class: "note", role: "status" }, extent),
    tensors.length > 0
      ? tensorTable(tensors)
      : note("No name holds ", verbatim(text), ". Names are case-sensitive."));
}

function scopesCard({ scopes, scope_count: total, time }, offset) {
  const named = ({ scope, incident_count: had, problem_count: count, non_finite_count: nans }) =>
    h("span", { class: "badged" },
      scopeLink(scope),
      had > 0 && h("span", { class: "badge grave" }, format.counted(had, "incident")),
      count > 0 &&
        h("span", { class: `badge ${nans > 0 ? "grave" : "warning"}` },
          format.counted(count, "problem")));
  return card("Scopes", null,
    table({
      label: "Table of scopes",
      rows: scopes,
      key: (row) => row.scope,
      columns: [
        { title: "Scope", cell: named },
        { title: "Tensors", cell: (row) => format.integer(row.tensor_count) },
        { title: "Sources", cell: (row) => format.integer(row.source_count) },
        { title: "Values in", cell: (row) => format.rate(row.values_per_second) },
        { title: "Last seen", cell: (row) => format.ago(row.last_seen, time) },
        { title: "Worst SQNR", cell: (row) => format.decibels(row.worst_sqnr_db) },
        { title: "Worst drift", cell: (row) => format.drift(row.worst_drift) },
      ],
    }),
    pager({ label: "Pages of scopes", parameter: "offset", offset, limit: PAGE_SIZE, total }));
}

function welcomeCard() {
  const code = (text) => h("pre", { tabindex: 0 }, text);
  return card("No tensors yet", null,
    h("p", {}, "Send one, and it will appear here within seconds. From a file:"),
    code(FROM_A_FILE),
    h("p", {}, "Or from Python:"),
    code(FROM_PYTHON),
    note("Both reach the server's gRPC port at ", verbatim("$CALIBRANT_ADDRESS"),
      ", or else at 127.0.0.1:7807."));
}
