// Whatever comes from the server goes into the page as text nodes, never as markup.

const POLL_MS = 2000;
const STALE_SECONDS = 6;
const MOST_PROCESSES = 4;
const MOST_WAITERS = 12;

const byId = (id) => document.getElementById(id);
const known = (value, show) => (value === null ? "N/A" : show(value));
const gib = (mib) => (mib / 1024).toFixed(1);

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children.filter((child) => child !== null));
  return node;
}

function brief(seconds) {
  if (seconds < 60) return `${Math.floor(seconds)} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min`;
  return seconds < 172800 ? `${(seconds / 3600).toFixed(1)} h` : `${Math.floor(seconds / 86400)} days`;
}

// The last share is drawn solid, and any before it faint.
function bar(...shares) {
  const fills = shares.map((share, at) => {
    const fill = element("div", at < shares.length - 1 ? "faint" : "");
    fill.style.width = `${Math.min(100, 100 * share || 0)}%`;
    return fill;
  });
  return element("div", "bar", ...fills);
}

function spread(className, left, ...rest) {
  return element("div", `spread ${className}`, element("span", "grow", left), ...rest.map((text) => element("span", "", text)));
}

function plot(trace) {
  const make = (tag, attributes) => {
    const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
    return node;
  };
  // A step without a reading is a gap.
  const path = (values, className, foot) => {
    const steps = values.map((value, x) => {
      if (value === null) return "";
      const [first, last] = [(values[x - 1] ?? null) === null, (values[x + 1] ?? null) === null];
      const start = first ? (foot ? `M${x},100L` : "M") : "L";
      return `${start}${x},${100 - value}${last ? `h1${foot ? "V100Z" : ""}` : ""}`;
    });
    return make("path", { class: className, d: steps.join("") });
  };
  const svg = make("svg", {
    viewBox: `0 0 ${trace.utilization.length} 100`,
    preserveAspectRatio: "none",
    role: "img",
    "aria-label": "Load and memory over the last 10 minutes",
  });
  svg.append(path(trace.utilization, "load area", true), path(trace.utilization, "load"), path(trace.memory, "memory"));
  return svg;
}

function shares(board) {
  const line = (share) => {
    const sizes = `${known(share.used, gib)} of ${gib(share.held)} GiB`;
    return spread(`share small ${share.over ? "over" : ""}`, element("strong", "", share.user), share.over ? `over: ${sizes}` : sizes);
  };
  return element("div", "shares", ...board.shares.map(line), spread("room small dim", "Left to share", `${Math.floor(board.room / 102.4) / 10} GiB`));
}

function holder(board) {
  if (board.owner === null) {
    const waiter = board.kept_for && `kept for ${board.kept_for}`;
    const script = board.script_lock && `locked by ${board.script_lock}'s old script`;
    const booked = board.drained ? "drained" : board.booking && "booked";
    return spread("dim", waiter || script || booked || "no owner");
  }
  if (board.room !== null) return shares(board);
  const idle = board.idle_seconds === null ? "" : `, idle ${brief(board.idle_seconds)}`;
  return spread("", element("strong", "owner", board.owner), element("span", "dim small", `for ${brief(board.owned_seconds)}${idle}`));
}

function card(board, trace) {
  const split = board.mig && !board.blocked;
  const state = board.kept_for ? "kept" : split ? "split" : board.state;
  const model = (board.name ?? "").replace(/^NVIDIA |GeForce | \(simulated\)$/g, "");
  const memory = known(board.memory_total, (total) => `${gib(board.memory_used)} / ${gib(total)} GiB`);
  const processes = split ? [] : (board.processes ?? []).filter((process) => !process.ignored);
  const lines = processes.slice(0, MOST_PROCESSES).map((process) => {
    const name = `${process.name ?? `pid ${process.pid}`}${process.intruder ? " (intruder)" : ""}`;
    return spread(`process small ${process.intruder ? "intruder" : ""}`, name, process.user ?? "", known(process.memory_used, (mib) => `${gib(mib)} GiB`));
  });
  const more = processes.length - lines.length;
  return element(
    "article",
    state,
    element("div", "spread", element("h2", "", `GPU ${board.index}`), element("span", "grow dim", model), element("span", "badge", state)),
    holder(board),
    board.reason && element("p", "dim small", board.reason),
    element("div", "load", spread("small", "Load", known(board.utilization, (load) => `${load}%`)), bar(board.utilization / 100)),
    element("div", "memory", spread("small", "Memory", memory), bar(board.memory_used / board.memory_total)),
    trace ? plot(trace) : null,
    spread("dim small", "last 10 min", known(board.temperature, (degrees) => `${degrees} °C`), known(board.power, (watts) => `${Math.round(watts)} W`)),
    ...lines,
    more > 0 ? element("p", "dim small", `and ${more} more`) : null,
  );
}

