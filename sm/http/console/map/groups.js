// The tree of groups that the map opens and closes. Every switch and server is in it exactly once.

import { meshGroups } from "./mesh.js";
import { byName, census, counted, listNames } from "./names.js";
import { findPods, findSideSwitches, findUnits, railOf } from "./pods.js";
import { clusterByNeighbours, commonest } from "./sets.js";
import { Wiring } from "./tiers.js";

/** @import { Device, Graph } from "./graph.js" */
/** @import { Block } from "./pods.js" */

/**
 * A device, a group, or a row. A row has no name and is always open: it keeps a leaf level with its servers.
 *
 * Parts name their devices by id, so that one tree serves each new reading of the same fabric.
 * @typedef {object} Part
 * @property {"device" | "row" | GroupKind} kind
 * @property {string} id A device's own, or a group's path, such as `pod2.rail3`.
 * @property {string} title
 * @property {string[]} details Further lines, the most useful first.
 * @property {Part[]} children
 * @property {Part | null} parent
 * @property {string[]} devices
 * @property {number} first The columns that it spans. The top tier is column 0, and the servers are the last.
 * @property {number} last
 *
 * @typedef {"core" | "plane" | "pod" | "rail" | "spines" | "unit" | "servers" | "group" | "side"} GroupKind
 *
 * @typedef {object} Structure
 * @property {Part} root
 * @property {Map<string, Part>} parts The groups and devices, by id.
 * @property {{ title: string, detail: string }[]} columns
 * @property {number} topPairs How many pairs of devices in the first column are cabled to each other.
 */

/** @param {Part} part */
export function isGroup(part) {
  return part.kind !== "device" && part.kind !== "row";
}

/**
 * The groups round a part, from the inside out.
 * @param {Part | undefined} part
 */
export function groupsAround(part) {
  const groups = [];
  for (let outer = part?.parent; outer; outer = outer.parent) {
    if (isGroup(outer)) {
      groups.push(outer);
    }
  }
  return groups;
}

/**
 * @param {Graph} graph
 * @returns {Structure}
 */
export function inferStructure(graph) {
  const wiring = new Wiring(graph);
  const root = new TreeBuilder(graph, wiring).build();
  /** @type {Map<string, Part>} */
  const parts = new Map();
  assignIds(root, "", parts);
  const columns = [];
  for (let tier = wiring.topTier; tier > 0; tier--) {
    const title = wiring.topTier === 1 ? "Switches" : tierTitle(tier, wiring.topTier);
    columns.push({ title, detail: wiring.inTier(tier).length.toLocaleString("en") });
  }
  const named = wiring.servers.filter((server) => server.kind === "server").length;
  const others = wiring.servers.length - named;
  columns.push({ title: "Servers", detail: named.toLocaleString("en") + (others ? ` and ${others} unnamed` : "") });
  const ends = wiring.inTier(wiring.topTier).flatMap((device) => wiring.beside(device)).length;
  return { root, parts, columns, topPairs: wiring.topTier === 0 ? graph.cables.length : ends / 2 };
}

/**
 * @param {number} tier
 * @param {number} topTier
 */
function tierTitle(tier, topTier) {
  if (tier <= 2) {
    return tier === 1 ? "Leaves" : "Spines";
  }
  return tier === topTier ? "Core" : `Tier ${tier}`;
}

/**
 * Numbers the groups of each kind within the group round them, and lists all parts.
 * @param {Part} part
 * @param {string} prefix
 * @param {Map<string, Part>} parts
 * @param {Map<string, number>} numbers
 */
function assignIds(part, prefix, parts, numbers = new Map()) {
  for (const child of part.children) {
    child.parent = part;
    if (child.kind === "row") {
      assignIds(child, prefix, parts, numbers);
      continue;
    }
    if (isGroup(child)) {
      numbers.set(child.kind, (numbers.get(child.kind) ?? 0) + 1);
      child.id = `${prefix}${child.kind}${numbers.get(child.kind)}`;
      assignIds(child, `${child.id}.`, parts);
    }
    parts.set(child.id, child);
  }
}

