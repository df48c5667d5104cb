// The headline figures, and the charts of error and traffic. All come from running totals.

import { Chart } from "./chart.js";
import { brief, byId, bytes, count, element, fill, percent } from "./dom.js";

const errorChart = new Chart(byId("error-chart"), 128);
const trafficChart = new Chart(byId("traffic-chart"), 128);
const RECENT_LABELS = 100;

export function showTrends(fleet) {
  const { totals } = fleet;
  const isClassifier = fleet.classes.length > 0;
  const format = isClassifier ? percent : brief;
  const [served, shared] = ["loss", "network_loss"].map((key) =>
    recentLosses(totals, key).map((loss) => (isClassifier || loss === null ? loss : Math.sqrt(loss))),
  );
  const times = totals.map((point) => point.time);
  const hasError = fleet.takes_samples && fleet.job !== "watch";
  byId("error").hidden = !hasError;
  byId("error-title").textContent = isClassifier ? "Wrong answers" : "Error, root mean square";
  if (served.at(-1) == null) errorChart.explain("This node has had too few labels to say.");
  else {
    const lines = [
      { name: "served", colour: "accent", values: served },
      { name: "shared model alone", colour: "muted", style: "dashed", values: shared },
    ];
    errorChart.draw({ times, lines, format, fromZero: true });
  }

  const since = (key, scale = 1) => totals.map((point) => scale * (point[key] - totals[0][key]));
  const lines = [
    { name: "raw", colour: "muted", style: "dashed", values: since("samples", fleet.raw_sample_bytes) },
    { name: "on the wire", colour: "accent", values: since("wire_bytes") },
    { name: "payload", colour: "well", values: since("payload_bits", 1 / 8) },
  ];
  if (!fleet.takes_samples) lines.shift();
  byId("traffic-title").textContent = `Bytes sent${fleet.takes_samples ? ", against raw samples" : ""}`;
  if (totals.length < 2) trafficChart.explain("There is not enough history yet.");
  else trafficChart.draw({ times, lines, format: bytes, fromZero: true });

  const figures = [membersFigure(fleet), samplesFigure(fleet)];
  if (hasError) {
    let detail = isClassifier ? "of answers were wrong" : "root mean square";
    if (fleet.job === "forecast") detail = "first horizon, over each site's scale";
    figures.push(["Recent error", served.at(-1) == null ? "–" : format(served.at(-1)), detail]);
  }
  if (totals.length && fleet.takes_samples) figures.push(bitsFigure(fleet, totals.at(-1)));
  fill(
    byId("figures"),
    figures.map(([name, value, detail]) =>
      element("div", "", element("dt", "", name), element("dd", "", value, element("small", "", detail))),
    ),
  );
}

/** At each point, the mean loss over the last hundred labels or more, or else over all. */
function recentLosses(totals, key) {
  const origin = { scored: 0, [key]: 0 };
  let start = -1;
  return totals.map((point) => {
    while (point.scored - totals[start + 1].scored >= RECENT_LABELS) start += 1;
    const from = totals[start] ?? origin;
    return point.scored ? (point[key] - from[key]) / (point.scored - from.scored) : null;
  });
}

function membersFigure({ members }) {
  const inState = (state) => members.filter((each) => each.state === state).length;
  const troubles = ["suspect", "silent"].filter(inState).map((state) => `${inState(state)} ${state}`);
  const total = members.length - inState("retired");
  return ["Members", count(total), troubles.join(", ") || (total > 1 ? "all well" : "this one alone")];
}

function samplesFigure(fleet) {
  const here = fleet.totals.at(-1)?.samples ?? 0;
  const others = fleet.members.filter((each) => each.name !== fleet.name);
  const elsewhere = others.reduce((sum, each) => sum + each.samples, 0);
  const detail = fleet.takes_samples ? `${count(here)} of them here` : "by all the nodes";
  return ["Samples learned", count(elsewhere + (fleet.takes_samples ? here : 0)), detail];
}

function bitsFigure(fleet, { samples, payload_bits }) {
  const value = samples ? brief(payload_bits / samples) : "–";
  return ["Payload bits a sample", value, `a raw sample has ${count(8 * fleet.raw_sample_bytes)}`];
}
