// Moving about the map with the arrow keys.

/** @import { Shown } from "./scene.js" */

/**
 * The box that an arrow key leads to: the next in the same column, or the nearest in the next column.
 * @param {Shown[]} boxes
 * @param {Shown} from
 * @param {string} key
 */
export function boxTowards(boxes, from, key) {
  // A frame is reached by its title, and a bar from anywhere along it.
  const bottom = (/** @type {Shown} */ box) => box.y + (box.shape === "frame" ? 0 : box.height);
  const apart = (/** @type {Shown} */ box) => Math.max(0, box.y - bottom(from), from.y - bottom(box));
  const { first, last } = from.part;
  const inColumn = boxes.filter((box) => box.part.first <= first && first <= box.part.last);
  const inner = boxes.filter((box) => box.shape !== "frame");
  const least = (/** @type {Shown[]} */ some, /** @type {(box: Shown) => number} */ cost) =>
    some.toSorted((a, b) => cost(a) - cost(b))[0];
  const perColumn = 1e7;
  switch (key) {
    case "ArrowDown":
      return least(
        inColumn.filter((box) => box.y > from.y),
        (box) => box.y,
      );
    case "ArrowUp":
      return least(
        inColumn.filter((box) => box.y < from.y),
        (box) => -box.y,
      );
    case "ArrowRight":
      return least(
        inner.filter((box) => box.part.first > (from.shape === "frame" ? first : last)),
        (box) => apart(box) * perColumn + box.part.first,
      );
    case "ArrowLeft":
      return least(
        inner.filter((box) => box.part.last < first),
        (box) => apart(box) - box.part.last * perColumn,
      );
    default:
      return undefined;
  }
}
