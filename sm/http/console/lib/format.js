// Numbers, times and names as the console writes them.

import { safe } from "./dom.js";

export const UNKNOWN = "–";

const whole = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });
const brief = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 });
const threeDigits = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 3 });

/** @typedef {number | null | undefined} Reading A value that may be unknown. */

/** @param {Reading} value */
export function number(value) {
  return typeof value === "number" ? whole.format(value) : UNKNOWN;
}

/**
 * `12.3K`.
 * @param {Reading} value
 */
export function compact(value) {
  return typeof value === "number" ? brief.format(value).replace("B", "G") : UNKNOWN;
}

/**
 * `1 switch`, `3,456 adapters`.
 * @param {number} amount
 * @param {string} noun
 */
export function count(amount, noun) {
  const ending = /(ch|s)$/.test(noun) ? "es" : "s";
  return `${number(amount)} ${noun}${amount === 1 ? "" : ending}`;
}

/** @param {Reading} share From 0 to 1. */
export function percent(share) {
  return typeof share === "number" ? `${number(share * 100)}%` : UNKNOWN;
}

/**
 * @param {Reading} value
 * @param {string} unit
 */
export function measure(value, unit) {
  return typeof value === "number" ? `${threeDigits.format(value)} ${unit}` : UNKNOWN;
}

/** @param {Reading} bytesPerSecond */
export function traffic(bytesPerSecond) {
  if (typeof bytesPerSecond !== "number") {
    return UNKNOWN;
  }
  const bits = bytesPerSecond * 8;
  if (bits >= 1e9 || bits === 0) {
    return measure(bits / 1e9, "Gb/s");
  }
  return bits >= 1e6 ? measure(bits / 1e6, "Mb/s") : measure(bits / 1e3, "kb/s");
}

/** @param {Reading} rate A bit error rate. */
export function ber(rate) {
  if (typeof rate !== "number") {
    return UNKNOWN;
  }
  return rate === 0 ? "0" : rate.toExponential(1).replace(".0e", "e");
}

/**
 * `4x HDR`.
 * @param {{lanes?: number | null, speed?: string | null}} link
 */
export function width(link) {
  return link.speed ? `${link.lanes ?? "?"}x ${link.speed}` : UNKNOWN;
}

/**
 * `40 s`, `5 min`, `3 h`, `12 days`.
 * @param {number} seconds
 */
export function span(seconds) {
  if (seconds < 120) {
    return `${Math.max(0, Math.floor(seconds))} s`;
  }
  if (seconds < 7200) {
    return `${Math.floor(seconds / 60)} min`;
  }
  return seconds < 172800 ? `${Math.floor(seconds / 3600)} h` : `${Math.floor(seconds / 86400)} days`;
}

/** @param {Date} time */
export function timeOfDay(time) {
  return time.toLocaleTimeString("en-GB");
}

/** @param {Date} time */
export function day(time) {
  return time.toLocaleDateString("en-GB", { day: "numeric", month: "short" });
}

/**
 * In the browser's zone, with the day unless that is today.
 * @param {Date} time
 */
export function moment(time) {
  const isToday = time.toDateString() === new Date().toDateString();
  return isToday ? timeOfDay(time) : `${day(time)} ${timeOfDay(time)}`;
}

/**
 * `missing_cable` as `missing cable`.
 * @param {string} name
 */
export function words(name) {
  return name.replaceAll("_", " ");
}

/** @param {string} text */
export function capital(text) {
  return text.charAt(0).toUpperCase() + text.slice(1);
}

/**
 * What rsmctl calls a node. A managed switch describes itself as `MF0;leaf01:MQM8700/U1`.
 * @param {Api.Port} port
 */
export function nodeLabel(port) {
  const description = (port.name ?? port.node).trim();
  const [, host, model] = /^MF0;([^:]*):(.*)$/s.exec(description) ?? [];
  let name = description;
  if (host?.trim()) {
    const place = /\/.*/s.exec(model.replace(/\/U1$/, ""))?.[0] ?? "";
    name = host.trim() + place;
  }
  if (name === "") {
    return port.guid;
  }
  return port.ambiguous ? `${safe(name)} (${port.guid})` : safe(name);
}

/**
 * `leaf01/7`, or the node alone for port 0.
 * @param {Api.Port} port
 */
export function portLabel(port) {
  return port.port === 0 ? nodeLabel(port) : `${nodeLabel(port)}/${port.port}`;
}
