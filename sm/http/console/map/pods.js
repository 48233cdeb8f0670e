// The pods, rails and units of a tree, from its cabling.
//
// A *block* is a set of leaves with the spines that they share. A *unit* is a set of leaves that share their servers,
// one leaf for each rail. A *pod* is a block, or several that share their servers, in which case each is a rail.

import { endsFrom } from "./graph.js";
import { byName, naturalOrder } from "./names.js";
import { clusterByNeighbours, commonest, median } from "./sets.js";

/** @import { Device } from "./graph.js" */
/** @import { Wiring } from "./tiers.js" */

/** @typedef {{ leaves: Device[], spines: Device[] }} Block */

/**
 * The servers and adapters that are cabled to a switch.
 * @param {Device} leaf
 */
function serversOn(leaf) {
  return leaf.cables.map((cable) => endsFrom(cable, leaf)[1].device).filter((far) => far.kind !== "switch");
}

/**
 * The rail of some leaves: the adapter that most of their servers have on them, such as `mlx5_2`. It may be empty.
 * @param {Device[]} leaves
 */
export function railOf(leaves) {
  const slots = [];
  for (const leaf of leaves) {
    for (const cable of leaf.cables) {
      const { device, node, port } = endsFrom(cable, leaf)[1];
      if (device.kind !== "switch" && device.cables.length > 1) {
        const adapter = device.kind === "server" ? (node.name.trim().split(/\s+/)[1] ?? "") : "";
        slots.push(adapter ? `${adapter}${port > 1 ? `/${port}` : ""}` : `port ${port}`);
      }
    }
  }
  const { value = "", times } = commonest(slots);
  return 2 * times > slots.length ? value : "";
}

/**
 * Sorts by rail, and keeps the order of those that have none.
 * @template T
 * @param {T[]} items
 * @param {(item: T) => Device[]} leavesOf
 */
function inRailOrder(items, leavesOf) {
  const rails = items.map((item) => ({ item, rail: railOf(leavesOf(item)) }));
  return rails.sort((a, b) => naturalOrder(a.rail, b.rail)).map(({ item }) => item);
}

/**
 * The leaves by the servers that they share. A leaf that shares none is a unit of its own.
 * @param {Device[]} leaves
 */
export function findUnits(leaves) {
  return clusterByNeighbours(leaves.toSorted(byName), serversOn).map((unit) => inRailOrder(unit, (leaf) => [leaf]));
}

/**
 * The switches at the side of the tree, as for management: leaves with far fewer hosts and spines than the others, and
 * the spines that have only such leaves.
 * @param {Wiring} wiring
 */
export function findSideSwitches(wiring) {
  const leaves = wiring.inTier(1);
  const isFull = (/** @type {Device} */ leaf) => 2 * wiring.hosts(leaf) >= wiring.usualHosts;
  const usualSpines = median(leaves.filter(isFull).map((leaf) => wiring.above(leaf).length));
  const side = new Set(
    leaves.filter((leaf) => {
      const spines = wiring.above(leaf).filter((far) => wiring.tier(far) === 2);
      const isOnCore = spines.length === 0 && wiring.above(leaf).length > 0;
      return isOnCore || (!isFull(leaf) && 3 * spines.length <= usualSpines && usualSpines > 0);
    }),
  );
  for (const spine of wiring.inTier(2)) {
    if (wiring.below(spine).every((leaf) => side.has(leaf))) {
      side.add(spine);
    }
  }
  return side;
}

/**
 * @param {Wiring} wiring
 * @param {Set<Device>} side
 * @returns {Block[]}
 */
function findBlocks(wiring, side) {
  const leaves = wiring.inTier(1).filter((leaf) => !side.has(leaf));
  const spinesOf = (/** @type {Device} */ leaf) => wiring.above(leaf).filter((far) => wiring.tier(far) === 2);
  /** @type {Block[]} */
  const blocks = clusterByNeighbours(leaves, spinesOf).map((own) => ({ leaves: own, spines: [] }));
  const blockOf = new Map(blocks.flatMap((block) => block.leaves.map((leaf) => [leaf, block])));
  const nearestBlock = (/** @type {Device[]} */ devices) => commonest(devices.flatMap((it) => blockOf.get(it) ?? []));
  for (const spine of wiring.inTier(2).filter((it) => !side.has(it))) {
    const block = nearestBlock(wiring.below(spine)).value;
    if (block) {
      block.spines.push(spine);
      blockOf.set(spine, block);
    }
  }
  // A leaf that has lost most of its cables may share too few spines with any other. It stays with those that it has.
  for (const block of blocks.filter((it) => it.spines.length === 0)) {
    const home = nearestBlock(block.leaves.flatMap(spinesOf)).value;
    if (home) {
      home.leaves = [...home.leaves, ...block.leaves].sort(byName);
      block.leaves = [];
    }
  }
  return blocks.filter((block) => block.leaves.length > 0);
}

/**
 * Each pod, as its blocks in the order of their rails.
 * @param {Wiring} wiring
 * @param {Set<Device>} side Switches to leave out.
 */
export function findPods(wiring, side) {
  const pods = clusterByNeighbours(findBlocks(wiring, side), (block) => block.leaves.flatMap(serversOn));
  return pods.map((blocks) => inRailOrder(blocks, (block) => block.leaves));
}
