// The map of a fabric, as the console and the doctor's saved page both show it.

import { h, update } from "../lib/dom.js";
import { Details } from "./details.js";
import { drawLegend, drawScene } from "./draw.js";
import { buildGraph, placesOf, portKey } from "./graph.js";
import { groupsAround, inferStructure, isGroup } from "./groups.js";
import { boxTowards } from "./keys.js";
import { FRAME_HEAD, GUTTER, layOut, openAtFirst } from "./layout.js";
import { byName } from "./names.js";
import { composeScene } from "./scene.js";
import { Viewport } from "./viewport.js";

/** @import { Child } from "../lib/dom.js" */
/** @import { Look } from "./draw.js" */
/** @import { Finding, Input, Place } from "./graph.js" */
/** @import { Part } from "./groups.js" */
/** @import { Bundle } from "./scene.js" */

/**
 * The page round the map.
 * @typedef {object} Host
 * @property {() => URLSearchParams} params The parameters of the address.
 * @property {(changes: Changes, how: "push" | "replace") => void} setParams It must lead to a call of `render`.
 * @property {(end: { guid: string, port: number }) => string} [linkAddress]
 * @property {Child} [controls] More for the toolbar.
 * @property {HTMLElement} [findings] The page's own list of findings, to go below the details.
 *
 * @typedef {Record<string, string | null>} Changes
 */

const NO_SELECTION = { node: null, cable: null, group: null, bundle: null };
/** A search or a finding opens the groups round this many places. Further ones are marked on their closed groups. */
const MOST_REVEALED = 8;

/**
 * Put `element` in the page, call `show` with each reading of the fabric, and `render` when the address has changed.
 *
 * What the reader chooses lives in the address: `open`, `colour`, and one of `node`, `cable`, `group` and `bundle`.
 */
