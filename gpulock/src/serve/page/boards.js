// The overview's tiles, and a card for each board.

import { bar, brief, element, gib, keyed, known, spread, withAttributes } from "./dom.js";

// A board whose last reading is older than this is said to be silent.
export const STALE_SECONDS = 6;

const anchor = (board) => `gpu-${String(board.index).replaceAll("/", "-")}`;
const working = (board) => (board.shown === "split" ? [] : (board.processes ?? []).filter((process) => !process.ignored));

const tone = (board) => (board.shown === "Slurm's" ? "slurm" : board.shown);

// A tile has no room for a name's domain, which its card has.
function owners(board) {
  const users = board.shares.length > 0 ? board.shares.map((share) => share.user) : [board.owner ?? board.kept_for];
  return users.length > 2 ? `${users.length} users` : users.map((user) => user?.split("@")[0]).join(", ");
}

function marks(board) {
  return [
    working(board).some((process) => process.intruder) && "intruder",
    board.shares.some((share) => share.over) && "over share",
    board.sample_age > STALE_SECONDS && "silent",
  ].filter((mark) => mark);
}

export function overview(boards) {
  const tile = (board) => {
    const words = [element("strong", "", `${board.index}`), " ", (board.shown !== "held" || !owners(board)) && element("span", "", board.shown), owners(board) && element("span", "who", owners(board)), ...marks(board).map((mark) => element("span", "mark", mark))];
    return keyed(board.index, element("li", "", withAttributes(element("a", `tile ${tone(board)}`, ...words), { href: `#${anchor(board)}` })));
  };
  return element("ul", "tiles", ...boards.map(tile));
}

function plot(trace) {
  const make = (tag, attributes) => withAttributes(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes);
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
  svg.append(path(trace.utilization, "area load", true), path(trace.utilization, "load"), path(trace.memory, "memory"));
  return svg;
}

function shares(board) {
  const line = (share) => {
    const sizes = `${known(share.used, gib)} of ${gib(share.held)} GiB`;
    const who = element("span", "", share.over && element("strong", "mark", "over "), element("strong", "", share.user));
    const tenure = element("p", "tenure dim small", board.tenures.get(share.user) ?? "lingering");
    return keyed(share.uid, element("div", "", spread("share small", who, sizes), bar([share.over ? "over" : "memory", 0, share.used / share.held]), tenure));
  };
  const room = board.room > 0 ? ["Left to share", `${Math.floor(board.room / 102.4) / 10} GiB`] : ["Nothing is left to share"];
  return element("div", "shares", ...board.shares.map(line), spread("room small dim", ...room));
}

function unowned(board) {
  const users = [...new Set(working(board).map((process) => process.user))].filter((user) => user);
  if (board.kept_for) return `kept for ${board.kept_for}`;
  if (board.script_lock) return `locked by ${board.script_lock}'s old script`;
  if (board.state === "busy") return users.length > 0 ? `in use by ${users.join(", ")}, without a hold` : "in use, without a hold";
  if (board.slurm) return "Slurm's";
  return { free: "anyone can have it", booked: "booked soon", split: "split into instances" }[board.shown] ?? "out of service";
}

function holder(board) {
  if (board.owner === null) return element("p", "unowned", unowned(board));
  if (board.room !== null) return shares(board);
  const idle = board.idle_seconds === null ? "" : `, idle ${brief(board.idle_seconds)}`;
  const lent = board.borrower !== null && board.borrower !== board.owner && element("p", "small", `lent to ${board.borrower}`);
  return element("div", "owned", spread("", element("strong", "owner", board.owner), element("span", "dim small", `${board.tenures.get(board.owner) ?? `for ${brief(board.owned_seconds)}`}${idle}`)), lent);
}

// Processes that read the same share a line, and intruders come first.
function processes(board) {
  const lines = new Map();
  for (const process of working(board).toSorted((one, other) => other.intruder - one.intruder)) {
    const name = process.name ?? `pid ${process.pid}`;
    const key = JSON.stringify([process.user, process.container, name]);
    const { count, memory } = lines.get(key) ?? { count: 0, memory: null };
    lines.set(key, { ...process, name, count: count + 1, memory: process.memory_used === null ? memory : memory + process.memory_used });
  }
  return [...lines].map(([key, { name, count, user, uid, container, intruder, memory }]) => {
    const whose = [user, uid !== null && container && `in ${container}`].filter((part) => part).join(" ");
    const what = [intruder && element("strong", "mark", "intruder "), element("span", "program", name), count > 1 && ` ×${count}`, " ", element("span", "dim", whose)];
    return keyed(key, spread("process small", element("span", "", ...what), known(memory, (mib) => `${gib(mib)} GiB`)));
  });
}

export function card(board, trace) {
  const memory = known(board.memory_total, (total) => `${gib(board.memory_used)} / ${gib(total)} GiB`);
  const key = (className, word) => element("span", `key ${className}`, word);
  const node = element(
    "article",
    `panel ${tone(board)}`,
    spread("title", element("h3", "", `GPU ${board.index}`), element("span", "badge", board.shown)),
    element("p", "model dim small", (board.name ?? "").replace(/^NVIDIA |GeForce | \(simulated\)$/g, "")),
    holder(board),
    board.sample_age > STALE_SECONDS && element("p", "silent mark small", `No new reading for ${brief(board.sample_age)}.`),
    board.reason && (board.state !== "busy" || working(board).length === 0) && element("p", "reason dim small", board.reason),
    element("div", "loaded", spread("small", key("load", "Load"), known(board.utilization, (load) => `${load}%`)), bar(["load", 0, board.utilization / 100])),
    element("div", "filled", spread("small", key("memory", "Memory"), memory), bar(["memory", 0, board.memory_used / board.memory_total])),
    trace && plot(trace),
    spread("dim small", "last 10 min", known(board.temperature, (degrees) => `${degrees} °C`), known(board.power, (watts) => `${Math.round(watts)} W`)),
    ...processes(board),
  );
  return keyed(board.index, withAttributes(node, { id: anchor(board) }));
}
