// Each switch's tier: 1 for a leaf, 2 for a spine, and so on up. Servers are tier 0.
//
// The distance from the nearest server is not enough. By that, a switch with no servers that hangs from the core would
// be the top of the fabric, and a spine with the manager's host on it would be a leaf.

import { endsFrom } from "./graph.js";
import { byName } from "./names.js";
import { commonest, DisjointSets, median } from "./sets.js";

/** @import { Device, Graph } from "./graph.js" */

/** A switch with less than this share of a usual leaf's hosts is not taken for a leaf on that evidence alone. */
const FEW_HOSTS = 0.25;

/** Who is cabled to whom, with the tiers. Missing cables count, so that a fault does not change the structure. */
export class Wiring {
  /** @type {Map<Device, Device[]>} */
  #neighbours = new Map();
  /** @type {Map<Device, number>} */
  #hosts = new Map();
  /** @type {Map<Device, number>} */
  #tiers = new Map();

  /** @param {Graph} graph */
  constructor(graph) {
    const devices = [...graph.devices.values()].sort(byName);
    this.switches = devices.filter((device) => device.kind === "switch");
    this.servers = devices.filter((device) => device.kind !== "switch");
    for (const device of devices) {
      const far = device.cables.map((cable) => endsFrom(cable, device)[1].device).filter((it) => it !== device);
      this.#neighbours.set(device, [...new Set(far.filter((it) => it.kind === "switch"))]);
      this.#hosts.set(device, far.filter((it) => it.kind !== "switch").length);
    }
    // Each switch counts once for each of its hosts, so that many small switches do not outvote the real leaves.
    this.usualHosts = median(this.switches.flatMap((it) => Array(this.hosts(it)).fill(this.hosts(it))));
    this.#climbFromLeaves();
    /** Most cables between switches join leaves, as in a torus or a dragonfly. All switches are then in tier 1. */
    this.isMesh = this.#isMesh();
    if (this.isMesh) {
      this.#tiers = new Map(this.switches.map((it) => [it, 1]));
    } else {
      this.#raiseCoresWithLeaves();
      this.#lowerFalseTops();
    }
    this.topTier = this.switches.reduce((top, it) => Math.max(top, this.tier(it)), 0);
  }

  /**
   * The switches that a device is cabled to, each once.
   * @param {Device} device
   */
  neighbours(device) {
    return this.#neighbours.get(device) ?? [];
  }

  /**
   * How many cables lead from a switch to adapters.
   * @param {Device} device
   */
  hosts(device) {
    return this.#hosts.get(device) ?? 0;
  }

  /** @param {Device} device */
  tier(device) {
    return this.#tiers.get(device) ?? 0;
  }

  /** @param {number} tier */
  inTier(tier) {
    return this.switches.filter((it) => this.tier(it) === tier);
  }

  /** @param {Device} device */
  above(device) {
    return this.neighbours(device).filter((far) => this.tier(far) > this.tier(device));
  }

  /** @param {Device} device */
  below(device) {
    return this.neighbours(device).filter((far) => this.tier(far) < this.tier(device));
  }

  /** @param {Device} device */
  beside(device) {
    return this.neighbours(device).filter((far) => this.tier(far) === this.tier(device));
  }

  #climbFromLeaves() {
    const leaves = this.switches.filter((it) => this.hosts(it) > FEW_HOSTS * this.usualHosts);
    this.#climbFrom(leaves);
    // A part that has no servers at all starts from a switch at its edge.
    const byCables = this.switches.toSorted((a, b) => this.neighbours(a).length - this.neighbours(b).length);
    for (const device of byCables) {
      if (!this.#tiers.has(device)) {
        this.#climbFrom([device]);
      }
    }
  }

  /** @param {Device[]} leaves */
  #climbFrom(leaves) {
    const queue = [...leaves];
    for (const leaf of leaves) {
      this.#tiers.set(leaf, 1);
    }
    for (const device of queue) {
      for (const far of this.neighbours(device)) {
        if (!this.#tiers.has(far)) {
          this.#tiers.set(far, this.tier(device) + 1);
          queue.push(far);
        }
      }
    }
  }

  #isMesh() {
    const leaves = this.inTier(1);
    const sideways = leaves.flatMap((leaf) => this.beside(leaf)).length;
    const upwards = leaves.flatMap((leaf) => this.above(leaf)).length;
    return sideways > upwards;
  }

  /** A leaf that is cabled straight to core switches, as for storage, makes them look like spines. */
  #raiseCoresWithLeaves() {
    const cores = this.inTier(2).filter((device) => {
      const spines = this.beside(device).filter((far) => this.above(far).length > 0);
      return this.above(device).length === 0 && spines.length > this.below(device).length;
    });
    for (const core of cores) {
      this.#tiers.set(core, 3);
    }
  }

  /** A tier is there to join parts of the tier below. A switch that joins nothing hangs from its neighbours instead. */
  #lowerFalseTops() {
    const climbed = Map.groupBy(this.switches, (it) => this.tier(it));
    /** @type {DisjointSets<Device>} */
    const parts = new DisjointSets();
    /** @type {Set<Device>} */
    const lowered = new Set();
    for (let tier = 2; climbed.has(tier); tier++) {
      const candidates = climbed.get(tier) ?? [];
      const usualCables = median(candidates.map((it) => this.neighbours(it).length));
      const verdicts = candidates.map((device) => {
        const feet = this.below(device).filter((far) => !lowered.has(far));
        return { device, feet, hangs: tier > 2 && this.#hangs(device, feet, parts, usualCables) };
      });
      for (const { device, feet, hangs } of verdicts) {
        if (hangs) {
          const parent = Math.max(...this.below(device).map((far) => this.tier(far)));
          const isLastOfBranch = this.hosts(device) > 0 && this.above(device).length === 0;
          this.#tiers.set(device, isLastOfBranch ? 1 : Math.max(1, parent - 1));
          lowered.add(device);
        } else {
          for (const foot of feet) {
            parts.join(foot, device);
          }
        }
      }
    }
  }

  /**
   * @param {Device} device
   * @param {Device[]} feet Its neighbours in the tier below.
   * @param {DisjointSets<Device>} parts What the lower tiers have joined already.
   * @param {number} usualCables How many neighbours the others of its tier have.
   */
  #hangs(device, feet, parts, usualCables) {
    const hasHosts = this.hosts(device) > 0;
    if (feet.length === 0 || (hasHosts && 2 * this.neighbours(device).length < usualCables)) {
      return true;
    }
    if (new Set(feet.map((foot) => parts.head(foot))).size > 1) {
      return false;
    }
    // One misplaced cable can join two pods, and must not bring down the core. So the feet must be siblings too.
    const siblings = commonest(feet.flatMap((foot) => this.below(foot))).times;
    return hasHosts || this.tier(device) > 3 || 3 * siblings > 2 * feet.length;
  }
}
