// Ages are counted by the daemon's clock, since a laptop's may be minutes off.

import { h } from "./dom.js";
import { moment, span } from "./format.js";

/** The header has whole seconds and a reply takes time, so a smaller difference says nothing. */
const LEAST_SKEW_MS = 5000;

let skew = 0;

/** @param {string | null} date The Date header of a reply. */
export function setClock(date) {
  const difference = Date.parse(date ?? "") - Date.now();
  skew = Math.abs(difference) > LEAST_SKEW_MS ? difference : 0;
}

/** The daemon's time, in milliseconds since 1970. */
export function now() {
  return Date.now() + skew;
}

/** @param {number} time */
function ageText(time) {
  return `${span((now() - time) / 1000)} ago`;
}

/**
 * `5 min ago`, which keeps counting.
 * @param {string | number} time In RFC 3339, or in milliseconds since 1970.
 */
export function ago(time) {
  const date = new Date(time);
  return h("time", { class: "ago", datetime: date.toISOString(), title: date.toISOString() }, ageText(date.getTime()));
}

/**
 * A time in the browser's zone. The pointer shows it in UTC, as rsmctl and the log have it.
 * @param {string | number} time
 */
export function at(time) {
  const date = new Date(time);
  return h("time", { datetime: date.toISOString(), title: date.toISOString() }, moment(date));
}

/** Brings each age on the page up to date, unless the reader is selecting it. */
export function advanceAges() {
  for (const element of document.querySelectorAll("time.ago")) {
    const text = ageText(Date.parse(element.getAttribute("datetime") ?? ""));
    if (element.firstChild && element.textContent !== text && !getSelection()?.containsNode(element, true)) {
      element.firstChild.nodeValue = text;
    }
  }
}