export class FabricMap {
  #host;
  #viewport = new Viewport();
  #graph = buildGraph({ nodes: [], cables: [], findings: [], examined: "nothing" });
  #structure = inferStructure(this.#graph);
  #scene = composeScene(this.#graph, layOut(this.#structure, new Set()));
  /**
   * A search or a finding with several places, and what was open before it.
   * @type {{ text: string, finding: Finding | null, openBefore: Set<string> } | null}
   */
  #found = null;
  #focus = "";
  /** The selection that was last scrolled to, so that a live update does not scroll to it again. */
  #scrolledTo = "";
  /** @type {HTMLInputElement} */
  #search = h("input", {
    type: "search",
    placeholder: "Find a server, switch or GUID",
    "aria-label": "Find a server, switch or GUID",
    oninput: () => this.#find(this.#search.value.trim().toLowerCase(), null),
  });
  #colourings = h("div", { class: "map-buttons", role: "group", "aria-label": "Colour by" });
  #legend = h("ul", { class: "map-legend", "aria-label": "Legend" });
  #details = h("section", { class: "map-details", "aria-label": "Details", tabindex: -1 });

  /** @param {Host} host */
  constructor(host) {
    this.#host = host;
    const viewport = this.#viewport;
    const button = (/** @type {string} */ text, /** @type {string} */ label, /** @type {() => void} */ onclick) =>
      h("button", { type: "button", "aria-label": label, title: label, onclick }, text);
    const zoom = h(
      "div",
      { class: "map-buttons" },
      button("−", "Zoom out", () => viewport.zoomBy(0.8)),
      button("+", "Zoom in", () => viewport.zoomBy(1.25)),
      button("Reset", "Reset the groups and the zoom", () => this.#reset()),
    );
    this.element = h(
      "div",
      { class: "map" },
      h("div", { class: "map-toolbar" }, this.#search, host.controls, this.#colourings, zoom),
      h("div", { class: "map-main" }, viewport.element, this.#legend),
      h("aside", { class: "map-side" }, this.#details, host.findings),
    );
    viewport.element.addEventListener("click", (event) => this.#activate(event.target));
    viewport.element.addEventListener("keydown", (event) => this.#press(event));
  }

  /** @param {Input} input */
  show(input) {
    const isFirst = this.#graph.devices.size === 0;
    const old = this.#graph.devices;
    this.#graph = buildGraph(input);
    // While the devices stay the same so do the groups, whatever happens to the cables.
    const devices = [...this.#graph.devices.values()];
    if (old.size !== devices.length || devices.some((device) => old.get(device.id)?.name !== device.name)) {
      this.#structure = inferStructure(this.#graph);
    }
    if (isFirst) {
      this.#viewport.resize(layOut(this.#structure, this.#openGroups()));
      this.#viewport.fit();
      this.#scrollToStart();
    }
    this.render();
  }

  render() {
    this.#scene = composeScene(this.#graph, layOut(this.#structure, this.#openGroups()));
    const look = this.#look();
    update(this.#viewport.drawing, drawScene(this.#scene, this.#structure, look));
    this.#viewport.resize(this.#scene.layout);
    update(this.#legend, drawLegend(look));
    const colouring = (/** @type {string} */ text, /** @type {string | null} */ colour) => {
      const onclick = () => this.#host.setParams({ colour }, "replace");
      return h("button", { type: "button", "aria-pressed": look.colouring === text.toLowerCase(), onclick }, text);
    };
    update(this.#colourings, colouring("Faults", null), colouring("Load", "load"));
    const hadFocus = this.#details.contains(document.activeElement);
    const selection = [...look.chosen].slice(0, MOST_REVEALED).join(" ") + (this.#host.params().get("cable") ?? "");
    update(this.#details, h("div", { "data-key": selection }, this.#describe()));
    if (selection !== this.#scrolledTo) {
      this.#scrolledTo = selection;
      this.#details.scrollTo(0, 0);
      this.#scrollToPlace(this.#markedPlaces()[0]);
      if (hadFocus) {
        this.#details.focus({ preventScroll: true });
      }
    }
  }

  /**
   * Opens the groups round the places of a finding, and selects them.
   * @param {Finding} finding
   */
  chooseFinding(finding) {
    this.#search.value = "";
    this.#find("", finding);
  }

  // What the address says.

  #selectedPlace() {
    const params = this.#host.params();
    const key = (/** @type {string} */ name) => params.get(name) ?? "";
    return this.#graph.cableAt.get(key("cable")) ?? this.#graph.deviceAt.get(key("node"));
  }

  #openGroups() {
    const listed = this.#host.params().get("open");
    if (listed !== null) {
      return new Set(listed.split(" ").filter((id) => this.#structure.parts.has(id)));
    }
    const place = this.#selectedPlace();
    return this.#revealing(openAtFirst(this.#structure), place ? [place] : []);
  }

  /** @returns {Place[]} */
  #markedPlaces() {
    const selected = this.#selectedPlace();
    return selected ? [selected] : this.#foundPlaces();
  }

  /** @returns {Place[]} */
  #foundPlaces() {
    if (!this.#found) {
      return [];
    }
    const { text, finding } = this.#found;
    if (finding) {
      return placesOf(this.#graph, finding);
    }
    const matches = [...this.#graph.devices.values()].filter((device) =>
      device.nodes.some((node) => `${node.name}\n${node.description ?? ""}\n${node.guid}`.toLowerCase().includes(text)),
    );
    return matches.sort(byName);
  }

  /** @returns {Look} */
  #look() {
    const params = this.#host.params();
    const chosen = new Set([params.get("group") ?? "", params.get("bundle") ?? ""].filter(Boolean));
    for (const place of this.#markedPlaces()) {
      const [a, b = a] = this.#boxesOf(place).map((box) => box.part.id);
      const bundle = this.#scene.bundles.get(`${a}~${b}`) ?? this.#scene.bundles.get(`${b}~${a}`);
      chosen.add(bundle?.id ?? a ?? "");
    }
    const { boxes } = this.#scene;
    const focus = (boxes.find((box) => box.part.id === this.#focus) ?? boxes[0])?.part.id ?? "";
    const colouring = params.get("colour") === "load" ? "load" : "faults";
    return { colouring, hasJob: this.#graph.job !== null, chosen, focus };
  }

  #describe() {
    const details = new Details(this.#graph, this.#structure, {
      choosePlace: (place) => this.#choosePlace(place),
      chooseBundle: (bundle) => this.#chooseBundle(bundle),
      chooseFinding: (finding) => this.chooseFinding(finding),
      linkAddress: this.#host.linkAddress,
    });
    const params = this.#host.params();
    const place = this.#selectedPlace();
    const group = this.#structure.parts.get(params.get("group") ?? "");
    const bundle = this.#scene.bundles.get(params.get("bundle") ?? "");
    if (place) {
      return "ends" in place ? details.cable(place) : details.device(place);
    }
    if (group) {
      return details.group(group, this.#scene);
    }
    if (bundle) {
      return details.bundle(bundle);
    }
    if (this.#found) {
      const places = this.#markedPlaces();
      const { finding } = this.#found;
      const none = finding ? "This finding has no place on the map" : "Nothing has that in its name or GUID";
      const heading = places.length > 0 ? `${places.length.toLocaleString("en")} found` : none;
      return details.list(heading, places, finding ? [finding] : []);
    }
    const unknown = params.get("node") ?? params.get("cable");
    return [
      unknown && h("p", { class: "map-alarm" }, `${unknown} is not on the map.`),
      details.overview(this.#host.findings ? "elsewhere" : "listed"),
    ];
  }

  /** @param {Place} place */
  #boxesOf(place) {
    return devicesOf(place).flatMap((device) => this.#scene.boxOf.get(device.id) ?? []);
  }

  /** A narrow screen starts at the second column, since the first is often one box that tells little. */
  #scrollToStart() {
    const { columns } = layOut(this.#structure, this.#openGroups());
    this.#viewport.startAt(columns.length > 2 ? (columns[1] ?? 0) - GUTTER : 0);
  }

  /** @param {Place | undefined} place */
  #scrollToPlace(place) {
    // The upper end of a cable comes last, so that it is the one in sight if both cannot be.
    for (const box of place ? this.#boxesOf(place).sort((a, b) => b.x - a.x) : []) {
      this.#viewport.show(box);
    }
  }

  // What the reader does.

  /**
   * @param {Set<string>} open
   * @param {Place[]} places
   */
  #revealing(open, places) {
    const around = places.flatMap(devicesOf).flatMap((device) => groupsAround(this.#structure.parts.get(device.id)));
    return new Set([...open, ...around.map((group) => group.id)]);
  }

  /**
   * @param {Changes} selection
   * @param {Set<string>} open
   * @param {"push" | "replace"} how
   */
  #go(selection, open, how) {
    this.#host.setParams({ ...NO_SELECTION, ...selection, open: [...open].join(" ") || "none" }, how);
  }

  /** @param {Place} place */
  #choosePlace(place) {
    this.#found = null;
    this.#go(selectionOf(place), this.#revealing(this.#openGroups(), [place]), "push");
  }

  /** @param {Bundle} bundle */
  #chooseBundle(bundle) {
    this.#found = null;
    const only = bundle.cables.length === 1 ? bundle.cables[0] : undefined;
    this.#go(only ? selectionOf(only) : { bundle: bundle.id }, this.#openGroups(), "push");
  }

  /**
   * Each search or finding starts from the groups that were open before the first, so that they do not pile up.
   * @param {string} text
   * @param {Finding | null} finding
   */
  #find(text, finding) {
    const openBefore = this.#found?.openBefore ?? this.#openGroups();
    this.#found = text || finding ? { text, finding, openBefore } : null;
    const places = this.#foundPlaces();
    const only = places.length === 1 ? places[0] : undefined;
    const revealed = places.slice(0, places.length <= MOST_REVEALED ? MOST_REVEALED : 1);
    this.#go(only ? selectionOf(only) : {}, this.#revealing(openBefore, revealed), "replace");
    // The address may be the same as before, when only what was found has changed.
    this.render();
  }

  /** @param {Part} group */
  #toggle(group) {
    const top = () => this.#scene.boxes.find((box) => box.part === group)?.y ?? 0;
    const before = top();
    const open = this.#openGroups();
    if (open.has(group.id)) {
      for (const id of [...open].filter((it) => it === group.id || it.startsWith(`${group.id}.`))) {
        open.delete(id);
      }
    } else {
      open.add(group.id);
    }
    this.#found = null;
    this.#go({ group: group.id }, open, "push");
    // What was clicked stays under the pointer, although the boxes above it are spread anew.
    this.#viewport.scrollDown(top() - before);
  }

  #reset() {
    this.#found = null;
    this.#search.value = "";
    this.#host.setParams({ ...NO_SELECTION, open: null }, "push");
    this.render();
    this.#viewport.fit();
    this.#scrollToStart();
  }

  #clearSelection() {
    this.#found = null;
    this.#go({}, this.#openGroups(), "replace");
    this.render();
  }

  /** @param {EventTarget | null} target */
  #activate(target) {
    const id = (target instanceof Element && target.closest("svg [data-key]")?.getAttribute("data-key")) || "";
    const part = this.#structure.parts.get(id);
    const device = this.#graph.devices.get(id);
    const bundle = this.#scene.bundles.get(id);
    if (part) {
      this.#focus = id;
    }
    if (part && isGroup(part)) {
      this.#toggle(part);
    } else if (device) {
      this.#choosePlace(device);
    } else if (bundle) {
      this.#chooseBundle(bundle);
    } else {
      this.#clearSelection();
    }
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    const id = event.target instanceof Element ? event.target.getAttribute("data-key") : null;
    const box = this.#scene.boxes.find((it) => it.part.id === id);
    if (!box || event.ctrlKey || event.metaKey || event.altKey) {
      return;
    }
    if (event.key === "Enter" || event.key === " ") {
      this.#activate(event.target);
    } else if (event.key === "Escape") {
      const group = box.shape === "frame" ? box.part : groupsAround(box.part)[0];
      if (group) {
        this.#toggle(group);
        this.#moveFocus(group);
      } else {
        this.#clearSelection();
      }
    } else if (["+", "=", "-"].includes(event.key)) {
      this.#viewport.zoomBy(event.key === "-" ? 0.8 : 1.25);
    } else if (event.key.startsWith("Arrow")) {
      this.#moveFocus((boxTowards(this.#scene.boxes, box, event.key) ?? box).part);
    } else {
      return;
    }
    event.preventDefault();
  }

  /** @param {Part} part */
  #moveFocus(part) {
    this.#focus = part.id;
    for (const element of this.#viewport.drawing.querySelectorAll("g.map-part")) {
      const isIt = element.getAttribute("data-key") === part.id;
      element.setAttribute("tabindex", isIt ? "0" : "-1");
      if (isIt && element instanceof SVGElement) {
        element.focus({ preventScroll: true });
      }
    }
    const box = this.#scene.boxes.find((it) => it.part === part);
    if (box) {
      this.#viewport.show(box.shape === "frame" ? { ...box, height: FRAME_HEAD } : box);
    }
  }
}

/** @param {Place} place */
function devicesOf(place) {
  return "ends" in place ? place.ends.map((end) => end.device) : [place];
}

/**
 * @param {Place} place
 * @returns {Changes}
 */
function selectionOf(place) {
  return "ends" in place ? { cable: portKey(place.ends[0]) } : { node: place.nodes[0]?.guid ?? null };
}
