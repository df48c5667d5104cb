// A line chart that fits its box and follows the page's colours.

import { clock, element, fill } from "./dom.js";

const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();
const FONT = "11px Inter, system-ui, sans-serif";
const DAY_S = 86400;

export class Chart {
  #box;
  #height;
  #plot = null;
  #layout = "";
  #view;

  constructor(box, height) {
    this.#box = box;
    this.#height = height;
    new ResizeObserver(() => this.#plot?.setSize(this.#size())).observe(box);
  }

  /** Shows a sentence in place of the chart. */
  explain(text) {
    this.#plot?.destroy();
    this.#plot = null;
    fill(this.#box, [element("p", "empty", text)]);
  }

  /**
   * Each line has a name, a colour, values and a style: "line", "dashed", "dots", or "band" with
   * `lower` values too. `classes` names the values, if they are indices.
   */
  draw({ times, lines, format, classes = [], fromZero = false }) {
    // Samples that came in one call share a time, and are spaced evenly instead.
    const isTimed = times.every((time, index) => !index || time > times[index - 1]);
    this.#view = { times, isTimed, format };
    const data = [
      isTimed ? times : times.map((_, index) => index),
      ...lines.flatMap((line) => (line.lower ? [line.values, line.lower] : [line.values])),
    ];
    const layout = JSON.stringify([isTimed, colour("ink"), lines.map((line) => line.name)]);
    if (this.#plot && layout === this.#layout) return this.#plot.setData(data);
    this.#plot?.destroy();
    this.#box.replaceChildren();
    this.#layout = layout;
    this.#plot = new uPlot(this.#options(lines, classes, fromZero), data, this.#box);
  }

  #size() {
    return { width: this.#box.clientWidth, height: this.#height };
  }

  #timeAt(x) {
    return this.#view.isTimed ? x : this.#view.times[Math.round(x)];
  }

  #tick(x) {
    const { times } = this.#view;
    const [time, span] = [this.#timeAt(x), times.at(-1) - times[0]];
    if (time === undefined) return "";
    if (span < 1.5 * DAY_S) return clock(time, span < 600 || !this.#view.isTimed);
    const hour = span < 6 * DAY_S ? "2-digit" : undefined;
    const parts = { month: "short", day: "numeric", hour, minute: hour, hourCycle: "h23" };
    return new Date(1000 * time).toLocaleString([], parts);
  }

  #options(lines, classes, fromZero) {
    const format = (value) => (value === null ? "" : this.#view.format(value));
    const when = (_, x) => (x === null ? "" : new Date(1000 * this.#timeAt(x)).toLocaleString());
    const series = [{ value: when }];
    const bands = [];
    for (const line of lines) {
      const stroke = colour(line.colour);
      const base = { label: line.name, stroke, spanGaps: true, value: (_, y) => format(y) };
      if (line.style === "band") {
        const edge = { ...base, stroke: `${stroke}3a`, width: 0.01, points: { show: false } };
        bands.push({ series: [series.length, series.length + 1], fill: edge.stroke });
        series.push(edge, { ...edge, class: "unlisted" });
      } else if (line.style === "dots") {
        const points = { show: true, size: line.size ?? (this.#box.clientWidth < 500 ? 2.5 : 3.5), width: 0, fill: stroke };
        series.push({ ...base, paths: () => null, points });
      } else {
        const dash = line.style === "dashed" ? [5, 4] : undefined;
        const paths = classes.length ? uPlot.paths.stepped({ align: 1 }) : undefined;
        const points = { show: (plot) => plot.data[0].length < 3, fill: stroke };
        series.push({ ...base, width: 1.6, dash, points, ...(paths && { paths }) });
      }
    }
    const axis = { stroke: colour("muted"), font: FONT, ticks: { show: false }, gap: 6 };
    const y = {
      ...axis,
      grid: { stroke: colour("line"), width: 1 },
      space: 28,
      incrs: classes.length ? [1, 2, 5, 10, 20] : undefined,
      values: (_, ticks) => ticks.map(format),
      size: (_, labels) => 12 + 6.5 * Math.min(16, Math.max(3, ...(labels ?? []).map((l) => l.length))),
    };
    const x = { ...axis, grid: { show: false }, size: 26, space: 95 };
    x.values = (_, ticks) =>
      ticks.map((tick) => this.#tick(tick)).map((text, at, all) => (text === all[at - 1] ? "" : text));
    let range;
    if (classes.length) range = [-0.4, classes.length - 0.6];
    else if (fromZero) range = (_, __, most) => [0, 1.1 * most || 1];
    return {
      ...this.#size(),
      series,
      bands,
      axes: [x, y],
      scales: { x: { time: this.#view.isTimed }, y: range ? { range } : {} },
      padding: [8, 14, 0, 0],
      cursor: { y: false, drag: { x: false, y: false } },
    };
  }
}
