// Whatever comes from the server goes into the page as text nodes, never as markup.

export const byId = (id) => document.getElementById(id);
export const known = (value, show) => (value === null ? "N/A" : show(value));
export const gib = (mib) => (mib / 1024).toFixed(1);

// As on the command line: 45s, 12m, 3h05m, 2d23h.
export function brief(span) {
  const [seconds, minutes, hours, days] = [1, 60, 3600, 86400].map((unit) => Math.floor(span / unit));
  const two = (number) => String(number).padStart(2, "0");
  if (days > 0) return `${days}d${two(hours % 24)}h`;
  if (hours > 0) return `${hours}h${two(minutes % 60)}m`;
  return minutes > 0 ? `${minutes}m` : `${seconds}s`;
}

// A child that is null, false or empty is left out.
export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.filter((child) => child));
  return node;
}

export function withAttributes(node, attributes) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

// A node with a key stays the same node for as long as that key is there, whatever comes before it.
export const keyed = (key, node) => withAttributes(node, { "data-key": key });

// Each fill is a class, and where it begins and ends, from 0 to 1.
export function bar(...fills) {
  const percent = (share) => 100 * Math.max(0, Math.min(1, share || 0));
  const nodes = fills.map(([className, from, to]) => {
    const fill = element("div", className);
    fill.style.left = `${percent(from)}%`;
    fill.style.width = `${percent(to) - percent(from)}%`;
    return fill;
  });
  return element("div", "bar", ...nodes);
}

// The first part takes the room that the others leave, and wraps if that is too little.
export function spread(className, first, ...rest) {
  return element("div", `spread ${className}`, element("span", "grow", first), ...rest.map((part) => part && element("span", "", part)));
}

export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

// Gives a node these children, and touches only what differs. So a selection and the focus outlast a poll.
export function update(parent, wanted) {
  const kind = (node) => `${node.nodeName} ${node.dataset?.key ?? node.classList?.[0] ?? ""}`;
  const spare = new Map();
  for (const node of parent.childNodes) spare.set(kind(node), [...(spare.get(kind(node)) ?? []), node]);
  const pairs = wanted.map((node) => [spare.get(kind(node))?.shift(), node]);
  for (const node of [...spare.values()].flat()) node.remove();
  pairs.forEach(([old, node], at) => {
    if (parent.childNodes[at] !== (old ?? node)) parent.insertBefore(old ?? node, parent.childNodes[at] ?? null);
    if (old && !old.isEqualNode(node)) amend(old, node);
  });
}

function amend(old, node) {
  if (node.nodeType === Node.TEXT_NODE) return setText(old, node.data);
  for (const name of old.getAttributeNames()) if (!node.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of node.attributes) {
    // The page's policy lets no attribute set a style.
    if (name === "style") old.style.cssText = value;
    else if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  update(old, [...node.childNodes]);
}
