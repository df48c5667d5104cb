// What this node answered: predictions against labels, forecasts, or scores and alarms.

import { Chart } from "./chart.js";
import { byId, element, fill, precise } from "./dom.js";

const chart = new Chart(byId("readings-chart"), 250);
const column = (points, key) => points.map((point) => point[key] ?? null);

/** `readings` is null for a caller that may not see them. */
export function showReadings(fleet, readings) {
  const { title, view, summary } = JOBS[fleet.job];
  byId("readings").hidden = !fleet.takes_samples;
  byId("readings-title").textContent = title(fleet);
  showSites(readings);
  const latest = readings?.latest;
  const warnings = latest?.warnings.length ? ` Warning: ${latest.warnings.join("; ")}.` : "";
  byId("answer").textContent = latest ? summary(latest, readings) + warnings : "";
  if (!readings) {
    chart.explain("Readings show only to those who may send samples. Use a feeder's certificate.");
  } else if (!readings.points.length) {
    chart.explain("No sample has come to this node since it started.");
  } else {
    chart.draw({ format: precise, ...view(readings, fleet) });
  }
}

function showSites(readings) {
  const [menu, sites] = [byId("site"), readings?.sites ?? []];
  menu.hidden = sites.length < 2;
  const alarming = new Set(readings?.alarming);
  const options = sites.map((site) => {
    const text = `${site || "this node"}${alarming.has(site) ? " (alarm)" : ""}`;
    return Object.assign(element("option", "", text), { value: site });
  });
  fill(menu, options);
  if (document.activeElement !== menu) menu.value = readings?.site ?? "";
}

function spell(point, suffix = "") {
  const [value, lower, upper] = ["prediction", "lower", "upper"].map((key) => point[key + suffix]);
  if (typeof value !== "number") return `${value ?? "unknown"}`;
  return precise(value) + (lower == null ? "" : ` (${precise(lower)} to ${precise(upper)})`);
}

function band(points) {
  const [values, lower] = [column(points, "upper"), column(points, "lower")];
  const isGiven = values.some((value) => value !== null);
  return isGiven ? [{ name: "90% interval", colour: "accent", style: "band", values, lower }] : [];
}

function predictions({ points }, { classes }) {
  const index = (value) => (value === null ? null : classes.indexOf(`${value}`));
  const values = (key) => column(points, key).map(classes.length ? index : (value) => value);
  return {
    times: column(points, "time"),
    lines: [
      ...band(points),
      { name: "prediction", colour: "accent", values: values("prediction") },
      { name: "label", colour: "ink", style: "dots", values: values("label") },
    ],
    ...(classes.length && { classes, format: (value) => classes[value] ?? "" }),
  };
}

function forecasts({ points, latest, horizons }) {
  const byTime = new Map(points.filter((p) => p.time < latest.time).map((p) => [p.time, p]));
  const furthest = Math.max(...Object.values(horizons));
  const past = [...byTime.values()]
    .filter((point) => point.time >= latest.time - Math.max(5 * furthest, 86400))
    .sort((a, b) => a.time - b.time)
    .map(({ time, label }) => ({ time, label }));
  const { time, label } = latest;
  const ahead = Object.entries(horizons)
    .sort((a, b) => a[1] - b[1])
    .map(([name, seconds]) => ({
      time: time + seconds,
      prediction: latest[`prediction_${name}`],
      lower: latest[`lower_${name}`],
      upper: latest[`upper_${name}`],
    }));
  const all = [...past, { time, label, lower: label, upper: label }, ...ahead];
  return {
    times: column(all, "time"),
    lines: [
      ...band(all),
      { name: "reading", colour: "ink", values: column(all, "label") },
      { name: "forecast", colour: "accent", style: "dots", size: 8, values: column(all, "prediction") },
    ],
  };
}

function scores({ points }) {
  const alarms = points.map((point) => (point.alarm ? point.score : null));
  return {
    times: column(points, "time"),
    fromZero: true,
    lines: [
      { name: "score", colour: "accent", values: column(points, "score") },
      { name: "alarm", colour: "silent", style: "dots", size: 6, values: alarms },
    ],
  };
}

const JOBS = {
  calibrate: {
    title: (fleet) => `${fleet.target}: predictions against labels`,
    view: predictions,
    summary: (latest) => `Latest: ${spell(latest)}.`,
  },
  forecast: {
    title: (fleet) => `${fleet.target}: readings and forecast`,
    view: forecasts,
    summary: (latest, { horizons }) =>
      Object.keys(horizons).map((name) => `In ${name}: ${spell(latest, `_${name}`)}.`).join(" "),
  },
  watch: {
    title: () => "How unusual the readings are",
    view: scores,
    summary: (latest) =>
      `Latest score: ${precise(latest.score)}, ` +
      (latest.alarm ? `an alarm, most of all for ${latest.input}.` : "which is normal."),
  },
};
