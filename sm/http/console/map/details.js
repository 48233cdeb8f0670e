// The panel beside the map, which says all that is known of the selection.

import { h, withCode } from "../lib/dom.js";
import { Condition, conditionOf, percent, SIGNS } from "./condition.js";
import { endsFrom, placesOf, portLabel } from "./graph.js";
import { groupsAround } from "./groups.js";
import { bundleTitle } from "./lines.js";
import { census, counted, naturalOrder } from "./names.js";

/** @import { Child } from "../lib/dom.js" */
/** @import { Cable, Device, End, Finding, Graph, Place } from "./graph.js" */
/** @import { Part, Structure } from "./groups.js" */
/** @import { Bundle, Scene } from "./scene.js" */

/**
 * @typedef {object} Actions
 * @property {(place: Place) => void} choosePlace
 * @property {(bundle: Bundle) => void} chooseBundle
 * @property {(finding: Finding) => void} chooseFinding
 * @property {((end: { guid: string, port: number }) => string) | undefined} linkAddress The page of a link, if any.
 */

const MOST_ROWS = 200;
const MOST_FINDINGS = 20;

/**
 * A finding that can be clicked to see its place.
 * @param {Finding} finding
 * @param {(finding: Finding) => void} choose
 */
export function findingItem(finding, choose) {
  const sign = finding.severity === "error" || finding.severity === "warning" ? `${SIGNS[finding.severity]} ` : "";
  return h(
    "li",
    { class: `map-finding is-${finding.severity}` },
    h(
      "button",
      { type: "button", onclick: () => choose(finding) },
      h("b", null, `${sign}${finding.severity}: ${finding.kind.replaceAll("_", " ")}`),
      h("span", null, withCode(finding.message)),
      h("span", { class: "map-muted" }, withCode(finding.action)),
    ),
  );
}

/** @param {Cable} cable */
function cableLabel(cable) {
  return cable.ends.map(portLabel).join(" ↔ ");
}

/** @param {Cable} cable */
function cableFacts(cable) {
  const why = cable.isDrained && cable.state !== "disabled" ? "drained" : cable.avoided;
  return [cable.state, why, cable.link].filter(Boolean).join(", ");
}

/** @param {End} end */
function errorWords(end) {
  const totals = Object.entries(end.errors ?? {}).map(([name, total]) => `${name} ${total.toLocaleString("en")}`);
  return totals.join(", ");
}

/** @param {Condition} condition */
function badness(condition) {
  return ["fine", "unread", "drained", "warning", "error"].indexOf(condition.fault) + (condition.load ?? 0) / 2;
}

/** Makes the contents of the panel, for one reading of the fabric. */
export class Details {
  /**
   * @param {Graph} graph
   * @param {Structure} structure
   * @param {Actions} actions
   */
  constructor(graph, structure, actions) {
    this.graph = graph;
    this.structure = structure;
    this.actions = actions;
  }

  /** @param {"listed" | "elsewhere"} findings Whether the faults are to be listed here. */
  overview(findings) {
    const devices = [...this.graph.devices.values()];
    const faults = this.graph.findings.filter((finding) => finding.severity !== "note");
    const unplaced = faults.filter((finding) => placesOf(this.graph, finding).length === 0);
    return [
      h("h2", null, "The whole fabric"),
      h("p", null, `${census(devices) || "No devices"}, ${counted(this.graph.cables.length, "cable")}`),
      h("p", null, `On the map: ${conditionOf(devices).words()}`),
      unplaced.length > 0 &&
        h("p", { class: "map-alarm" }, `${SIGNS.warning} Not on the map: ${counted(unplaced.length, "fault")}`),
      h("p", { class: "map-muted" }, "Click a group to open or close it, and a device or a line for its details."),
      findings === "listed" && this.#findings([...unplaced, ...faults]),
    ];
  }

