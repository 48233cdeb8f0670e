// Groups in a fabric that has no tiers, such as a dragonfly or a torus.

import { DisjointSets } from "./sets.js";

/** @import { Device } from "./graph.js" */
/** @import { Wiring } from "./tiers.js" */

/** So few switches are easier to read without groups. */
const FEW_SWITCHES = 16;

/**
 * The switches in groups, or null if they are better shown as they are.
 * @param {Wiring} wiring
 * @returns {Device[][] | null}
 */
export function meshGroups(wiring) {
  const total = wiring.switches.length;
  const isUseful = (/** @type {Device[][]} */ groups) => {
    // A triangle proves little, since a torus may be three switches round.
    const grouped = groups.filter((group) => group.length > 3).flat().length;
    return groups.length > 1 && grouped >= 0.75 * total;
  };
  const dense = cliques(wiring);
  if (isUseful(dense)) {
    return dense;
  }
  if (total <= FEW_SWITCHES) {
    return null;
  }
  const named = namesakes(wiring);
  return isUseful(named) ? named : neighbourhoods(wiring);
}

/**
 * Sets in which most switches are cabled to each other, as the groups of a dragonfly are.
 * @param {Wiring} wiring
 */
function cliques(wiring) {
  const pairs = [];
  for (const a of wiring.switches) {
    const near = new Set(wiring.neighbours(a));
    for (const b of near) {
      const shared = wiring.neighbours(b).filter((far) => near.has(far)).length;
      if (a.id < b.id && shared > 0) {
        pairs.push({ a, b, shared });
      }
    }
  }
  const groupOf = new Map(wiring.switches.map((device) => [device, [device]]));
  // A cable inside a group is in more triangles than one between groups, so those are tried first.
  for (const { a, b } of pairs.sort((x, y) => y.shared - x.shared)) {
    const ours = groupOf.get(a) ?? [];
    const theirs = groupOf.get(b) ?? [];
    if (ours === theirs) {
      continue;
    }
    const between = ours.flatMap((it) => wiring.neighbours(it)).filter((far) => groupOf.get(far) === theirs);
    if (2 * between.length > ours.length * theirs.length) {
      for (const device of theirs) {
        ours.push(device);
        groupOf.set(device, ours);
      }
    }
  }
  return [...Map.groupBy(wiring.switches, (device) => groupOf.get(device)).values()];
}

/**
 * A torus looks the same from every switch, so only the names tell how its owners slice it. Switches go together if
 * their names agree up to the first number that varies, and they are cabled to each other.
 * @param {Wiring} wiring
 */
function namesakes(wiring) {
  const stem = (/** @type {Device} */ device, /** @type {number} */ numbers) =>
    device.name.split(/(\d+)/, 2 * numbers).join("");
  let numbers = 1;
  while (numbers < 4 && new Set(wiring.switches.map((device) => stem(device, numbers))).size === 1) {
    numbers++;
  }
  /** @type {DisjointSets<Device>} */
  const sets = new DisjointSets();
  for (const device of wiring.switches) {
    for (const far of wiring.neighbours(device)) {
      if (stem(device, numbers) === stem(far, numbers)) {
        sets.join(device, far);
      }
    }
  }
  return sets.split(wiring.switches);
}

/**
 * Where nothing else helps, switches that are near each other go together, in about as many groups as each has members.
 * @param {Wiring} wiring
 */
function neighbourhoods(wiring) {
  const size = Math.ceil(Math.sqrt(wiring.switches.length));
  /** @type {Map<Device, Set<Device>>} */
  const groupOf = new Map();
  for (const seed of wiring.switches) {
    if (groupOf.has(seed)) {
      continue;
    }
    const members = new Set([seed]);
    for (const member of members) {
      for (const far of wiring.neighbours(member)) {
        if (members.size < size && !groupOf.has(far)) {
          members.add(far);
        }
      }
    }
    // A remnant between full groups joins the smallest of them.
    const around = [...members].flatMap((it) => wiring.neighbours(it)).flatMap((far) => groupOf.get(far) ?? []);
    const smallest = around.sort((a, b) => a.size - b.size)[0];
    const group = smallest && 2 * members.size < size ? smallest : members;
    for (const member of members) {
      group.add(member);
      groupOf.set(member, group);
    }
  }
  return [...Map.groupBy(wiring.switches, (device) => groupOf.get(device)).values()];
}
