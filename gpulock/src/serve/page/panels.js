// The offers, the queue, the jobs, the timeline and the week. The server has put most of them in words.

import { bar, element, keyed, known, spread, withAttributes } from "./dom.js";

const list = (items, otherwise) => (items.length > 0 ? element("ul", "list", ...items) : element("p", "dim", otherwise));

export function offers(all) {
  const offer = ({ what, how }) => element("li", "", element("strong", "", what), " ", how && element("code", "", how));
  return element("ul", "offers", ...all.map(offer));
}

export function queue(lines) {
  const item = ({ place, user, command, requests, wants, waited, why, until }) => {
    const who = [`${place}. `, element("strong", "", user), " ", element("span", "program", command), requests > 1 && ` ×${requests}`];
    const parts = [spread("", element("span", "", ...who), element("span", "dim small", `waited ${waited}`)), spread("small", element("span", "wants", wants), until)];
    return keyed(JSON.stringify([user, command, wants]), element("li", "", ...parts, element("p", "why dim small", why)));
  };
  return list(lines.map(item), "Nobody is waiting.");
}

export function jobs(all, isCut) {
  if (all === null) return element("p", "dim", "The jobs cannot be listed.");
  const item = ({ id, user, name, state, done }) => {
    const who = element("span", "", `${id} `, element("strong", "", user), " ", element("span", "program", name));
    return keyed(id, element("li", "", spread("", who, element("span", "dim small", state)), done !== null && bar(["load", 0, done])));
  };
  const more = isCut ? [element("li", "dim", "These are the oldest. 'gpulock jobs --all' lists the rest.")] : [];
  return list([...all.map(item), ...more], "No job is running.");
}

export function timeline({ seconds, ticks, rows }) {
  const fill = ({ kind, from, to }) => [`${kind} ${to === null ? "open" : ""}`, from / seconds, (to ?? seconds) / seconds];
  const row = ({ index, spans }) => {
    const words = spans.map((span) => element("span", `key ${span.kind}`, span.words));
    const said = element("p", "small spans", ...words);
    return keyed(index, element("li", "lane", element("strong", "small", `GPU ${index}`), element("div", "", bar(...spans.filter((span) => span.from < seconds).map(fill)), said)));
  };
  const axis = element("li", "ticks lane", element("span", ""), element("div", "axis dim small", ...ticks.map((tick) => element("span", "", tick))));
  return element("ul", "", axis, ...rows.map(row));
}

const hours = (value) => `${value.toFixed(1)} h`;
const COLUMNS = [
  ["Held", (row) => hours(row.held_hours)],
  ["Used", (row) => hours(row.used_hours)],
  ["Unheld", (row) => hours(row.unheld_hours)],
  ["Waited", (row) => hours(row.waiting_hours)],
  ["Idle", (row) => hours(row.idle_hours)],
  ["Load", (row) => known(row.mean_utilization, (load) => `${Math.round(load)}%`)],
  ["kWh", (row) => row.energy_kwh.toFixed(1)],
];

export function week(report, period) {
  if (report === null) return [element("p", "dim", "The accounts cannot be read.")];
  const had = (row) => row.held_hours + row.unheld_hours;
  const rows = report.rows.toSorted((one, other) => (one.name === null) - (other.name === null) || had(other) - had(one));
  const most = Math.max(...rows.map(had));
  // On a narrow screen each figure carries its own heading.
  const figures = (row) => COLUMNS.map(([name, show]) => withAttributes(element("td", "", show(row)), { "data-label": name }));
  const heading = (scope, ...children) => withAttributes(element("th", "", ...children), { scope });
  const ofUser = (row) => {
    const [used, held, all] = [row.used_hours, row.held_hours, had(row)].map((value) => value / most);
    const name = row.name ?? "(nobody)";
    return keyed(name, element("tr", "", heading("row", name, bar(["unused", used, held], ["load", 0, used], ["unheld", held, all])), ...figures(row)));
  };
  const keys = [["load", "used"], ["unused", "held and not used"], ["unheld", "used without a hold"]];
  return [
    ...(report.warning ? [element("p", "alert", `Warning: ${report.warning}.`)] : []),
    spread("period dim small", period.join(" to "), ...keys.map(([kind, words]) => element("span", `key ${kind}`, words))),
    element(
      "table",
      "",
      element("thead", "", element("tr", "", ...["User", ...COLUMNS.map(([name]) => name)].map((name) => heading("col", name)))),
      element("tbody", "", ...rows.map(ofUser)),
      element("tfoot", "", element("tr", "", heading("row", "Total"), ...figures(report.total))),
    ),
    element("p", "dim small", "Idle is the time in which a board stood unused while someone waited for one."),
  ];
}