  /**
   * @param {string} heading
   * @param {Place[]} places
   * @param {Finding[]} findings
   */
  list(heading, places, findings) {
    return [h("h2", null, heading), this.#findings(findings), this.#rows(places, (place) => this.#placeRow(place))];
  }

  /**
   * @param {Part} group
   * @param {Scene} scene
   */
  group(group, scene) {
    const devices = group.devices.flatMap((id) => this.graph.devices.get(id) ?? []);
    const bundles = scene.boxes.find((box) => box.part === group)?.bundles ?? [];
    const row = (/** @type {Bundle} */ bundle) => {
      const far = bundle.from.part === group ? bundle.to.part : bundle.from.part;
      const facts = [counted(bundle.cables.length, "cable"), this.#path(far)].filter(Boolean).join(", ");
      return this.#row(`To ${far.title}`, facts, bundle.condition, () => this.actions.chooseBundle(bundle));
    };
    return [
      this.#heading(group.title, group),
      h("p", null, group.details.join(" · ")),
      h("p", null, conditionOf(devices).words()),
      this.#findings(devices.flatMap((device) => [device, ...device.cables]).flatMap((place) => place.findings)),
      this.#rows(bundles, row),
    ];
  }

  /** @param {Bundle} bundle */
  bundle(bundle) {
    const rated = bundle.cables.map((cable) => ({ cable, badness: badness(new Condition().add(cable)) }));
    rated.sort((a, b) => b.badness - a.badness || naturalOrder(cableLabel(a.cable), cableLabel(b.cable)));
    return [
      h("h2", null, bundleTitle(bundle)),
      h("p", null, `${counted(bundle.cables.length, "cable")}: ${bundle.condition.words()}`),
      this.#rows(rated, ({ cable }) => this.#placeRow(cable)),
    ];
  }

  /** @param {Device} device */
  device(device) {
    const cables = device.cables.map((cable) => ({ cable, ends: endsFrom(cable, device) }));
    cables.sort((a, b) => naturalOrder(portLabel(a.ends[0]), portLabel(b.ends[0])));
    const row = (/** @type {{ cable: Cable, ends: [End, End] }} */ { cable, ends: [near, far] }) => {
      const own = device.kind === "server" ? portLabel(near).slice(device.name.length).trim() : near.port;
      const facts = [cableFacts(cable), errorWords(near)].filter(Boolean).join(", ");
      const choose = () => this.actions.choosePlace(cable);
      return this.#row(`${own} → ${portLabel(far)}`, facts, new Condition().add(cable), choose);
    };
    const only = device.nodes.length === 1 ? device.nodes[0] : undefined;
    const facts = [
      only ? device.kind : counted(device.nodes.length, "adapter"),
      only?.guid.startsWith("0x") && only.guid,
      only && only.name !== device.name && only.name,
      only?.description,
      device.isMissing && "missing",
      device.isDrained && "in maintenance",
    ];
    const address = only && this.actions.linkAddress?.({ guid: only.guid, port: 0 });
    return [
      this.#heading(device.name, this.structure.parts.get(device.id)),
      h("p", null, facts.filter(Boolean).join(", ")),
      address && h("p", null, h("a", { href: address }, "Its ports")),
      this.#findings([device, ...device.cables].flatMap((place) => place.findings)),
      this.#rows(cables, row),
    ];
  }

  /** @param {Cable} cable */
  cable(cable) {
    const row = (/** @type {End} */ end) => {
      const load = typeof end.load === "number" ? `sends ${percent(end.load)}` : "load not read";
      const errors = end.errors ? errorWords(end) || "no errors" : !cable.isRead && "errors not read";
      const facts = [end.guid.startsWith("0x") && end.guid, ...(cable.isMissing ? [] : [load, errors])];
      const choose = () => this.actions.choosePlace(end.device);
      return this.#row(portLabel(end), facts.filter(Boolean).join(", "), null, choose);
    };
    const present = cable.ends.filter((end) => !end.node.away);
    const end = present.find((it) => it.device.kind === "switch") ?? present[0] ?? cable.ends[0];
    const address = this.actions.linkAddress?.(end);
    return [
      h("h2", null, cableLabel(cable)),
      h("p", null, cableFacts(cable), cable.isInJob && ", on the job's routes"),
      address && h("p", null, h("a", { href: address }, "The link's page, with its history")),
      this.#rows(cable.ends, row),
      this.#findings(cable.findings),
    ];
  }

  /** @param {Part | undefined} part */
  #path(part) {
    const titles = groupsAround(part).map((group) => group.title);
    return titles.reverse().join(" › ");
  }

  /**
   * @param {string} title
   * @param {Part | undefined} part
   */
  #heading(title, part) {
    return [h("p", { class: "map-muted" }, this.#path(part)), h("h2", null, title)];
  }

  /** @param {Finding[]} findings */
  #findings(findings) {
    const own = new Set(findings);
    const sorted = this.graph.findings.filter((finding) => own.has(finding));
    const items = sorted.slice(0, MOST_FINDINGS).map((finding) => findingItem(finding, this.actions.chooseFinding));
    return items.length > 0 && h("ul", { class: "map-list" }, items, this.#more(sorted.length - MOST_FINDINGS));
  }

  /**
   * @template T
   * @param {T[]} items
   * @param {(item: T) => Child} row
   */
  #rows(items, row) {
    return h("ul", { class: "map-list" }, items.slice(0, MOST_ROWS).map(row), this.#more(items.length - MOST_ROWS));
  }

  /** @param {number} number */
  #more(number) {
    return number > 0 && h("li", { class: "map-muted" }, `and ${number.toLocaleString("en")} more`);
  }

  /** @param {Place} place */
  #placeRow(place) {
    const choose = () => this.actions.choosePlace(place);
    if ("ends" in place) {
      return this.#row(cableLabel(place), cableFacts(place), new Condition().add(place), choose);
    }
    return this.#row(place.name, this.#path(this.structure.parts.get(place.id)), conditionOf([place]), choose);
  }

  /**
   * @param {string} title
   * @param {string} facts
   * @param {Condition | null} condition
   * @param {() => void} choose
   */
  #row(title, facts, condition, choose) {
    const signs = condition?.signs("faults").map((sign) => h("b", { class: `is-${sign}` }, `${SIGNS[sign]} `));
    const load = condition?.load ? `, load ${percent(condition.load)}` : "";
    const job = condition?.isInJob ? ", job" : "";
    const lines = [h("span", null, signs, title), h("span", { class: "map-muted" }, facts, load, job)];
    return h("li", null, h("button", { type: "button", onclick: choose }, lines));
  }
}
