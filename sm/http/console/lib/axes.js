// Where the ticks of a plot go.

import { day, timeOfDay } from "./format.js";

/** @typedef {"from zero" | "counts" | "log"} Scale */

const MINUTE = 60;
const HOUR = 3600;
const DAY = 86400;
const TIME_STEPS = [
  ...[1, 2, 5, 10, 15, 30],
  ...[1, 2, 5, 10, 15, 30].map((minutes) => minutes * MINUTE),
  ...[1, 2, 3, 6, 12].map((hours) => hours * HOUR),
  ...[1, 2, 5, 10, 30, 90, 365].map((days) => days * DAY),
];

/**
 * The ticks of a value axis, and the height of a value on it from 0 to 1.
 * @param {number[]} values
 * @param {Scale} scale
 * @returns {{ticks: number[], place: (value: number) => number}}
 */
export function valueAxis(values, scale) {
  if (scale === "log") {
    return logAxis(values.filter((value) => value > 0).map(Math.log10));
  }
  const highest = Math.max(...values, scale === "counts" ? 3 : 0) || 1;
  const lowest = Math.min(...values, 0);
  const rough = (highest - lowest) / 4;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10);
  const first = Math.floor(lowest / step);
  const last = Math.ceil(highest / step);
  const ticks = Array.from({ length: last - first + 1 }, (_, index) => (first + index) * step);
  return { ticks, place: (value) => (value / step - first) / (last - first) };
}

/**
 * A rate of zero has no logarithm, so it gets the lowest tick for itself.
 * @param {number[]} exponents
 */
function logAxis(exponents) {
  const top = exponents.length > 0 ? Math.ceil(Math.max(...exponents)) : -12;
  const step = Math.max(1, Math.ceil((top - Math.min(...exponents, top)) / 2));
  const ticks = [0, ...[2, 1, 0].map((below) => 10 ** (top - below * step))];
  return {
    ticks,
    place: (/** @type {number} */ value) => (value > 0 ? 1 - (top - Math.log10(value)) / (3 * step) : 0),
  };
}

/**
 * At most so many round times of the browser's zone, each with its label.
 * @param {number} from
 * @param {number} to
 * @param {number} most
 */
export function timeTicks(from, to, most) {
  const seconds = TIME_STEPS.find((step) => (to - from) / 1000 / step <= most) ?? (to - from) / 1000;
  const step = seconds * 1000;
  const zone = new Date(to).getTimezoneOffset() * MINUTE * 1000;
  const ticks = [];
  for (let time = Math.ceil((from - zone) / step) * step + zone; time <= to; time += step) {
    const clock = timeOfDay(new Date(time));
    let label = seconds < MINUTE ? clock : clock.slice(0, "00:00".length);
    if (seconds >= DAY || label === "00:00") {
      label = day(new Date(time));
    }
    ticks.push({ time, label });
  }
  return ticks;
}
