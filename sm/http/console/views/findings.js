// What is wrong now, and what has happened.

import { address } from "../lib/address.js";
import { ApiError } from "../lib/api.js";
import { ago } from "../lib/clock.js";
import { menu, pager, searchBox, segmented } from "../lib/controls.js";
import { h, update } from "../lib/dom.js";
import { capital, count, number, UNKNOWN, words } from "../lib/format.js";
import { eventList, findingList, gapList, whyOutdated } from "../lib/records.js";
import { button, card, empty, failure, icon, muted, notice, pageHead } from "../lib/widgets.js";

/** @typedef {import("../lib/view.js").View} View */
/** @typedef {import("../lib/controls.js").Choice} Choice */

const FINDINGS_PER_PAGE = 50;
const EVENTS_PER_PAGE = 40;

/** @type {Choice[]} */
const SEVERITIES = [
  ["", "All"],
  ["warning", "Warnings and errors"],
  ["error", "Errors"],
];

/** @type {Choice[]} */
const PERIODS = [
  ["", "Any time"],
  ["15m", "Last 15 minutes"],
  ["1h", "Last hour"],
  ["12h", "Last 12 hours"],
  ["24h", "Last 24 hours"],
  ["7d", "Last 7 days"],
];

/** These are offered even if the latest events have none of them. Any other kind is offered once it has been seen. */
const USUAL_EVENTS = "link_down link_up link_errors link_slower node_gone node_new partitions port role".split(" ");

/** @param {View} view */
export function mount(view) {
  const filters = h("div", { class: "contents" });
  const summary = h("div", { class: "card tiles" });
  const standing = h("div");
  const ended = h("div");
  const events = h("div");
  view.root.append(
    pageHead("Findings and events", searchBox(view, "node", "Switch, server or port", "enter"), filters),
    h(
      "div",
      { class: "stack" },
      summary,
      h("div", { class: "columns" }, h("div", { class: "stack" }, standing, ended), events),
    ),
  );

  const drawFilters = () =>
    update(filters, segmented(view, "severity", "Severity", SEVERITIES), menu(view, "since", "Period", PERIODS));
  drawFilters();
  view.onParams(drawFilters);
  view.onStatus(() => update(summary, tiles(view)));

  /** @type {Set<string>} */
  const findingKinds = new Set();
  const eventKinds = new Set(USUAL_EVENTS);
  view.live(
    async () => update(standing, await standingCard(view, findingKinds)),
    ["findings", "fabric", "counters", "role"],
  );
  view.live(async () => update(ended, await endedCard(view)), ["findings"]);
  view.live(async () => update(events, await eventsCard(view, eventKinds)), ["event"]);
}

/** @param {View} view */
function tiles(view) {
  const status = view.status();
  const { findings, last_sweep: sweep } = status;
  /**
   * @param {string} label
   * @param {import("../lib/dom.js").Child} value
   * @param {string} href
   * @param {Api.Severity | false} [tone]
   */
  const tile = (label, value, href, tone = false) =>
    h("a", { class: `tile ${tone || ""}`, href }, h("span", null, label), h("strong", null, tone && icon(tone), value));
  /**
   * @param {string} label
   * @param {number} amount
   * @param {Api.Severity} severity
   */
  const faults = (label, amount, severity) => {
    const value = amount > 0 || findings?.current ? number(amount) : UNKNOWN;
    return tile(label, value, address("findings", { severity }), amount > 0 && severity);
  };
  const inactive = status.cables > status.active_cables && muted(`of ${number(status.cables)}`);
  return [
    faults("Errors", findings?.errors ?? 0, "error"),
    faults("Warnings", findings?.warnings ?? 0, "warning"),
    tile("Drains", number(status.drains.length), address("ports", { show: "drained" })),
    tile("Active links", [number(status.active_cables), inactive], address("ports")),
    tile("Switches", number(status.switches), address("map")),
    tile("Adapters", number(status.hosts), address("servers")),
    sweep && tile("Last sweep", ago(view.statusTime() - sweep.age_seconds * 1000), address("managers")),
  ];
}

/**
 * @param {string} label
 * @param {Set<string>} kinds
 * @returns {Choice[]}
 */
function kindChoices(label, kinds) {
  return [["", label], ...[...kinds].sort().map((kind) => /** @type {Choice} */ ([kind, capital(words(kind))]))];
}

/**
 * @param {View} view
 * @param {Set<string>} kinds
 */
