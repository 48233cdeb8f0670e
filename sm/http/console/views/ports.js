// The table of ports and cables. The daemon searches, sorts and pages it.

import { address, portId } from "../lib/address.js";
import { ago } from "../lib/clock.js";
import { pager, searchBox, segmented } from "../lib/controls.js";
import { h, update } from "../lib/dom.js";
import { ber, capital, compact, count, measure, nodeLabel, UNKNOWN, width } from "../lib/format.js";
import { table } from "../lib/table.js";
import { button, card, empty, linkState, loadBar, mark, muted, pageHead, portLink } from "../lib/widgets.js";
import { openRelease } from "./link/drain.js";

/** @typedef {import("../lib/view.js").View} View */

const ROWS = 100;

/** @type {import("../lib/controls.js").Choice[]} */
const SELECTIONS = [
  ["cabled", "Cabled"],
  ["faults", "Faults"],
  ["errors", "Errors"],
  ["drained", "Drained"],
  ["down", "Down"],
  ["all", "All"],
];

/**
 * The worse of a cable's two readings.
 * @param {Api.PortRow} row
 * @param {(end: Api.PortEnd) => Api.Reading} read
 * @param {(...values: number[]) => number} [worse]
 */
function worst(row, read, worse = Math.max) {
  const known = row.ends.map(read).filter((value) => typeof value === "number");
  return known.length > 0 ? worse(...known) : null;
}

/**
 * A reading, which stands out if it is past its limit, and recedes if it is nothing.
 * @param {Api.PortRow} row
 * @param {string} alarm
 * @param {string} text
 */
function reading(row, alarm, text) {
  if (row.ends.some((end) => end.alarms.includes(alarm))) {
    return mark("warning", text);
  }
  return text === UNKNOWN || text === "0" ? muted(text) : text;
}

/** @param {Api.PortRow} row */
function errors(row) {
  const known = row.ends.map((end) => end.errors).filter((value) => typeof value === "number");
  const total = known.reduce((sum, value) => sum + value, 0);
  // With one end unread, a zero would say too much.
  if (total === 0) {
    return muted(known.length === row.ends.length ? "0" : UNKNOWN);
  }
  return row.ends.some((end) => end.recent_errors) ? mark("warning", compact(total)) : compact(total);
}

/** @param {Api.PortRow} row */
function findingMark({ severity }) {
  return severity && mark(severity, capital(severity));
}

/** @type {import("../lib/table.js").Column<Api.PortRow>[]} */
const COLUMNS = [
  {
    title: "Port",
    sort: "name",
    cell: ({ ends }) => [portLink(ends[0]), ends[1] && h("div", { class: "narrow" }, portLink(ends[1]))],
  },
  { title: "Far end", class: "wide", cell: ({ ends }) => (ends[1] ? portLink(ends[1]) : muted(UNKNOWN)) },
  {
    title: "State",
    sort: "state",
    cell: (row) => [linkState(row), row.severity && h("div", { class: "narrow" }, findingMark(row))],
  },
  { title: "Finding", sort: "-severity", class: "wide", cell: findingMark },
  {
    title: "Rate",
    sort: "rate",
    class: "wide",
    cell: (row) => (row.speed ? [width(row), " ", muted(measure(row.rate_gbps, "Gb/s"))] : muted(UNKNOWN)),
  },
  { title: "Load", sort: "-load", class: "number", cell: (row) => loadBar(worst(row, (end) => end.load)) },
  {
    title: "Waits/s",
    sort: "-wait",
    class: "number wide",
    cell: (row) => reading(row, "wait", compact(worst(row, (end) => end.xmit_wait_per_second))),
  },
  { title: "Errors", sort: "-errors", class: "number", cell: errors },
  {
    title: "Raw BER",
    sort: "-ber",
    class: "number wide",
    cell: (row) => reading(row, "raw_ber", ber(worst(row, (end) => end.raw_ber))),
  },
  {
    title: "Temp.",
    sort: "-temperature",
    class: "number wide",
    cell: (row) =>
      reading(
        row,
        "temperature",
        measure(
          worst(row, (end) => end.temperature_celsius),
          "°C",
        ),
      ),
  },
  {
    title: "Rx power",
    sort: "rx_power",
    class: "number wide",
    cell: (row) =>
      reading(
        row,
        "rx_power",
        measure(
          worst(row, (end) => end.rx_power_dbm, Math.min),
          "dBm",
        ),
      ),
  },
  {
    title: "Serial",
    class: "wide",
    cell: ({ ends }) => h("code", { class: "muted" }, ends[0].serial ?? ends[1]?.serial ?? UNKNOWN),
  },
];

