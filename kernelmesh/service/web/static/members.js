// The members, as a map around this one and as a table.

import { byId, count, element, fill, percent, shape } from "./dom.js";

const ORDER = ["suspect", "silent", "well", "retired"];
const MOST_NAMED = 14;
const RADIUS = 148;
const GOLDEN_ANGLE = Math.PI * (3 - Math.sqrt(5));
const byName = new Intl.Collator("en", { numeric: true }).compare;

export function showMembers(fleet) {
  const members = fleet.members.toSorted((a, b) => byName(a.name, b.name));
  drawMap(members.filter((each) => each.state !== "retired" || each.name === fleet.name), fleet.name);
  const search = byId("search");
  search.hidden = members.length <= MOST_NAMED;
  const rows = members
    .filter((each) => each.name.toLowerCase().includes(search.value.trim().toLowerCase()))
    .sort((a, b) => ORDER.indexOf(a.state) - ORDER.indexOf(b.state))
    .map((each) =>
      element(
        "tr",
        each.state,
        element("td", "dot", each.name),
        element("td", "", describe(each, fleet.name) + otherGeneration(each, fleet)),
        element("td", "number", each.samples ? count(each.samples) : "–"),
        element("td", "number", each.weight ? percent(each.weight) : "–"),
      ),
    );
  fill(byId("member-rows"), rows);
}

function describe(member, self) {
  if (member.state !== "well") return member.state;
  if (member.name === self) return "this one";
  return member.via === member.name ? "direct" : `via ${member.via}`;
}

function otherGeneration(member, fleet) {
  const differs = member.samples && member.generation !== fleet.generation;
  return differs ? `, at generation ${member.generation}` : "";
}

/** A few go on a ring, each beside the neighbour that relays it. Many fill a disc. */
function place(others) {
  const isRelayed = (each) => each.via !== each.name;
  if (others.length > 24) {
    const inward = others.toSorted((a, b) => isRelayed(a) - isRelayed(b));
    return inward.map((each, index) => {
      const distance = 1.12 * RADIUS * Math.sqrt((index + 3) / (others.length + 2));
      return [each.name, polar(distance, index * GOLDEN_ANGLE)];
    });
  }
  const hasRelayed = others.some((each) => each.via && isRelayed(each));
  const around = others.toSorted((a, b) => byName(a.via, b.via) || isRelayed(a) - isRelayed(b));
  return around.map((each, index) => {
    const distance = hasRelayed && !isRelayed(each) ? 0.66 * RADIUS : RADIUS;
    return [each.name, polar(distance, (2 * Math.PI * index) / others.length)];
  });
}

const polar = (distance, angle) => [1.15 * distance * Math.cos(angle), distance * Math.sin(angle)];

function drawMap(members, self) {
  const isCrowded = members.length > MOST_NAMED;
  const places = new Map([[self, [0, 0]], ...place(members.filter((each) => each.name !== self))]);
  if (members.length === 2) places.forEach((at) => (at[0] -= 0.575 * RADIUS));
  const reach = 24 + Math.max(24, ...[...places.values()].map(([, y]) => Math.abs(y)));
  byId("map").setAttribute("viewBox", `-200 ${-reach} 400 ${2 * reach}`);
  const opacity = Math.max(0.08, Math.min(0.5, 6 / members.length));
  const links = members
    .filter((each) => each.name !== self && places.has(each.via))
    .map((each) => {
      const isDirect = each.via === each.name;
      const [[x1, y1], [x2, y2]] = [places.get(isDirect ? self : each.via), places.get(each.name)];
      return shape("line", { x1, y1, x2, y2, opacity, class: isDirect ? "" : "relayed" });
    });
  const size = Math.max(2, Math.min(11, 62 / Math.sqrt(members.length)));
  const troubled = members.filter((each) => each.state !== "well");
  const dots = members.map((each) => {
    const [cx, cy] = places.get(each.name);
    const r = each.name === self ? Math.max(9, 1.25 * size) : each.state === "well" ? size : Math.max(size, 6);
    const kind = each.name === self ? `self ${each.state}` : each.state;
    const title = shape("title", {}, `${each.name}: ${describe(each, self)}`);
    return shape("g", { class: kind }, shape("circle", { cx, cy, r }, title));
  });
  const names = (isCrowded ? troubled.slice(0, 5) : members).map(({ name }) => {
    const [x, y] = places.get(name);
    const text = name.length > 16 ? `${name.slice(0, 15)}…` : name;
    return shape("text", { x, y: y + (y < -1 ? -size - 7 : size + 17) }, text);
  });
  fill(byId("map"), [...links, ...dots, ...names]);
}
