// Each server, with the leaf that each of its rails is cabled to.

import { address, linkAddress, portId } from "../lib/address.js";
import { pager, searchBox, segmented } from "../lib/controls.js";
import { h, update } from "../lib/dom.js";
import { count, nodeLabel, portLabel, UNKNOWN, width } from "../lib/format.js";
import { table } from "../lib/table.js";
import { card, empty, mark, muted, pageHead } from "../lib/widgets.js";

/** @typedef {import("../lib/view.js").View} View */
/** @typedef {import("../lib/table.js").Column<Api.Server>} Column */

const ROWS = 50;

/** @type {import("../lib/controls.js").Choice[]} */
const SELECTIONS = [
  ["", "All"],
  ["faults", "Faults"],
];

/** @param {View} view */
export function mount(view) {
  const filters = h("div", { class: "contents" });
  const rows = h("div");
  view.root.append(
    pageHead("Servers and rails", searchBox(view, "q", "Name, or a list such as gpu[01-16]"), filters),
    rows,
  );
  const drawFilters = () => update(filters, segmented(view, "show", "Which servers", SELECTIONS));
  drawFilters();
  view.onParams(drawFilters);
  view.live(async () => update(rows, await serversCard(view)), ["fabric", "findings"]);
}

/** @param {View} view */
async function serversCard(view) {
  const text = view.param("q");
  const after = view.param("after");
  const isList = /\[.*\]|,./.test(text);
  const query = { [isList ? "hosts" : "q"]: text, faults: view.param("show") === "faults" || null, after, limit: ROWS };
  /** @type {Api.Page & {servers: Api.Server[]}} */
  const page = await view.get("/servers", query);
  const key = (/** @type {Api.Server} */ server) => server.name ?? portId(server.ports[0]);
  return card(
    count(page.total, "server"),
    isList && h("a", { class: "button", href: address("map", { hosts: text }) }, "Show their routes on the map"),
    page.servers.length > 0
      ? h("div", { class: "rails" }, table("Servers", columns(page.servers), page.servers, key))
      : empty("No server matches."),
    pager(view, after, page, page.servers.length),
    h(
      "p",
      { class: "card-foot" },
      "A unit is the servers that share their leaves. A rail is the same adapter of each of them, and belongs on one leaf. rsm infers both from the cabling.",
    ),
  );
}

/**
 * @param {Api.Server[]} servers
 * @returns {Column[]}
 */
function columns(servers) {
  const ports = servers.flatMap((server) => server.ports);
  const used = [...ports, ...servers.flatMap((server) => server.missing_rails)].map(({ rail }) => rail ?? -1);
  const rails = Array.from({ length: Math.max(...used) + 1 }, (_, rail) => rail);
  /** @type {Column[]} */
  const all = [
    { title: "Server", cell: serverName },
    { title: "Unit", class: "wide", cell: (server) => server.unit ?? muted(UNKNOWN) },
    { title: "Cabling", cell: verdict },
    ...rails.map((rail) => ({
      title: `Rail ${rail}`,
      cell: (/** @type {Api.Server} */ server) => railCell(server, rail),
    })),
  ];
  if (ports.some((port) => port.rail === null)) {
    all.push({ title: rails.length > 0 ? "Other ports" : "Ports", cell: (server) => railCell(server, null) });
  }
  return all;
}

/** @param {Api.Server} server */
function serverName({ name, ports }) {
  const href = address("ports", name ? { q: name } : { node: ports[0].guid });
  return h("a", { class: "name strong", href }, name ?? nodeLabel(ports[0]));
}

/** @param {Api.Server} server */
function verdict(server) {
  const crossed = server.ports.filter((port) => port.belongs_on).length;
  const inactive = server.ports.filter((port) => port.state !== "Active").length;
  const faults = [
    server.missing_rails.length > 0 && `${count(server.missing_rails.length, "rail")} missing`,
    crossed > 0 && `${crossed} on a wrong leaf`,
    inactive > 0 && `${inactive} not active`,
    server.ports.some((port) => port.disputed) && "Leaf disputed",
  ].filter(Boolean);
  if (faults.length > 0) {
    return faults.map((fault) => h("div", null, mark("warning", fault)));
  }
  return server.rails === null ? muted("No rails inferred") : mark("ok", count(server.rails, "rail"));
}

/**
 * @param {Api.Server} server
 * @param {number | null} rail
 */
function railCell(server, rail) {
  const missing = server.missing_rails.filter((port) => port.rail === rail);
  return [
    server.ports.filter((port) => port.rail === rail).map(portCell),
    missing.map((port) =>
      h(
        "div",
        { class: "rail warning" },
        mark("warning", "Missing"),
        h("small", null, port.device, port.belongs_on && `, on ${nodeLabel(port.belongs_on)}`),
      ),
    ),
  ];
}

/** @param {Api.ServerPort} port */
function portCell(port) {
  const faults = [
    port.belongs_on && `Belongs on ${nodeLabel(port.belongs_on)}`,
    port.disputed && "Leaf disputed",
    port.state !== "Active" && port.state,
  ].filter(Boolean);
  const leaf = port.leaf ? portLabel(port.leaf) : "No far end";
  return h(
    "div",
    { class: faults.length > 0 ? "rail warning" : "rail" },
    h("a", { class: "name", href: linkAddress(port), title: leaf }, leaf),
    h("small", null, port.device && `${port.device} · `, width(port)),
    faults.map((fault) => mark("warning", fault)),
  );
}
