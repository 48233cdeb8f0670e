// A link's history, as plots.

import { portId } from "../../lib/address.js";
import { h } from "../../lib/dom.js";
import { ber, compact, portLabel } from "../../lib/format.js";
import { Plot } from "../../lib/plot.js";

/** @typedef {import("../../lib/plot.js").Point} Point */

const MINUTE_MS = 60_000;
/** Anything shorter comes of rounding the times. */
const SHORTEST_STEP_MS = 100;

export class HistoryPlots {
  #traffic = new Plot({ title: "Sent", unit: "Gb/s", format: compact, scale: "from zero" });
  #waits = new Plot({ title: "Waits", unit: "ticks/s", format: compact, scale: "from zero" });
  #errors = new Plot({ title: "Errors", unit: "a minute", format: compact, scale: "counts" });
  #rawBer = new Plot({ title: "Raw BER", unit: "", format: ber, scale: "log" });
  #symbolBer = new Plot({ title: "Symbol BER", unit: "", format: ber, scale: "log" });
  #temperature = new Plot({ title: "Temperature", unit: "°C", format: compact, scale: "from zero" });
  #all = [this.#traffic, this.#waits, this.#errors, this.#rawBer, this.#symbolBer, this.#temperature];
  element = h(
    "div",
    { class: "plots" },
    this.#all.map((plot) => plot.element),
  );

  /**
   * @param {Api.Timeline} timeline
   * @param {Api.Port[]} ends
   */
  show(timeline, ends) {
    // A history that is younger than the period would be a sliver at the edge, so the axis begins where it does.
    const beginnings = timeline.unrecorded.filter((gap) => gap.from === null || gap.reason === "not_begun");
    const to = Date.parse(timeline.until);
    const from = Math.min(
      to - 1000,
      Math.max(Date.parse(timeline.since), ...beginnings.map((gap) => Date.parse(gap.to))),
    );
    const gaps = timeline.unrecorded.map((gap) => ({
      from: gap.from ? Date.parse(gap.from) : from,
      to: Date.parse(gap.to),
    }));
    /**
     * @param {Plot} plot
     * @param {(end: Api.Port) => Point[]} points
     */
    const draw = (plot, points) =>
      plot.show({ from, to, gaps, series: ends.map((end) => ({ label: portLabel(end), points: points(end) })) });
    draw(this.#traffic, (end) => sent(timeline, end, ends));
    draw(this.#waits, (end) => steps(timeline, end, "xmit_wait_per_second"));
    draw(this.#errors, (end) => errors(timeline, end));
    draw(this.#rawBer, (end) => readings(timeline, end, "raw_ber"));
    draw(this.#symbolBer, (end) => readings(timeline, end, "symbol_ber"));
    draw(this.#temperature, (end) => readings(timeline, end, "temperature_celsius"));
  }
}

/**
 * @template {Api.Port} Entry
 * @param {Entry[]} entries
 * @param {Api.Port} end
 */
function entriesOf(entries, end) {
  return entries.filter((entry) => portId(entry) === portId(end));
}

/**
 * The steps of time in which this value is known.
 * @param {Api.Timeline} timeline
 * @param {Api.Port} end
 * @param {Api.TrafficField} name
 * @returns {Point[]}
 */
function steps({ traffic }, end, name) {
  const values = entriesOf(traffic.ports, end)[0]?.series[name] ?? [];
  return values.flatMap((value, index) =>
    typeof value === "number" ? [{ from: traffic.from[index] * 1000, to: traffic.to[index] * 1000, value }] : [],
  );
}

/**
 * In Gb/s. If an end's counters were never read, the other end has counted what it sent.
 * @param {Api.Timeline} timeline
 * @param {Api.Port} end
 * @param {Api.Port[]} ends
 */
function sent(timeline, end, ends) {
  const far = ends.find((other) => other !== end);
  let points = steps(timeline, end, "xmit_bytes_per_second");
  if (points.length === 0 && far) {
    points = steps(timeline, far, "rcv_bytes_per_second");
  }
  return points.map((point) => ({ ...point, value: (point.value * 8) / 1e9 }));
}

/**
 * Errors a minute. They have steps of their own, which do not line up with those of the traffic, so the rate is 0 only
 * where the counters were read and no step of errors reaches.
 * @param {Api.Timeline} timeline
 * @param {Api.Port} end
 * @returns {Point[]}
 */
function errors(timeline, end) {
  const counted = (entriesOf(timeline.errors, end)[0]?.series ?? []).map((step) => {
    const to = Date.parse(step.to);
    const from = Math.min(Date.parse(step.from), to - SHORTEST_STEP_MS);
    const total = Object.values(step.errors).reduce((sum, amount) => sum + amount, 0);
    return { from, to, value: (total * MINUTE_MS) / (to - from) };
  });
  const read = steps(timeline, end, "seconds_read").filter((step) => step.value > 0);
  const clean = read.flatMap((step) => {
    const within = counted.filter((other) => other.from < step.to && other.to > step.from);
    const starts = [step.from, ...within.map((other) => other.to)];
    // The latest errors may not be on record yet, so the last step does not claim that they have stopped.
    const isOpen = step === read.at(-1) && within.length > 0;
    const ends = [...within.map((other) => other.from), ...(isOpen ? [] : [step.to])];
    return ends.map((to, index) => ({ from: starts[index], to, value: 0 }));
  });
  return [...counted, ...clean.filter((part) => part.to - part.from >= SHORTEST_STEP_MS)].sort(
    (a, b) => a.from - b.from,
  );
}

/**
 * @param {Api.Timeline} timeline
 * @param {Api.Port} end
 * @param {"raw_ber" | "symbol_ber" | "temperature_celsius"} name
 * @returns {Point[]}
 */
function readings(timeline, end, name) {
  const all = entriesOf(timeline.cables, end).flatMap((cable) => cable.readings);
  return all.flatMap((reading) => {
    const time = Date.parse(reading.time);
    const value = reading[name];
    return typeof value === "number" ? [{ from: time, to: time, value }] : [];
  });
}
