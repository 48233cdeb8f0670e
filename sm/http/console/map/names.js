// Short names for many devices at once.

/** @import { Device } from "./graph.js" */

/** A host list that is longer than this is given by its first and last names. */
const LONGEST_LIST = 24;

/** Sorts leaf2 before leaf10. */
export const naturalOrder = new Intl.Collator("en", { numeric: true }).compare;

/**
 * @param {Device} a
 * @param {Device} b
 */
export function byName(a, b) {
  return naturalOrder(a.name, b.name) || naturalOrder(a.id, b.id);
}

/**
 * `1 leaf`, `1,024 leaves`.
 * @param {number} number
 * @param {string} one
 */
export function counted(number, one) {
  const many = one.replace(/f$/, "ve").replace(/ch$/, "che");
  return `${number.toLocaleString("en")} ${number === 1 ? one : `${many}s`}`;
}

/**
 * How many there are of each kind: `4 switches, 18 servers`.
 * @param {Device[]} devices
 */
export function census(devices) {
  const kinds = Map.groupBy(devices, (device) => device.kind);
  const words = [];
  for (const kind of /** @type {const} */ (["switch", "server", "adapter", "router"])) {
    const number = kinds.get(kind)?.length;
    if (number) {
      words.push(counted(number, kind === "adapter" ? "unnamed adapter" : kind));
    }
  }
  return words.join(", ");
}

/**
 * A host list such as `leaf[01-07]-03` if a short one has exactly these names, and else `first … last`. Names of
 * another pattern than most are only counted.
 * @param {Device[]} devices
 */
export function listNames(devices) {
  const named = devices.filter((device) => device.kind !== "adapter");
  const names = [...new Set(named.map((device) => device.name))].sort(naturalOrder);
  const patterns = Map.groupBy(names, (name) => name.replace(/\d+/g, "0"));
  const [usual = []] = [...patterns.values()].sort((a, b) => b.length - a.length);
  const others = names.length - usual.length;
  return listAlike(usual) + (others > 0 ? ` and ${others} more` : "");
}

/** @param {string[]} names They differ only in numbers, and are in order. */
function listAlike(names) {
  if (names.length <= 1) {
    return names[0] ?? "";
  }
  const list = hostList(names);
  if (list && (list.length <= LONGEST_LIST || !list.includes(","))) {
    return list;
  }
  const first = names[0] ?? "";
  const last = names.at(-1) ?? "";
  const stem = first.replace(/\d+$/, "");
  const isNumbered = names.every((name) => name.replace(/\d+$/, "") === stem);
  return `${first}${names.length === 2 ? ", " : " … "}${isNumbered ? last.slice(stem.length) : last}`;
}

/**
 * The names as one pattern, if they have every combination of their numbers.
 * @param {string[]} names Each once.
 */
function hostList(names) {
  const split = names.map((name) => name.split(/(\d+)/));
  const model = split[0] ?? [];
  let list = "";
  let combinations = 1;
  for (const [place, piece] of model.entries()) {
    const values = [...new Set(split.map((pieces) => pieces[place] ?? ""))].sort(naturalOrder);
    list += values.length === 1 ? piece : `[${ranges(values)}]`;
    combinations *= values.length;
  }
  return combinations === names.length ? list : null;
}

/**
 * `01-03,07`.
 * @param {string[]} numbers In rising order.
 */
function ranges(numbers) {
  /** @type {{ from: string, to: string }[]} */
  const runs = [];
  for (const number of numbers) {
    const run = runs.at(-1);
    if (run && String(Number(run.to) + 1).padStart(run.from.length, "0") === number) {
      run.to = number;
    } else {
      runs.push({ from: number, to: number });
    }
  }
  return runs.map(({ from, to }) => (from === to ? from : `${from}-${to}`)).join(",");
}
