// What each end of a link says of its traffic, its errors and its cable, side by side.

import { address, portId } from "../../lib/address.js";
import { h } from "../../lib/dom.js";
import { ber, compact, measure, nodeLabel, number, span, traffic, UNKNOWN, words } from "../../lib/format.js";
import { card, loadBar, mark, muted } from "../../lib/widgets.js";

/** @typedef {{port: Api.PortEnd, counters?: Api.PortCounters, cable?: Api.CablePort}} End */
/** @typedef {[string, (end: End) => import("../../lib/dom.js").Child]} Row */

/** @type {Row[]} */
const PORT_ROWS = [
  ["Node GUID", ({ port }) => h("code", null, port.guid)],
  ["Load", ({ port }) => loadBar(port.load)],
  ["Sends", ({ counters }) => traffic(counters?.xmit_bytes_per_second)],
  ["Receives", ({ counters }) => traffic(counters?.rcv_bytes_per_second)],
  ["Waits a second", ({ port }) => compact(port.xmit_wait_per_second)],
  ["Errors", ({ counters }) => counters && errorCounts(counters)],
  ["Last down for", ({ cable }) => cable?.link_down?.reason],
  ["Counters' age", ({ counters }) => (counters ? span(counters.age_seconds) : "not read")],
];

/** @type {Row[]} */
const CABLE_ROWS = [
  [
    "Type",
    ({ cable }) =>
      cable?.module && [
        words(cable.module.kind),
        cable.module.length_meters ? `, ${cable.module.length_meters} m` : "",
      ],
  ],
  ["Part", ({ cable }) => [cable?.module?.vendor, cable?.module?.part].filter(Boolean).join(" ")],
  ["Serial", ({ cable }) => cable?.module?.serial && h("code", null, cable.module.serial)],
  ["Temperature", ({ cable }) => flagged(cable, "temperature", measure(cable?.module?.temperature_celsius, "°C"))],
  ["Rx power", ({ cable }) => flagged(cable, "rx_power", lanes(cable?.module?.rx_power_dbm))],
  ["Tx power", ({ cable }) => flagged(cable, "tx_power", lanes(cable?.module?.tx_power_dbm))],
  ["FEC", ({ cable }) => cable?.fec?.mode],
  ["Raw BER", ({ cable }) => rate(cable?.raw_ber)],
  ["Effective BER", ({ cable }) => rate(cable?.effective_ber)],
  ["Symbol BER", ({ cable }) => rate(cable?.symbol_ber)],
];

/** @param {Api.PortCounters} counters */
function errorCounts({ errors, saturated }) {
  const lines = Object.entries(errors).map(([name, total]) =>
    h("div", null, `${saturated.includes(name) ? "at least " : ""}${number(total)} `, muted(name)),
  );
  return lines.length > 0 ? lines : "none";
}

/** @param {Api.Reading[]} [powers] */
function lanes(powers = []) {
  const isKnown = powers.some((power) => typeof power === "number");
  return isKnown ? `${powers.map((power) => power?.toFixed(1) ?? UNKNOWN).join(", ")} dBm` : UNKNOWN;
}

/**
 * @param {Api.CablePort | undefined} cable
 * @param {string} alarm
 * @param {string} text
 */
function flagged(cable, alarm, text) {
  return cable?.alarms.includes(alarm) ? mark("warning", `${text}, past its limit`) : text;
}

/** @param {Api.MeasuredRate | null | undefined} measured */
function rate(measured) {
  if (!measured) {
    return null;
  }
  if (measured.verdict === "over") {
    return mark("error", `${ber(measured.rate)}, over ${ber(measured.limit)}`);
  }
  const verdicts = new Map([
    ["within", `within ${ber(measured.limit)}`],
    ["watching", "too early to judge"],
    ["stopped", "was over, and has stopped"],
  ]);
  return [ber(measured.rate), " ", muted(verdicts.get(measured.verdict) ?? measured.verdict)];
}

/**
 * @param {string} title
 * @param {Row[]} rows
 * @param {End[]} ends
 */
function sideBySide(title, rows, ends) {
  const heads = ends.map(({ port }, index) => {
    const node = h("a", { href: address("ports", { node: port.guid }) }, nodeLabel(port));
    return h(
      "th",
      { scope: "col", class: `series-${index + 1}`, "data-key": portId(port) },
      h("i", { class: "swatch" }),
      node,
      `/${port.port}`,
    );
  });
  const body = rows.map(([name, cell]) =>
    h(
      "tr",
      null,
      h("th", { scope: "row" }, name),
      ends.map((end) => h("td", null, cell(end) || muted(UNKNOWN))),
    ),
  );
  const head = h("thead", null, h("tr", null, h("td"), heads));
  return card(title, null, h("table", { class: "ends", "aria-label": title }, head, h("tbody", null, body)));
}

/** @param {End[]} ends */
export function endCards(ends) {
  return [sideBySide("Ports", PORT_ROWS, ends), sideBySide("Cable", CABLE_ROWS, ends)];
}
