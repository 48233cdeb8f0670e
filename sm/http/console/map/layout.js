// Where each part goes. Each tier is a column, with the top tier on the left, and a group opens downwards. Names are
// therefore level and never meet, and cables run in the gutters between the columns.

import { isGroup } from "./groups.js";

/** @import { Part, Structure } from "./groups.js" */

/**
 * @typedef {{ x: number, y: number, width: number, height: number }} Rectangle
 *
 * A device, a closed group, or the frame of an open one. A *bar* is a closed group that is as tall as all that stands
 * beside it, so that its cables are level.
 * @typedef {Rectangle & { part: Part, shape: "box" | "bar" | "frame" }} Box
 *
 * @typedef {object} Layout
 * @property {Box[]} boxes Each frame comes before what it holds.
 * @property {number[]} columns The left edge of each.
 * @property {number} columnWidth
 * @property {number} width
 * @property {number} height
 */

export const LINE = 19;
export const GUTTER = 104;
export const FRAME_HEAD = 24;
const FRAME_MARGIN = 5;
const GAP = 2;
const FRAME_GAP = 6;
const TALLEST_BOX = 44;
const HEADINGS = 30;
const MARGIN = 22;
/** The first view opens groups while it stays about one screen high. A small fabric is spread out towards that. */
const ONE_SCREEN = 960;

/**
 * The children in *lanes*, which stand side by side. Those that share a column are in one lane, one above the other.
 * @param {Part} part
 */
function lanesOf(part) {
  /** @type {number[]} */
  const starts = [];
  let reach = -1;
  for (const child of part.children.toSorted((a, b) => a.first - b.first)) {
    if (child.first > reach) {
      starts.push(child.first);
    }
    reach = Math.max(reach, child.last);
  }
  return [...Map.groupBy(part.children, (child) => starts.findLast((start) => start <= child.first)).values()];
}

/** Measures and places the parts for one set of open groups. */
class Placer {
  /** @type {Box[]} */
  boxes = [];
  /** @type {Map<Part, number>} */
  #heights = new Map();

  /**
   * @param {Set<string>} open
   * @param {number} left The left edge of the first column.
   * @param {number} columnWidth
   */
  constructor(open, left, columnWidth) {
    this.open = open;
    this.left = left;
    this.columnWidth = columnWidth;
  }

  /** @param {number} column */
  columnAt(column) {
    return this.left + column * (this.columnWidth + GUTTER);
  }

  /** @param {Part} part */
  #isFrame(part) {
    return isGroup(part) && this.open.has(part.id);
  }

  /**
   * The least height that it needs.
   * @param {Part} part
   * @returns {number}
   */
  height(part) {
    if (part.kind !== "row" && !this.#isFrame(part)) {
      return LINE;
    }
    let height = this.#heights.get(part);
    if (height === undefined) {
      height = Math.max(0, ...lanesOf(part).map((lane) => this.#laneHeight(lane)));
      height += this.#isFrame(part) ? FRAME_HEAD + FRAME_MARGIN : 0;
      this.#heights.set(part, height);
    }
    return height;
  }

  /** @param {Part[]} lane */
  #gap(lane) {
    return lane.some((part) => this.#isFrame(part)) ? FRAME_GAP : GAP;
  }

  /** @param {Part[]} lane */
  #laneHeight(lane) {
    return lane.reduce((sum, part) => sum + this.height(part), 0) + (lane.length - 1) * this.#gap(lane);
  }

  /**
   * How many frames deep it is. A frame stands out from its columns by a margin for each.
   * @param {Part} part
   * @returns {number}
   */
  #depth(part) {
    if (part.kind !== "row" && !this.#isFrame(part)) {
      return 0;
    }
    const inside = part.children.reduce((most, child) => Math.max(most, this.#depth(child)), 0);
    return inside + Number(this.#isFrame(part));
  }

  /**
   * @param {Part} part
   * @param {number} top
   * @param {number} room The height that it may take.
   * @param {"alone" | "stacked"} company Whether it has its lane to itself.
   */
  place(part, top, room, company) {
    const x = this.columnAt(part.first);
    const width = this.columnAt(part.last) + this.columnWidth - x;
    if (part.kind === "row") {
      this.#placeChildren(part, top, room);
    } else if (this.#isFrame(part)) {
      const margin = FRAME_MARGIN * this.#depth(part);
      this.boxes.push({ part, shape: "frame", x: x - margin, y: top, width: width + 2 * margin, height: room });
      this.#placeChildren(part, top + FRAME_HEAD, room - FRAME_HEAD - FRAME_MARGIN);
    } else if (isGroup(part) && company === "alone") {
      this.boxes.push({ part, shape: "bar", x, y: top, width, height: room });
    } else {
      const height = Math.min(room, isGroup(part) ? TALLEST_BOX : LINE + 5);
      this.boxes.push({ part, shape: "box", x, y: top + (room - height) / 2, width, height });
    }
  }

  /**
   * @param {Part} part
   * @param {number} top
   * @param {number} room
   */
  #placeChildren(part, top, room) {
    for (const lane of lanesOf(part)) {
      const share = (room - this.#laneHeight(lane)) / lane.length;
      const gap = this.#gap(lane);
      let y = top;
      for (const child of lane) {
        const height = this.height(child) + share;
        this.place(child, y, height, lane.length === 1 ? "alone" : "stacked");
        y += height + gap;
      }
    }
  }
}

/**
 * @param {Structure} structure
 * @param {Set<string>} open
 * @returns {Layout}
 */
export function layOut(structure, open) {
  // Cables within the first column are arcs to its left.
  const arcs = structure.topPairs === 0 ? 0 : Math.min(340, 70 + 12 * structure.topPairs);
  const columnWidth = structure.columns.length + Number(arcs > 0) > 3 ? 200 : 270;
  const placer = new Placer(open, MARGIN + arcs, columnWidth);
  const least = placer.height(structure.root);
  const height = Math.max(least, Math.min(2.6 * least, 0.7 * ONE_SCREEN));
  placer.place(structure.root, HEADINGS, height, "alone");
  const columns = structure.columns.map((_, column) => placer.columnAt(column));
  const width = placer.columnAt(columns.length - 1) + columnWidth + MARGIN;
  return { boxes: placer.boxes, columns, columnWidth, width, height: HEADINGS + height + MARGIN / 2 };
}

/**
 * The groups that are open at first: all those of a small fabric, or else the pods and units, if they fit.
 * @param {Structure} structure
 */
export function openAtFirst(structure) {
  const groups = [...structure.parts.values()].filter(isGroup);
  const pods = groups.filter((group) => ["pod", "unit"].includes(group.kind));
  const outermost = pods.filter((group) => group.parent === structure.root);
  const choices = [
    { chosen: groups, most: ONE_SCREEN / 2 },
    { chosen: structure.topPairs === 0 ? outermost : [], most: ONE_SCREEN },
  ];
  for (const { chosen, most } of choices) {
    const open = new Set(chosen.map((group) => group.id));
    if (new Placer(open, 0, 0).height(structure.root) <= most) {
      return open;
    }
  }
  return /** @type {Set<string>} */ (new Set());
}
