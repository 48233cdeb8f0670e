// Findings and events, as every view shows them.

import { portId } from "./address.js";
import { ago, at } from "./clock.js";
import { h, withCode } from "./dom.js";
import { capital, words } from "./format.js";
import { icon, mark, notice, portLinks } from "./widgets.js";

const OUTDATED = new Map([
  ["not_yet", "The fabric has not been examined yet."],
  ["changed", "The fabric has been swept since, and is about to be examined again."],
  ["blind", "This manager cannot see the fabric."],
  ["not_read", "With a sweep interval of 0, this manager does not read the fabric again."],
  ["overdue", "The next examination is overdue."],
]);

/**
 * Why the findings may not say how things stand.
 * @param {Api.Findings} findings
 */
export function whyOutdated(findings) {
  return OUTDATED.get(findings.outdated ?? "") ?? "The last examination is out of date.";
}

/**
 * The daemon's sentences, with what they put in backquotes set as code. One that begins with a name keeps its case.
 * @param {string} text
 */
export function prose(text) {
  return withCode(/^(the|an?|no|this|link|in) /.test(text) ? capital(text) : text);
}

/**
 * @param {Api.Problem & Partial<Api.Finding & Api.PastFinding>} finding
 */
function findingItem(finding) {
  const { severity, since, began, ended } = finding;
  const end = finding.may_have_lasted ? " until rsm stopped looking at " : " to ";
  return h(
    "li",
    { class: `finding ${severity}`, "data-key": `${finding.key ?? finding.message} ${began ?? ""}` },
    h(
      "div",
      { class: "finding-head" },
      mark(severity, capital(severity)),
      h("h3", null, capital(words(finding.kind))),
      h("span", { class: "muted" }, since && ["found ", ago(since)], began && ended && [at(began), end, at(ended)]),
    ),
    h("p", null, prose(finding.message)),
    !ended && finding.action && h("p", { class: "action" }, h("b", null, "What to do: "), prose(finding.action)),
    finding.ports.length > 0 && portLinks(distinct(finding.ports), 6),
  );
}

/** @param {Api.Port[]} ports */
function distinct(ports) {
  return [...new Map(ports.map((port) => [portId(port), port])).values()];
}

/** @param {Parameters<typeof findingItem>[0][]} findings */
export function findingList(findings) {
  return findings.length > 0 && h("ul", { class: "records" }, findings.map(findingItem));
}

/** @param {Api.Event[]} events Oldest first, as the daemon gives them. The latest is shown first. */
export function eventList(events) {
  const items = events.toReversed().map((event) => {
    const severity = h(
      "span",
      { role: "img", "aria-label": event.severity, title: event.severity },
      icon(event.severity),
    );
    return h(
      "li",
      { class: "event", "data-key": `${event.time} ${event.number}` },
      severity,
      h("div", null, h("p", null, prose(event.message)), event.ports.length > 0 && portLinks(distinct(event.ports), 2)),
      at(event.time),
    );
  });
  return items.length > 0 && h("ol", { class: "records" }, items);
}

/**
 * The times of which the history does not know everything, so that one is not taken for a quiet night.
 * @param {Api.Unrecorded[]} gaps
 */
export function gapList(gaps) {
  const MOST = 5;
  const lines = gaps.slice(-MOST).map((gap) => {
    const from = gap.reason === "not_begun" ? null : gap.from;
    const when = from ? ["from ", at(from), " to ", at(gap.to)] : ["before ", at(gap.to)];
    return h("p", null, "Not on record ", when, ": ", prose(` ${gap.message}.`));
  });
  const more = gaps.length > MOST && h("p", null, `There are ${gaps.length - MOST} earlier gaps.`);
  return lines.length > 0 && h("div", { class: "card-foot" }, lines.toReversed(), more);
}

/** @param {Api.Done} done */
export function doneNotice(done) {
  return [notice("ok", prose(done.message)), done.notes.map((note) => notice(note.severity, prose(note.message)))];
}