async function standingCard(view, kinds) {
  const after = view.param("after");
  const filter = { severity: view.param("severity"), kind: view.param("kind"), q: view.param("node") };
  // What the rules could not look at qualifies the whole list, so no filter or page hides it.
  /** @type {[Api.Findings & Api.Page, Api.Findings]} */
  const [found, unchecked] = await Promise.all([
    view.get("/findings", { ...filter, after, limit: FINDINGS_PER_PAGE }),
    view.get("/findings", { kind: "not_checked" }),
  ]);
  for (const finding of found.list) {
    kinds.add(finding.kind);
  }
  const all = found.errors + found.warnings + found.notes;
  const isClean = found.current && found.errors + found.warnings === 0;
  const hidden = all - found.total;
  const clear = () => view.setParams({ severity: null, kind: null, node: null, after: null });
  return card(
    "Findings",
    menu(view, "kind", "Kind of finding", kindChoices("All kinds", kinds)),
    !found.current &&
      notice(
        found.outdated === "changed" ? "note" : "warning",
        whyOutdated(found),
        " There may be faults that are not listed.",
      ),
    isClean &&
      notice(
        "ok",
        all === 0 ? "No findings in the last examination." : "No errors or warnings in the last examination.",
      ),
    findingList(found.list),
    hidden > 0 &&
      h(
        "div",
        { class: "card-foot spread", "data-key": "hidden" },
        `${count(hidden, "finding")} not shown under these filters.`,
        button("Clear filters", clear),
      ),
    pager(view, after, found, found.list.length),
    coverage(view.status(), found),
    unchecked.list.map((gap) => h("p", { class: "card-foot" }, h("b", null, "Unchecked: "), gap.message)),
  );
}

/**
 * When the fabric was examined, and what that could go by.
 * @param {Api.Status} status
 * @param {Api.Findings & Api.Page} found
 */
function coverage(status, found) {
  if (found.age_seconds === null) {
    return null;
  }
  const { time, counters_read_at: countersRead, ports_unread: unread } = found.as_of;
  const size = `${count(status.switches, "switch")}, ${count(status.hosts, "adapter")} and ${count(status.cables, "link")}`;
  return h(
    "p",
    { class: "card-foot" },
    ["Examined ", ago(Date.parse(time) - found.age_seconds * 1000), found.current ? `: ${size}. ` : ". "],
    countersRead
      ? ["The oldest counters were read ", ago(countersRead), ". "]
      : "No counters have been read, so errors and traffic are unchecked. ",
    countersRead && unread > 0 && `Those of ${count(unread, "active port")} have not been read.`,
  );
}

/**
 * A name that the daemon does not know is answered in the card that it was meant for.
 * @param {unknown} error
 */
function badFilter(error) {
  if (error instanceof ApiError && (error.status === 400 || error.status === 404)) {
    return error;
  }
  throw error;
}

/** @param {View} view */
async function endedCard(view) {
  const since = view.param("since");
  if (!since) {
    return null;
  }
  const title = "Findings that ended in this period";
  /** @type {Api.Timeline | ApiError} */
  const past = await view.get("/history", { since, node: view.param("node") }).catch(badFilter);
  if (past instanceof ApiError) {
    return card(title, null, failure(past));
  }
  const ranks = ["error", "warning", "note"];
  const least = ranks.indexOf(view.param("severity") || "note");
  const kind = view.param("kind");
  const ended = past.findings.filter(
    (finding) => finding.ended && ranks.indexOf(finding.severity) <= least && (!kind || finding.kind === kind),
  );
  const shown = ended.toReversed().slice(0, FINDINGS_PER_PAGE);
  const isCut = ended.length > shown.length || past.findings_omitted > 0;
  return card(
    title,
    isCut && "Not all are shown. Choose a node or a shorter period.",
    findingList(shown) || empty(isCut ? "None among those that the daemon listed." : "None is on record."),
    gapList(past.unrecorded),
  );
}

/**
 * @param {View} view
 * @param {Set<string>} kinds
 */
async function eventsCard(view, kinds) {
  const query = {
    severity: view.param("severity"),
    kind: view.param("event"),
    node: view.param("node"),
    since: view.param("since"),
    limit: view.param("events") || EVENTS_PER_PAGE,
  };
  /** @type {Api.Events | ApiError} */
  const found = await view.get("/events", query).catch(badFilter);
  for (const event of found instanceof ApiError ? [] : found.events) {
    kinds.add(event.kind);
  }
  const kindMenu = menu(view, "event", "Kind of event", kindChoices("All kinds", kinds));
  if (found instanceof ApiError) {
    return card("Events", kindMenu, failure(found));
  }
  const MOST = 1000;
  const more = () => view.setParams({ events: Math.min(MOST, 2 * found.events.length) }, "replace");
  const earlier =
    found.events.length < MOST
      ? button("Show earlier events", more)
      : "There are earlier events. Narrow the filters to see them.";
  return card(
    "Events",
    kindMenu,
    eventList(found.events) || empty("No such event is on record."),
    found.next && h("div", { class: "card-foot", "data-key": "more" }, earlier),
    gapList(found.unrecorded),
  );
}
