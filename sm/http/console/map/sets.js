// Counting and clustering, for the inference of the fabric's structure.

/**
 * How often each value occurs.
 * @template T
 * @param {Iterable<T>} values
 */
export function tally(values) {
  /** @type {Map<T, number>} */
  const counts = new Map();
  for (const value of values) {
    counts.set(value, (counts.get(value) ?? 0) + 1);
  }
  return counts;
}

/**
 * The value that occurs most, and how often. Of equals it is the first.
 * @template T
 * @param {Iterable<T>} values
 */
export function commonest(values) {
  /** @type {{ value: T | undefined, times: number }} */
  let best = { value: undefined, times: 0 };
  for (const [value, times] of tally(values)) {
    if (times > best.times) {
      best = { value, times };
    }
  }
  return best;
}

/** @param {number[]} numbers */
export function median(numbers) {
  return numbers.toSorted((a, b) => a - b)[Math.floor(numbers.length / 2)] ?? 0;
}

/**
 * Sets that can be joined. Each item starts in a set of its own.
 * @template T
 */
export class DisjointSets {
  /** @type {Map<T, T>} */
  #towardsHead = new Map();

  /**
   * The item that stands for the set.
   * @param {T} item
   */
  head(item) {
    let head = item;
    for (let next = this.#towardsHead.get(head); next !== undefined; next = this.#towardsHead.get(head)) {
      head = next;
    }
    if (head !== item) {
      this.#towardsHead.set(item, head);
    }
    return head;
  }

  /**
   * @param {T} a
   * @param {T} b
   */
  join(a, b) {
    if (this.head(a) !== this.head(b)) {
      this.#towardsHead.set(this.head(b), this.head(a));
    }
  }

  /**
   * The items by their sets, in the order given.
   * @param {T[]} items
   */
  split(items) {
    return [...Map.groupBy(items, (item) => this.head(item)).values()];
  }
}

/**
 * Puts together the items that share more than half of the neighbours of the one that has fewer.
 *
 * A few missing cables therefore split nothing, and a few misplaced ones join nothing.
 * @template T, Neighbour
 * @param {T[]} items
 * @param {(item: T) => Neighbour[]} neighboursOf
 */
export function clusterByNeighbours(items, neighboursOf) {
  const neighbours = new Map(items.map((item) => [item, new Set(neighboursOf(item))]));
  /** @type {Map<Neighbour, T[]>} */
  const seenAt = new Map();
  /** @type {DisjointSets<T>} */
  const sets = new DisjointSets();
  for (const [item, own] of neighbours) {
    for (const [other, shared] of tally([...own].flatMap((neighbour) => seenAt.get(neighbour) ?? []))) {
      if (2 * shared > Math.min(own.size, neighbours.get(other)?.size ?? 0)) {
        sets.join(other, item);
      }
    }
    for (const neighbour of own) {
      const seen = seenAt.get(neighbour) ?? [];
      seen.push(item);
      seenAt.set(neighbour, seen);
    }
  }
  return sets.split(items);
}
