// One link: its state, both of its ends, its cable and its history.

import { address, portId } from "../lib/address.js";
import { ApiError } from "../lib/api.js";
import { ago } from "../lib/clock.js";
import { segmented } from "../lib/controls.js";
import { h, update } from "../lib/dom.js";
import { measure, portLabel, width } from "../lib/format.js";
import { eventList, findingList, gapList, whyOutdated } from "../lib/records.js";
import { button, card, empty, linkState, muted, notice, pageHead } from "../lib/widgets.js";
import { openDrain, openRelease } from "./link/drain.js";
import { endCards } from "./link/ends.js";
import { HistoryPlots } from "./link/history.js";

/** @typedef {import("../lib/view.js").View} View */

/** @type {import("../lib/controls.js").Choice[]} */
const PERIODS = [
  ["15m", "15 min"],
  ["1h", "1 h"],
  ["6h", "6 h"],
  ["24h", "24 h"],
  ["7d", "7 days"],
  ["30d", "30 days"],
];
const USUAL_PERIOD = "24h";
const MOST_EVENTS = 50;

/** @param {View} view */
export function mount(view) {
  const head = h("div");
  const present = h("div", { class: "stack" });
  const periods = h("div");
  const gaps = h("div");
  const events = h("div");
  const plots = new HistoryPlots();
  const legend =
    "Lines are means over steps of time. Dots are the cable's readings, which are kept daily and when they change much. Grey is a gap in the record.";
  const history = card("History", periods, plots.element, h("p", { class: "card-foot" }, legend), gaps);
  const past = h("div", { class: "stack", hidden: true }, history, events);
  view.root.append(head, h("div", { class: "stack" }, present, past));

  const drawPeriods = () => update(periods, segmented(view, "since", "Period", PERIODS, USUAL_PERIOD));
  drawPeriods();
  view.onParams(drawPeriods);

  /** @type {Api.PortRow | undefined} */
  let link;
  const drawHead = () => link && update(head, heading(view, link));
  view.onStatus(drawHead);

  let shownPort = "";
  view.live(async () => {
    const port = view.param("port");
    // If the reading fails, the last link must not stay on the page under this one's address.
    if (port !== shownPort) {
      shownPort = port;
      link = undefined;
      update(head, pageHead("Link"));
      update(present);
      past.hidden = true;
    }
    link = await findLink(view, port);
    if (!link) {
      const search = h(
        "a",
        { href: address("ports", { q: port.replace(/\/\d+$/, ""), show: "all" }) },
        "Search the ports",
      );
      update(head, pageHead("Link"));
      update(present, empty(`This manager knows no port ${port}. `, search));
      past.hidden = true;
      return;
    }
    drawHead();
    const { ends } = link;
    const node = ends.map(portId).join(",");
    const [cards, timeline] = await Promise.all([
      presentCards(view, link),
      /** @type {Promise<Api.Timeline>} */ (view.get("/history", { node, since: view.param("since") || USUAL_PERIOD })),
    ]);
    update(present, cards);
    past.hidden = false;
    plots.show(timeline, ends);
    update(gaps, gapList(timeline.unrecorded));
    const latest = timeline.events.slice(-MOST_EVENTS);
    const isCut = latest.length < timeline.events.length;
    update(
      events,
      card(
        "Events",
        isCut && `The latest ${MOST_EVENTS}`,
        eventList(latest) || empty("None is on record for this period."),
      ),
    );
  }, ["fabric", "findings", "drains", "counters"]);
}

/**
 * A node that has left the fabric has no counters, which is no failure of the page.
 * @param {unknown} error
 */
function noPorts(error) {
  if (error instanceof ApiError && error.status === 404) {
    return { ports: [] };
  }
  throw error;
}

/**
 * @param {View} view
 * @param {string} id
 * @returns {Promise<Api.PortRow | undefined>}
 */
async function findLink(view, id) {
  const [, guid, port] = /^(0x[0-9a-f]{1,16})\/(\d{1,3})$/i.exec(id) ?? [];
  if (guid) {
    return (await view.get("/ports", { guid, port, show: "all" }).catch(noPorts)).ports[0];
  }
  // An address that someone has typed names the port as `rsmctl` does.
  /** @type {Api.PortRow[]} */
  const rows = id ? (await view.get("/ports", { q: id, show: "all" }).catch(noPorts)).ports : [];
  const named = rows.filter((row) => row.ends.some((end) => portLabel(end) === id));
  return named.length === 1 ? named[0] : undefined;
}

/**
 * @param {View} view
 * @param {Api.PortRow} link
 */
function heading(view, link) {
  const target = portId(link.ends[0]);
  const label = link.ends.map(portLabel).join(" ↔ ");
  const drains = view
    .status()
    .drains.filter(
      (drain) =>
        link.ends.some((end) => end.guid === drain.switch) || drain.cables.flat().some((end) => portId(end) === target),
    );
  const isOut = drains.length > 0 || link.avoided === "drained";
  const title = link.ends.map((end, index) => [
    index > 0 && muted(" ↔ "),
    h("span", { class: "name" }, portLabel(end)),
  ]);
  return [
    pageHead(
      title,
      h("a", { class: "button", href: address("map", { node: link.ends[0].guid }) }, "Show on the map"),
      view.may("operator") &&
        link.avoided === "flapping" &&
        !isOut &&
        button("Release…", () => openRelease(view, target, label)),
      view.may("operator") &&
        (isOut
          ? button("Release…", () => openRelease(view, target, label), "primary")
          : button("Drain…", () => openDrain(view, target, label), "primary")),
    ),
    h(
      "p",
      { class: "subtitle" },
      linkState(link),
      link.speed && h("span", null, `${width(link)}, ${measure(link.rate_gbps, "Gb/s")}`),
      link.mtu ? h("span", null, `MTU ${link.mtu}`) : null,
      drains.map((drain) =>
        h(
          "span",
          null,
          drain.switch ? `${drain.name} was put in maintenance` : "Drained",
          drain.automatic ? " by rsm itself" : drain.by && ` by ${drain.by}`,
          drain.time && [" ", ago(drain.time)],
          drain.reason && `: ${drain.reason}`,
        ),
      ),
    ),
  ];
}

/**
 * @param {View} view
 * @param {Api.PortRow} link
 */
async function presentCards(view, link) {
  /**
   * @param {string} path
   * @param {Api.Port} end
   */
  const read = async (path, end) => {
    /** @type {{ports: any[]}} */
    const { ports } = await view.get(path, { node: portId(end) }).catch(noPorts);
    return ports.find((port) => portId(port) === portId(end));
  };
  const readEnd = async (/** @type {Api.PortEnd} */ port) => {
    const [counters, cable] = await Promise.all([read("/counters", port), read("/cables", port)]);
    return { port, counters, cable };
  };
  const readFindings = (/** @type {Api.Port} */ { guid, port }) =>
    /** @type {Promise<Api.Findings>} */ (view.get("/findings", { guid, port }));
  const [ends, found] = await Promise.all([
    Promise.all(link.ends.map(readEnd)),
    Promise.all(link.ends.map(readFindings)),
  ]);
  const findings = new Map(found.flatMap(({ list }) => list).map((finding) => [finding.key, finding]));
  const outdated = !found[0].current && found[0].outdated !== "changed" && notice("warning", whyOutdated(found[0]));
  return [
    (findings.size > 0 || outdated) && card("Findings", null, outdated, findingList([...findings.values()])),
    h("div", { class: "columns even" }, endCards(ends)),
  ];
}
