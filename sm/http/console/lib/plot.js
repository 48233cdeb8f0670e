// A plot over time. Only what was measured is drawn: no line crosses a time without a value.

import { timeTicks, valueAxis } from "./axes.js";
import { h, svg, update } from "./dom.js";
import { moment, UNKNOWN } from "./format.js";

/** @typedef {{from: number, to: number}} Period In milliseconds since 1970. */
/** @typedef {Period & {value: number}} Point A mean over a step of time, or with no length, a single reading. */
/** @typedef {Period & {gaps: Period[], series: {label: string, points: Point[]}[]}} Data */
/** @typedef {{title: string, unit: string, format: (value: number) => string, scale: import("./axes.js").Scale}} Look */

const HEIGHT = 150;
const MARGIN = { left: 46, right: 12, top: 8, bottom: 22 };
const LABEL_WIDTH = 85;
/** Steps that are closer than this are joined. */
const SEAM_MS = 100;

/** It is made once, put on the page as `element`, and given new data with `show`. */
export class Plot {
  #look;
  /** @type {Data | null} */
  #data = null;
  /**
   * The time that the readout is of. Without one it has the latest values.
   * @type {number | null}
   */
  #cursor = null;
  #readout = h("div", { class: "readout" });
  #canvas;

  /** @param {Look} look */
  constructor(look) {
    this.#look = look;
    this.#canvas = svg("svg", {
      height: HEIGHT,
      tabindex: 0,
      role: "img",
      "aria-label": `${look.title} over time. The arrow keys move the readout.`,
      onpointermove: (event) => this.#point(event),
      onpointerdown: (event) => this.#point(event),
      onpointerleave: (event) => event.pointerType === "mouse" && this.#moveTo(null),
      onkeydown: (event) => this.#step(event),
      onfocus: () => this.#readout.setAttribute("aria-live", "polite"),
      onblur: () => {
        this.#readout.removeAttribute("aria-live");
        this.#moveTo(null);
      },
    });
    const caption = h("figcaption", null, look.title, " ", h("span", { class: "muted" }, look.unit));
    this.element = h("figure", { class: "plot" }, caption, this.#canvas, this.#readout);
    new ResizeObserver(() => this.#draw()).observe(this.#canvas);
  }

  /** @param {Data} data */
  show(data) {
    const within = (/** @type {Period} */ part) => part.to >= data.from && part.from <= data.to;
    const series = data.series.map(({ label, points }) => ({ label, points: points.filter(within) }));
    this.#data = { ...data, series, gaps: data.gaps.filter(within) };
    this.#draw();
  }

  #width() {
    return this.#canvas.getBoundingClientRect().width - MARGIN.left - MARGIN.right;
  }

  /** @param {number | null} time */
  #moveTo(time) {
    this.#cursor = time;
    this.#draw();
  }

  /** @param {PointerEvent} event */
  #point(event) {
    const share = (event.clientX - this.#canvas.getBoundingClientRect().left - MARGIN.left) / this.#width();
    if (this.#data) {
      this.#moveTo(this.#data.from + Math.max(0, Math.min(1, share)) * (this.#data.to - this.#data.from));
    }
  }

  /** @param {KeyboardEvent} event */
  #step(event) {
    if (!this.#data || (event.key !== "ArrowLeft" && event.key !== "ArrowRight")) {
      return;
    }
    event.preventDefault();
    const middles = this.#data.series.flatMap(({ points }) => points.map((point) => (point.from + point.to) / 2));
    middles.sort((a, b) => a - b);
    const cursor = this.#cursor ?? Infinity;
    const next =
      event.key === "ArrowLeft" ? middles.findLast((time) => time < cursor) : middles.find((time) => time > cursor);
    this.#moveTo(next ?? this.#cursor);
  }

  #draw() {
    const data = this.#data;
    const width = this.#width();
    if (!data || width <= 0) {
      return;
    }
    const { format, scale } = this.#look;
    const values = data.series.flatMap(({ points }) => points.map((point) => point.value));
    const axis = valueAxis(values, scale);
    const bottom = HEIGHT - MARGIN.bottom;
    const height = bottom - MARGIN.top;
    const x = (/** @type {number} */ time) =>
      Math.round(MARGIN.left + width * Math.max(0, Math.min(1, (time - data.from) / (data.to - data.from))));
    const y = (/** @type {number} */ value) => Math.round(bottom - height * axis.place(value));

    const gaps = data.gaps.map((gap) =>
      svg("rect", { class: "gap", x: x(gap.from), width: x(gap.to) - x(gap.from), y: MARGIN.top, height }),
    );
    const grid = (values.length > 0 ? axis.ticks : [0]).map((tick) => [
      svg("path", { class: "grid", d: `M${MARGIN.left} ${y(tick) + 0.5}h${width}` }),
      values.length > 0 && svg("text", { x: MARGIN.left - 7, y: y(tick) + 4, "text-anchor": "end" }, format(tick)),
    ]);
    const times = timeTicks(data.from, data.to, Math.max(2, width / LABEL_WIDTH)).map(({ time, label }) => [
      svg("path", { class: "grid", d: `M${x(time) + 0.5} ${bottom}v4` }),
      svg("text", { x: Math.min(x(time), MARGIN.left + width - 14), y: HEIGHT - 5, "text-anchor": "middle" }, label),
    ]);
    const lines = data.series.map(({ points }, index) =>
      svg("g", { class: `series-${index + 1}` }, marks(points, x, y)),
    );
    const middle = { x: MARGIN.left + width / 2, y: HEIGHT / 2, "text-anchor": "middle" };
    update(
      this.#canvas,
      svg("g", null, gaps),
      svg("g", null, grid, times),
      lines,
      values.length === 0 && svg("text", middle, "Nothing is on record for this period"),
      this.#cursor !== null && svg("path", { class: "cursor", d: `M${x(this.#cursor) + 0.5} ${MARGIN.top}V${bottom}` }),
    );
    update(
      this.#readout,
      data.series.map((series, index) => this.#reading(series, index)),
    );
  }

  /**
   * @param {Data["series"][number]} series
   * @param {number} index
   */
  #reading({ label, points }, index) {
    const point = this.#cursor === null ? points.at(-1) : pointAt(points, this.#cursor);
    return h(
      "div",
      { class: `series-${index + 1}` },
      h("i", { class: "swatch" }),
      h("span", { class: "name" }, label),
      h("b", null, point ? this.#look.format(point.value) : UNKNOWN),
      h("span", { class: "muted" }, point ? moment(new Date(point.to)) : "no record"),
    );
  }
}

/**
 * The step that holds this time, or else the nearest single reading.
 * @param {Point[]} points
 * @param {number} time
 */
function pointAt(points, time) {
  const readings = points.filter((point) => point.from === point.to);
  readings.sort((a, b) => Math.abs(a.from - time) - Math.abs(b.from - time));
  return points.find((point) => point.from <= time && time <= point.to) ?? readings.at(0);
}

/**
 * Steps as a line that breaks where they do, and single readings as dots.
 * @param {Point[]} points
 * @param {(time: number) => number} x
 * @param {(value: number) => number} y
 */
function marks(points, x, y) {
  const dots = [];
  let line = "";
  let end = -Infinity;
  for (const { from, to, value } of points) {
    if (from === to) {
      dots.push(svg("circle", { cx: x(from), cy: y(value), r: 3.5 }));
      continue;
    }
    line += from - end <= SEAM_MS ? `V${y(value)}` : `M${x(from)} ${y(value)}`;
    line += `H${Math.max(x(to), x(from) + 1)}`;
    end = to;
  }
  return [svg("path", { class: "line", d: line }), dots];
}
