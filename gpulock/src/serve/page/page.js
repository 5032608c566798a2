// Asking the server, and saying when what is shown is no longer the present.

import { card, overview, STALE_SECONDS } from "./boards.js";
import { brief, byId, element, setText, update } from "./dom.js";
import * as panels from "./panels.js";

const POLL_MS = 2000;

let title = "gpulock";
let host = "gpulock";
// By this browser's clock, so that it need not agree with the server's.
let sampledAt = null;
let trouble = null;
let hasShown = false;

function show({ status, states, tenures, traces, offers, waiting, queue, jobs, jobs_are_cut: areCut, timeline, week, period }) {
  const boards = status.boards.map((board, at) => ({ ...board, shown: states[at], tenures: new Map(Object.entries(tenures[at])) }));
  const count = boards.filter((board) => !board.mig).length;
  [host, title] = [status.host, `${status.free.length} free · ${status.host}`];
  setText(byId("host"), host);
  byId("simulated").hidden = !status.simulated;
  setText(byId("summary"), `${status.free.length} of ${count} free · ${waiting} waiting · driver ${status.driver.version ?? "unknown"}`);
  update(byId("warnings"), status.warnings.map((warning) => element("p", "alert", `Warning: ${warning}.`)));
  update(byId("offers"), [panels.offers(offers)]);
  update(byId("overview"), [overview(boards)]);
  update(byId("queue"), [panels.queue(queue)]);
  update(byId("jobs"), [panels.jobs(jobs, areCut)]);
  update(byId("boards"), boards.map((board) => card(board, traces.find((trace) => trace.index === board.index))));
  update(byId("timeline"), [panels.timeline(timeline)]);
  update(byId("week"), panels.week(week, period));
  mark();
  // The browser has looked for the address's card before there was one.
  if (!hasShown) byId(location.hash.slice(1))?.scrollIntoView();
  hasShown = true;
}

function mark() {
  for (const card of byId("boards").children) card.classList.toggle("marked", `#${card.id}` === location.hash);
}

// Only the trouble is an alert, and it is rewritten only when it changes. The age counts on beside it.
function showAge() {
  const age = sampledAt === null ? null : (Date.now() - sampledAt) / 1000;
  const why = trouble ?? (age > STALE_SECONDS ? "no new reading has come" : null);
  document.body.classList.toggle("stale", why !== null);
  document.title = why === null ? title : `stale · ${host}`;
  byId("stale").hidden = why === null;
  setText(byId("trouble"), why === null ? "" : `This is stale: ${why}.`);
  setText(byId("age"), age === null ? "No reading has come since the page was opened." : `The last reading was ${brief(age)} ago.`);
}

async function ask() {
  let data;
  try {
    const response = await fetch("page.json", { signal: AbortSignal.timeout(5000) });
    if (!response.ok) return response.status === 503 ? "the daemon does not answer" : `the server says ${response.status}`;
    data = await response.json();
  } catch {
    return "the server cannot be reached";
  }
  show(data);
  // A board that hangs says so on its own card.
  const ages = data.status.boards.map((board) => board.sample_age).filter((age) => age !== null);
  if (ages.length > 0) sampledAt = Date.now() - 1000 * Math.min(...ages);
  const { state, error } = data.status.driver;
  return state === "ready" ? null : (error ?? `the driver is ${state}`);
}

async function poll() {
  try {
    trouble = await ask();
  } finally {
    showAge();
    setTimeout(poll, POLL_MS);
  }
}

history.scrollRestoration = location.hash ? "manual" : "auto";
addEventListener("hashchange", mark);
setInterval(showAge, 1000);
poll();
