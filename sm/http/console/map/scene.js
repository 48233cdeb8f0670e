// What is to be seen: the boxes of a layout with their conditions, and the cables between them in bundles.

import { Condition } from "./condition.js";
import { GUTTER } from "./layout.js";

/** @import { Cable, Graph } from "./graph.js" */
/** @import { Box, Layout } from "./layout.js" */

/**
 * A box, with what it holds. A fault on a cable that leaves it is in `touching` only, and is coloured on that cable.
 * @typedef {Box & { within: Condition, touching: Condition, bundles: Bundle[] }} Shown
 *
 * All the cables between two boxes. Every cable is in one bundle, or else within one box.
 * @typedef {object} Bundle
 * @property {string} id
 * @property {Shown} from The one further left, or further up.
 * @property {Shown} to
 * @property {Cable[]} cables
 * @property {Condition} condition
 *
 * @typedef {object} Scene
 * @property {Layout} layout
 * @property {Shown[]} boxes
 * @property {Map<string, Shown>} boxOf The box that shows or hides each device.
 * @property {Map<string, Bundle>} bundles By id.
 *
 * @typedef {{ x: number, y: number }} Point
 */

/**
 * @param {Graph} graph
 * @param {Layout} layout
 * @returns {Scene}
 */
export function composeScene(graph, layout) {
  /** @type {Shown[]} */
  const boxes = layout.boxes.map((box) => ({
    ...box,
    within: new Condition(),
    touching: new Condition(),
    bundles: [],
  }));
  /** @type {Scene} */
  const scene = { layout, boxes, boxOf: new Map(), bundles: new Map() };
  for (const box of boxes.filter((it) => it.shape !== "frame")) {
    for (const device of box.part.devices.flatMap((id) => graph.devices.get(id) ?? [])) {
      scene.boxOf.set(device.id, box);
      box.within.add(device);
      box.touching.add(device);
    }
  }
  for (const cable of graph.cables) {
    const [a, b] = cable.ends.map((end) => scene.boxOf.get(end.device.id));
    if (!a || !b) {
      continue;
    }
    a.touching.add(cable);
    if (a === b) {
      a.within.add(cable);
    } else {
      b.touching.add(cable);
      const bundle = bundleBetween(scene, a, b);
      bundle.cables.push(cable);
      bundle.condition.add(cable);
    }
  }
  return scene;
}

/**
 * @param {Scene} scene
 * @param {Shown} a
 * @param {Shown} b
 */
function bundleBetween(scene, a, b) {
  const [from, to] = (a.x - b.x || a.y - b.y) < 0 ? [a, b] : [b, a];
  const id = `${from.part.id}~${to.part.id}`;
  let bundle = scene.bundles.get(id);
  if (!bundle) {
    bundle = { id, from, to, cables: [], condition: new Condition() };
    scene.bundles.set(id, bundle);
    from.bundles.push(bundle);
    to.bundles.push(bundle);
  }
  return bundle;
}

/**
 * Whether its boxes share a column, so that it is an arc beside them.
 * @param {Bundle} bundle
 */
export function isArc(bundle) {
  return bundle.from.part.last >= bundle.to.part.first;
}

/** @param {Box} box */
function middle(box) {
  return box.y + box.height / 2;
}

/**
 * Where a cable from `far` meets a box. It meets a bar as nearly level as it can.
 * @param {Box} box
 * @param {Box} far
 */
function meeting(box, far) {
  if (box.shape !== "bar" || (far.shape === "bar" && far.height > box.height)) {
    return middle(box);
  }
  const inset = Math.min(8, box.height / 2);
  return Math.max(box.y + inset, Math.min(middle(far), box.y + box.height - inset));
}

/**
 * The four points of the Bézier curve of a bundle.
 * @param {Bundle} bundle
 * @param {Layout} layout
 * @returns {[Point, Point, Point, Point]}
 */
export function curveOf(bundle, layout) {
  const { from, to } = bundle;
  if (isArc(bundle)) {
    const start = { x: from.x, y: middle(from) };
    const end = { x: to.x, y: middle(to) };
    const room = from.part.first === 0 ? from.x - 24 : GUTTER / 3;
    const depth = 12 + (room - 12) * Math.min(1, Math.abs(end.y - start.y) / layout.height) ** 0.7;
    // Such a curve reaches three quarters of the way to its inner points.
    const x = from.x - depth / 0.75;
    return [start, { x, y: start.y }, { x, y: end.y }, end];
  }
  const start = { x: from.x + from.width, y: meeting(from, to) };
  const end = { x: to.x, y: meeting(to, from) };
  const bend = (end.x - start.x) * 0.4;
  return [start, { x: start.x + bend, y: start.y }, { x: end.x - bend, y: end.y }, end];
}

/**
 * @param {[Point, Point, Point, Point]} curve
 * @param {number} share How far along it, from 0 to 1.
 * @returns {Point}
 */
export function pointOn([a, b, c, d], share) {
  const rest = 1 - share;
  const along = (/** @type {"x" | "y"} */ axis) =>
    rest ** 3 * a[axis] + 3 * rest ** 2 * share * b[axis] + 3 * rest * share ** 2 * c[axis] + share ** 3 * d[axis];
  return { x: along("x"), y: along("y") };
}
