// The parts that several views are made of.

import { linkAddress, portId } from "./address.js";
import { ApiError } from "./api.js";
import { h, svg } from "./dom.js";
import { capital, number, percent, portLabel, UNKNOWN, words } from "./format.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {Api.Severity | "ok"} Tone */

/** Each tone has a shape of its own, so that nothing depends on colour. */
const ICONS = {
  error: "M5.3 1.5h5.4l3.8 3.8v5.4l-3.8 3.8H5.3l-3.8-3.8V5.3zM5.8 5.8l4.4 4.4m0-4.4-4.4 4.4",
  warning: "M8 1.8l6.7 12H1.3zM8 6.3v3.4m0 1.9v.1",
  note: "M8 1.5a6.5 6.5 0 1 0 0 13 6.5 6.5 0 0 0 0-13zM8 7.4v3.8M8 5v.1",
  ok: "M8 1.5a6.5 6.5 0 1 0 0 13 6.5 6.5 0 0 0 0-13zM5.2 8.2l2 2 3.6-4",
};

/** @param {Tone} tone */
export function icon(tone) {
  return svg(
    "svg",
    { class: `icon ${tone}`, viewBox: "0 0 16 16", "aria-hidden": true },
    svg("path", { d: ICONS[tone] }),
  );
}

/**
 * @param {Tone} tone
 * @param {Child} text
 */
export function badge(tone, text) {
  return h("span", { class: `badge ${tone}` }, icon(tone), text);
}

/**
 * A badge with no ground, for the rows of a table.
 * @param {Tone} tone
 * @param {Child} text
 */
export function mark(tone, text) {
  return h("span", { class: `mark ${tone}` }, icon(tone), text);
}

/**
 * @param {Tone} tone
 * @param {...Child} children
 */
export function notice(tone, ...children) {
  return h("div", { class: `notice ${tone}` }, icon(tone), h("div", null, children));
}

/** @param {Api.Note[]} notes */
export function noteList(notes) {
  return notes.map((note) => notice(note.severity, capital(note.message)));
}

/** @param {unknown} error */
export function failure(error) {
  const message = error instanceof Error ? error.message : String(error);
  return [notice("error", capital(message)), error instanceof ApiError && noteList(error.notes)];
}

/**
 * @param {Child} title
 * @param {...Child} controls
 */
export function pageHead(title, ...controls) {
  return h("div", { class: "page-head" }, h("h1", null, title), h("div", { class: "toolbar" }, controls));
}

/**
 * @param {Child} title
 * @param {Child} aside What stands at the other end of the title's line.
 * @param {...Child} body
 */
export function card(title, aside, ...body) {
  const head = h("div", { class: "card-head" }, h("h2", null, title), h("div", { class: "card-aside" }, aside));
  return h("section", { class: "card", "data-key": typeof title === "string" && title }, head, body);
}

/** @param {...Child} children */
export function empty(...children) {
  return h("p", { class: "empty" }, children);
}

/** @param {...Child} children */
export function muted(...children) {
  return h("span", { class: "muted" }, children);
}

/**
 * @param {Child} label
 * @param {() => unknown} onclick
 * @param {"primary" | "danger" | "plain"} [look]
 */
export function button(label, onclick, look = "plain") {
  return h("button", { type: "button", class: look, onclick }, label);
}

/**
 * Names and their values. A row that is false is left out.
 * @param {([string, Child] | false | null | undefined)[]} rows
 */
export function facts(rows) {
  const pairs = rows.map(
    (row) => row && h("div", { "data-key": row[0] }, h("dt", null, row[0]), h("dd", null, row[1])),
  );
  return h("dl", { class: "facts" }, pairs);
}

/** @param {Api.Port} port */
export function portLink(port) {
  return h("a", { href: linkAddress(port), class: "name", "data-key": portId(port) }, portLabel(port));
}

/**
 * What a link is doing, in one or two words.
 * @param {{state: string, avoided?: string | null}} link
 */
export function linkState({ state, avoided }) {
  if (state === "Active") {
    return avoided ? mark(avoided === "drained" ? "note" : "warning", capital(avoided)) : mark("ok", state);
  }
  const tone = state === "Down" || state === "disabled" ? "note" : "warning";
  return mark(tone, [capital(words(state)), avoided && `, ${avoided}`]);
}

/**
 * Links to the first few ports.
 * @param {Api.Port[]} ports
 * @param {number} most
 */
export function portLinks(ports, most) {
  const more = ports.length - most;
  return h(
    "span",
    { class: "links" },
    ports.slice(0, most).map(portLink),
    more > 0 && muted(`and ${number(more)} more`),
  );
}

/** @param {number | null | undefined} share From 0 to 1. */
export function loadBar(share) {
  if (typeof share !== "number") {
    return muted(UNKNOWN);
  }
  const bar = svg(
    "svg",
    { viewBox: "0 0 40 6", "aria-hidden": true },
    svg("rect", { class: "track", width: 40, height: 6, rx: 2 }),
    svg("rect", { class: "level", width: (40 * Math.min(1, share)).toFixed(1), height: 6, rx: 2 }),
  );
  return h("span", { class: "load" }, h("span", null, percent(share)), bar);
}