function table(headings, rows, otherwise) {
  const row = (tag, cells) => element("tr", "", ...cells.map((cell) => element(tag, "", cell)));
  if (rows.length === 0) return element("p", "dim", otherwise);
  return element("table", "", row("th", headings), ...rows.map((cells) => row("td", cells)));
}

function showQueue(queue) {
  const rows = queue.slice(0, MOST_WAITERS).map((waiter) => {
    const note = waiter.stopped ? ", stopped" : waiter.limited ? ", at limit" : waiter.stalled ? ", stalled" : "";
    const part = waiter.share ? `${gib(waiter.share)} GiB of ` : "";
    return [waiter.place, waiter.user, `${part}${waiter.count} GPU${waiter.count > 1 ? "s" : ""}${note}`, brief(waiter.waited_seconds), waiter.command];
  });
  const more = queue.length > rows.length ? `and ${queue.length - rows.length} more` : "";
  byId("queue").replaceChildren(table(["", "User", "Wants", "Waited", "Command"], rows, "Nobody is waiting."), element("p", "dim small", more));
}

function showWeek(week) {
  const users = week === null ? [] : week.rows.filter((row) => row.name !== null);
  const most = Math.max(...users.map((row) => row.held_hours));
  const rows = users.map((row) => [
    row.name,
    bar(row.held_hours / most, row.used_hours / most),
    `${row.held_hours.toFixed(1)} h`,
    `${row.used_hours.toFixed(1)} h`,
    known(row.mean_utilization, (load) => `${Math.round(load)}%`),
    row.energy_kwh.toFixed(1),
  ]);
  const otherwise = week === null ? "The accounts cannot be read." : "Nobody has used a board.";
  byId("week").replaceChildren(table(["User", "", "Held", "Used", "Load", "kWh"], rows, otherwise));
}

function show({ status, traces, week }) {
  const boards = status.boards.filter((board) => !board.mig).length;
  document.title = `${status.free.length} free · ${status.host}`;
  byId("host").textContent = status.host;
  byId("simulated").hidden = !status.simulated;
  byId("summary").textContent = `${status.free.length} of ${boards} free · ${status.queue.length} waiting · driver ${status.driver.version ?? "unknown"}`;
  byId("warnings").replaceChildren(...status.warnings.map((warning) => element("p", "alert", `Warning: ${warning}.`)));
  byId("boards").replaceChildren(...status.boards.map((board) => card(board, traces.find((trace) => trace.index === board.index))));
  showQueue(status.queue);
  showWeek(week);
}

// By this browser's clock, so that it need not agree with the server's.
let sampledAt = Date.now();
let trouble = null;

function showAge() {
  const age = (Date.now() - sampledAt) / 1000;
  const stale = trouble !== null || age > STALE_SECONDS;
  document.body.classList.toggle("stale", stale);
  byId("stale").hidden = !stale;
  byId("stale").textContent = `This is stale: ${trouble ?? "no new reading has come"}. The last was ${brief(age)} ago.`;
}

async function poll() {
  try {
    const response = await fetch("page.json", { signal: AbortSignal.timeout(5000) });
    if (response.ok) {
      const data = await response.json();
      const { driver, sample_age: age } = data.status;
      show(data);
      trouble = driver.state === "ready" ? null : (driver.error ?? "the driver is starting");
      if (age !== null) sampledAt = Date.now() - 1000 * age;
    } else {
      trouble = response.status === 503 ? "the daemon does not answer" : `the server says ${response.status}`;
    }
  } catch {
    trouble = "the server cannot be reached";
  }
  showAge();
  setTimeout(poll, POLL_MS);
}

setInterval(showAge, 1000);
poll();