/** Makes the parts of one fabric. `build` is called once. */
class TreeBuilder {
  /**
   * Each server is shown with the switch that has most of its cables, and with a leaf rather than a spine.
   * @type {Map<Device | undefined, Device[]>}
   */
  #serversAt;

  /**
   * @param {Graph} graph
   * @param {Wiring} wiring
   */
  constructor(graph, wiring) {
    this.graph = graph;
    this.wiring = wiring;
    this.#serversAt = Map.groupBy(wiring.servers, (server) => {
      const far = server.cables.flatMap((cable) => cable.ends.map((end) => end.device));
      return commonest(far.filter((it) => wiring.tier(it) === 1)).value;
    });
  }

  build() {
    const children = this.wiring.isMesh ? this.#mesh() : this.#tree();
    const loose = this.#serversAt.get(undefined) ?? [];
    if (this.wiring.switches.length === 0) {
      return this.#part("row", "", [], this.#devices(loose));
    }
    // Those on spines start in the leaves' column, so that their cables pass behind nothing.
    const others = this.#servers(loose);
    for (const part of others.flatMap((it) => [it, ...it.children])) {
      part.first = this.wiring.topTier - 1;
    }
    return this.#part("row", "", [], [...children, ...others]);
  }

  #mesh() {
    const groups = meshGroups(this.wiring);
    if (!groups) {
      return this.#units(this.wiring.switches);
    }
    return groups.flatMap((group, index) =>
      group.length === 1 ? this.#units(group) : this.#summarised("group", `Group ${index + 1}`, this.#units(group)),
    );
  }

  #tree() {
    const { wiring } = this;
    const side = findSideSwitches(wiring);
    const parts = [];
    for (let tier = wiring.topTier; tier > 2; tier--) {
      parts.push(...this.#upperTier(tier));
    }
    const pods = findPods(wiring, side);
    // Without a tier or cables above them, blocks are called groups, as in a Dragonfly+.
    const word = wiring.topTier > 2 ? "Pod" : "Group";
    for (const [index, blocks] of pods.entries()) {
      const inside = this.#pod(blocks);
      const isWhole = pods.length === 1;
      parts.push(...(isWhole ? inside : [this.#summarised("pod", `${word} ${index + 1}`, inside)]));
    }
    if (side.size > 0) {
      const switches = wiring.switches.filter((it) => side.has(it));
      const spines = this.#devices(switches.filter((it) => wiring.tier(it) === 2));
      const leaves = this.#units(switches.filter((it) => wiring.tier(it) === 1));
      const group = this.#part("side", "Side switches", [], [...spines, ...leaves]);
      group.details = [census(this.#members(group)), listNames(switches)];
      parts.push(group);
    }
    return parts;
  }

  /**
   * A *plane* is a set of core switches that share the switches below them.
   * @param {number} tier
   */
  #upperTier(tier) {
    const switches = this.wiring.inTier(tier);
    const planes = clusterByNeighbours(switches, (device) => this.wiring.below(device));
    const title = tierTitle(tier, this.wiring.topTier);
    if (planes.length === 1 || 2 * planes.length > switches.length) {
      return this.#switches("core", title, switches);
    }
    const children = planes.flatMap((plane, index) => this.#switches("plane", `Plane ${index + 1}`, plane));
    return [this.#part("core", title, [census(switches), counted(planes.length, "plane")], children)];
  }

  /** @param {Block[]} blocks */
  #pod(blocks) {
    const leaves = blocks.flatMap((block) => block.leaves);
    const spines = blocks.flatMap((block) => block.spines);
    if (blocks.length === 1 || spines.length === 0) {
      return [...this.#switches("spines", "Spines", spines), ...this.#units(leaves)];
    }
    const rails = blocks.map((block, index) => {
      const details = [
        `${counted(block.spines.length, "spine")}, ${counted(block.leaves.length, "leaf")}`,
        listNames(block.leaves),
      ];
      const children = this.#devices([...block.spines, ...block.leaves]);
      return this.#part("rail", `Rail ${railOf(block.leaves) || index + 1}`, details, children);
    });
    const units = findUnits(leaves).flatMap((unit) => this.#servers(this.#serversOn(unit)));
    if (units.length <= 1) {
      return [...rails, ...units];
    }
    const servers = this.#serversOn(leaves);
    const details = [census(servers), listNames(servers), counted(units.length, "unit")];
    return [...rails, this.#part("servers", "Servers", details, units)];
  }

  /**
   * Leaves with their servers: a group for each unit, and a row for each leaf that is in none.
   * @param {Device[]} leaves
   */
  #units(leaves) {
    const units = findUnits(leaves);
    return units.map((unit) => {
      const children = this.#devices(unit);
      if (unit.length > 1) {
        for (const [index, child] of children.entries()) {
          child.details = [railOf(unit.slice(index, index + 1))];
        }
      }
      children.push(...this.#servers(this.#serversOn(unit)));
      if (unit.length === 1 || units.length === 1) {
        return this.#part("row", "", [], children);
      }
      // It is named for its servers, since a number might not be the one that `rsmctl servers` gives it.
      const group = this.#part("unit", `Unit ${listNames(this.#serversOn(unit)) || listNames(unit)}`, [], children);
      group.details = [census(this.#members(group))];
      return group;
    });
  }

  /** @param {Device[]} leaves */
  #serversOn(leaves) {
    return leaves.flatMap((leaf) => this.#serversAt.get(leaf) ?? []);
  }

  /**
   * A group of servers, or the server itself if there is only one.
   * @param {Device[]} servers
   */
  #servers(servers) {
    const named = servers.filter((server) => server.kind !== "adapter").sort(byName);
    const children = this.#devices([...named, ...servers.filter((server) => server.kind === "adapter")]);
    if (children.length <= 1) {
      return children;
    }
    const names = listNames(servers);
    return [this.#part("servers", names || census(servers), names ? census(servers).split(", ") : [], children)];
  }

  /**
   * A group of switches of one tier, or the switch itself if there is only one.
   * @param {GroupKind} kind
   * @param {string} title
   * @param {Device[]} switches
   */
  #switches(kind, title, switches) {
    const children = this.#devices(switches);
    return children.length <= 1
      ? children
      : [this.#part(kind, title, [census(switches), listNames(switches)], children)];
  }

  /**
   * A group that is described by its servers and its size.
   * @param {GroupKind} kind
   * @param {string} title
   * @param {Part[]} children
   */
  #summarised(kind, title, children) {
    const group = this.#part(kind, title, [], children);
    const members = this.#members(group);
    const servers = members.filter((member) => member.kind === "server");
    const switches = members.filter((member) => member.kind === "switch");
    const names = listNames(kind === "group" || servers.length === 0 ? switches : servers);
    group.details = [names, census(members)];
    return group;
  }

  /** @param {Part} part */
  #members(part) {
    return part.devices.flatMap((id) => this.graph.devices.get(id) ?? []);
  }

  /**
   * @param {Device[]} devices
   * @returns {Part[]}
   */
  #devices(devices) {
    return devices.map((device) => {
      const { id, name } = device;
      const column = this.wiring.topTier - this.wiring.tier(device);
      const place = { first: column, last: column };
      return { kind: "device", id, title: name, details: [], children: [], parent: null, devices: [id], ...place };
    });
  }

  /**
   * @param {Part["kind"]} kind
   * @param {string} title
   * @param {string[]} details
   * @param {Part[]} children
   * @returns {Part}
   */
  #part(kind, title, details, children) {
    const first = children.reduce((least, child) => Math.min(least, child.first), this.wiring.topTier);
    const last = children.reduce((most, child) => Math.max(most, child.last), 0);
    const devices = children.flatMap((child) => child.devices);
    return { kind, id: "", title, details, children, parent: null, devices, first, last };
  }
}