/** @param {View} view */
export function mount(view) {
  const filters = h("div", { class: "contents" });
  const drains = h("div");
  const rows = h("div");
  view.root.append(
    pageHead("Ports and cables", searchBox(view, "q", "Name, GUID, serial or part"), filters),
    h("div", { class: "stack" }, drains, rows),
  );
  const draw = () => {
    update(filters, segmented(view, "show", "Which ports", SELECTIONS, "cabled"));
    update(drains, view.param("show") === "drained" && drainsCard(view));
  };
  view.onParams(draw);
  view.onStatus(draw);
  view.live(async () => update(rows, await portsCard(view)), ["fabric", "findings", "drains", "counters"]);
}

/** @param {View} view */
async function portsCard(view) {
  const by = view.param("sort") || "name";
  const after = view.param("after");
  const node = view.param("node");
  const order = { sort: by.replace(/^-/, ""), order: by.startsWith("-") ? "desc" : "asc" };
  /** @type {Api.Page & {ports: Api.PortRow[]}} */
  const page = await view.get("/ports", {
    q: view.param("q"),
    show: view.param("show"),
    guid: node,
    ...order,
    after,
    limit: ROWS,
  });
  const choose = (/** @type {string} */ sort) => view.setParams({ sort, after: null });
  const read = page.as_of.counters_read_at;
  const [first] = page.ports;
  return card(
    [
      count(page.total, view.param("show") === "all" ? "row" : "link"),
      node && ` of ${first ? nodeLabel(first.ends[0]) : node}`,
    ],
    [
      node && h("a", { class: "button", href: address("map", { node }) }, "Show on the map"),
      node && button("All nodes", () => view.setParams({ node: null, after: null })),
      h("span", null, read ? ["Oldest counters read ", ago(read)] : "No counters have been read"),
    ],
    first
      ? table("Ports and cables", COLUMNS, page.ports, (row) => portId(row.ends[0]), { by, choose })
      : empty("No port matches."),
    pager(view, after, page, page.ports.length),
    h(
      "p",
      { class: "card-foot" },
      `Errors are the sum of both ends, and each other reading is that of the worse end. ${UNKNOWN} means not known.`,
    ),
  );
}

/** @param {View} view */
function drainsCard(view) {
  /** @type {import("../lib/table.js").Column<Api.Drain>[]} */
  const columns = [
    { title: "What", class: "prose", cell: (drain) => [drain.name, drain.switch && muted(" (whole switch)")] },
    { title: "By", cell: (drain) => (drain.automatic ? "rsm itself" : (drain.by ?? UNKNOWN)) },
    { title: "When", class: "wide", cell: (drain) => (drain.time ? ago(drain.time) : UNKNOWN) },
    { title: "Reason", class: "prose", cell: (drain) => drain.reason ?? muted("none given") },
  ];
  if (view.may("operator")) {
    // A single cable is released on its own page. A switch has no page, and may be away.
    const release = (/** @type {Api.Drain} */ { switch: guid, name }) =>
      guid && button("Release…", () => openRelease(view, guid, name));
    columns.push({ title: "", class: "number", cell: release });
  }
  const { drains } = view.status();
  return (
    drains.length > 0 &&
    card(
      "Drains",
      null,
      table("Drains", columns, drains, (drain) => drain.name),
    )
  );
}
