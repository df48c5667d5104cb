// Building elements and writing numbers. Text only ever becomes a text node, never markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

export function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

/** Replaces the children only if they differ, so that a selection or an open menu lasts. */
export function fill(parent, children) {
  const old = parent.childNodes;
  const same = (child, index) => child.isEqualNode(old[index]);
  if (children.length !== old.length || !children.every(same)) parent.replaceChildren(...children);
}

/** Sets what stands between backticks as code. */
export const prose = (text) =>
  text.split("`").map((part, index) => element(index % 2 ? "code" : "span", "", part));

const format = (options) => new Intl.NumberFormat("en", options).format;
export const count = format({ maximumFractionDigits: 0 });
export const brief = format({ maximumSignificantDigits: 3 });
export const precise = format({ maximumSignificantDigits: 4 });
export const percent = format({ style: "percent", maximumSignificantDigits: 2 });

export function bytes(amount) {
  const power = Math.min(3, Math.floor(Math.log10(Math.max(1, amount)) / 3));
  return `${brief(amount / 1000 ** power)} ${["B", "kB", "MB", "GB"][power]}`;
}

export const clock = (seconds, withSeconds = true) =>
  new Date(1000 * seconds).toLocaleTimeString([], {
    timeStyle: withSeconds ? "medium" : "short",
    hourCycle: "h23",
  });
