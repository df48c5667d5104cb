// Asks the member for its view of the fleet every two seconds, and shows it.

import { byId, clock, count, element, fill, percent, prose } from "./dom.js";
import { showMembers } from "./members.js";
import { showReadings } from "./readings.js";
import { showTrends } from "./trends.js";

const PERIOD_MS = 2000;
const TIMEOUT_MS = 8000;
const MOST_INPUTS = 7;
const MOST_NAMES = 5;
const PURPOSES = { calibrate: "predicts", forecast: "forecasts", watch: "watches its readings" };

const query = new URLSearchParams({ span: "latest" });
let shown = null;
let latestRequest = 0;
let timer;

async function get(path) {
  const reply = await fetch(`${path}?${query}`, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  const body = await reply.json();
  if (!reply.ok) throw new Error(body.error, { cause: "refused" });
  return body;
}

async function ask() {
  const fleet = await get("v1/fleet");
  const readings = fleet.takes_samples && fleet.may_see_readings ? await get("v1/readings") : null;
  return { fleet, readings, at: Date.now() / 1000 };
}

async function refresh() {
  clearTimeout(timer);
  const request = ++latestRequest;
  const answer = await ask().catch((error) => error);
  if (request !== latestRequest) return;
  if (!document.hidden) timer = setTimeout(refresh, PERIOD_MS);
  const error = answer instanceof Error ? answer : null;
  showConnection(error);
  if (!error) show((shown = answer));
}

function showConnection(error) {
  byId("connection").textContent = error ? "Connection lost" : "Live";
  byId("connection").className = error ? "bad" : "well";
  document.querySelector("main").classList.toggle("stale", Boolean(error));
  byId("lost").hidden = !error;
  const cause =
    error?.cause === "refused"
      ? `The member refuses this browser: ${error.message}.`
      : "The member does not answer. Check that it is running, and your tunnel or network.";
  const age = shown ? ` These figures are from ${clock(shown.at)}.` : "";
  byId("lost").textContent = error ? `${cause}${age} The page keeps trying.` : "";
}

function show({ fleet, readings }) {
  document.querySelector("main").hidden = false;
  document.title = `${fleet.name} · kernelmesh`;
  byId("name").textContent = fleet.name;
  const generation = fleet.generation ? ` · generation ${fleet.generation}` : "";
  byId("purpose").textContent = `This fleet ${PURPOSES[fleet.job]} ${fleet.target} · ${fleet.method}${generation}`;
  showProblems(fleet);
  showWelcome(fleet, readings);
  showImportance(fleet);
  showReadings(fleet, readings);
  showMembers(fleet);
  showTrends(fleet);
}

function some(names) {
  const more = names.length - MOST_NAMES;
  return names.slice(0, MOST_NAMES).join(", ") + (more > 0 ? ` and ${count(more)} more` : "");
}

function showProblems(fleet) {
  const notice = (kind, title, text) =>
    element("li", `notice ${kind}`, element("strong", "", title), " ", ...prose(text));
  const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}.`;
  const notices = fleet.problems.map((text) => notice("bad", "Problem", sentence(text)));
  // Members with the same trouble share a notice.
  const troubles = new Map();
  for (const { name, state, advice } of fleet.members.filter((each) => each.advice)) {
    troubles.set(advice, { state, names: [...(troubles.get(advice)?.names ?? []), name] });
  }
  for (const [advice, { state, names }] of troubles) {
    notices.push(notice(state, `${some(names)} ${names.length > 1 ? "are" : "is"} ${state}`, advice));
  }
  const dropped = Object.entries(fleet.dropped);
  if (dropped.length) {
    const counts = dropped.map(([cause, rows]) => `${count(rows)} (${cause.replaceAll("_", " ")})`);
    const text = `${counts.join(", ")} since this node started. Its log says why, and what to change.`;
    notices.push(notice("suspect", "Dropped", text));
  }
  fill(byId("problems"), notices);
}

function showWelcome(fleet, readings) {
  const hasLearned = fleet.totals.at(-1)?.samples || fleet.members.some((each) => each.samples);
  byId("welcome").hidden = Boolean(hasLearned || readings?.latest);
  const mayPost = fleet.takes_samples && location.protocol === "http:";
  const names = [...fleet.inputs.slice(0, 6), fleet.target].filter(Boolean);
  const sample = JSON.stringify(Object.fromEntries(names.map((name) => [name, null])));
  const quoted = `'${sample.replaceAll("'", "'\\''")}'`;
  const feed = `kernelmesh feed readings.csv --node ${mayPost ? fleet.address : "HOST:PORT"}`;
  const text = mayPost
    ? "Send a first sample, with your readings in place of null, or feed a file:"
    : "Feed a file of samples to any node:";
  const command = mayPost ? `curl ${location.origin}/v1/samples -d ${quoted}\n${feed}` : feed;
  fill(byId("welcome-text"), [element("span", "", text)]);
  fill(byId("welcome-command"), [element("span", "", command)]);
}

function showImportance(fleet) {
  const ranked = Object.entries(fleet.importance).sort((a, b) => b[1] - a[1]);
  byId("inputs").hidden = !ranked.length;
  const rest = ranked.length > MOST_INPUTS ? `, for the top ${MOST_INPUTS} of ${ranked.length}` : "";
  byId("inputs-note").textContent = `Share of the prediction's movement${rest}.`;
  const rows = ranked.slice(0, MOST_INPUTS).map(([name, share]) => {
    const bar = element("span", "bar");
    bar.style.setProperty("--share", `${100 * share}%`);
    const text = percent(share < 0.001 ? 0 : share);
    return element("li", "", element("span", "", name), element("span", "number", text), bar);
  });
  fill(byId("importance"), rows);
}

for (const button of byId("spans").children) {
  button.addEventListener("click", () => {
    for (const each of byId("spans").children) each.ariaPressed = each === button;
    query.set("span", button.value);
    refresh();
  });
}
byId("site").addEventListener("change", (event) => {
  query.set("site", event.target.value);
  refresh();
});
byId("search").addEventListener("input", () => showMembers(shown.fleet));
document.addEventListener("visibilitychange", () => document.hidden || refresh());
refresh();
