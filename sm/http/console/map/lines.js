// The bundles of a scene as SVG: a line for each, and a tag with its count and its signs where there is room.

import { svg } from "../lib/dom.js";
import { Condition, LOAD_STEPS, percent, SIGNS } from "./condition.js";
import { counted } from "./names.js";
import { curveOf, isArc, pointOn } from "./scene.js";
import { textWidth } from "./text.js";

/** @import { Look } from "./draw.js" */
/** @import { Cable } from "./graph.js" */
/** @import { Rectangle } from "./layout.js" */
/** @import { Bundle, Scene, Shown } from "./scene.js" */

const TAG_HEIGHT = 15;
/** Later styles are drawn over earlier ones, and get their tags first. */
const URGENCY = ["fine", "load-0", "unread", "load-1", "load-2", "load-3", "drained", "warning", "error"];
/**
 * A bundle is in a fan, whose lines are faint and have no tags, if more than this many meet it at both ends. Where lines
 * cross, `crossing` at one end is enough.
 */
const FAN = { lines: 4, arcs: 8, crossing: 8 };
/** Past this many plain lines in fans, they are only a faint backdrop that cannot be clicked, which is far quicker. */
const MOST_PLAIN_LINES = 600;

/**
 * How one bundle is drawn.
 * @typedef {ReturnType<typeof judge>} Line
 */

/**
 * @param {Scene} scene
 * @param {Look} look
 */
export function drawBundles(scene, look) {
  const fans = countFans(scene);
  const all = [...scene.bundles.values()].map((bundle) => judge(bundle, fans, look));
  all.sort((a, b) => a.urgency - b.urgency);
  const plain = all.filter((line) => line.isPlain);
  const backdrop = plain.length > MOST_PLAIN_LINES ? plain : [];
  const single = backdrop.length > 0 ? all.filter((line) => !line.isPlain) : all;
  const sheaves = Map.groupBy(backdrop, (line) => `${line.style} ${line.bundle.from.part.id}`);
  const lines = [
    ...[...sheaves.values()].map((sheaf) => drawSheaf(sheaf, scene)),
    ...single.map((line) => drawLine(line, scene, look)),
  ];
  const space = new FreeSpace(scene);
  return { lines, tags: single.toReversed().map((line) => drawTag(line, scene, look, space)) };
}

/**
 * @param {Bundle} bundle
 * @param {ReturnType<typeof countFans>} fans
 * @param {Look} look
 */
function judge(bundle, fans, look) {
  const { condition, from, to } = bundle;
  const style = condition.style(look.colouring);
  const isLit = [bundle.id, from.part.id, to.part.id].some((id) => look.chosen.has(id));
  const leaving = fans.get(from)?.[isArc(bundle) ? "left" : "right"] ?? 0;
  const arriving = fans.get(to)?.left ?? 0;
  const fewer = Math.min(leaving, arriving);
  const isCrossed = fewer > 2 && Math.max(leaving, arriving) > FAN.crossing;
  const isFan = isArc(bundle) ? fewer > FAN.arcs : fewer > FAN.lines || isCrossed;
  const isFaulty = ["error", "warning", "drained"].includes(condition.fault);
  const isHeavy = style === "load-2" || style === "load-3";
  const isPlain = isFan && !isLit && !isFaulty && !isHeavy && !condition.isInJob;
  const importance = 40 * Number(isFaulty) + 20 * Number(isLit) + 10 * Number(condition.isInJob);
  const urgency = importance + URGENCY.indexOf(style) - Number(isArc(bundle)) / 2;
  return { bundle, style, isLit, isFaulty, isFan, isPlain, urgency, isFewerAtEnd: arriving <= leaving };
}

/**
 * @param {Bundle} bundle
 * @param {Scene} scene
 */
function pathOf(bundle, scene) {
  const [a, b, c, d] = curveOf(bundle, scene.layout).map(({ x, y }) => `${x.toFixed(1)} ${y.toFixed(1)}`);
  return `M${a}C${b} ${c} ${d}`;
}

/**
 * Plain lines of one style, as one element.
 * @param {Line[]} lines
 * @param {Scene} scene
 */
function drawSheaf(lines, scene) {
  const cables = lines.reduce((sum, line) => sum + line.bundle.cables.length, 0);
  return svg(
    "g",
    { class: `map-bundle map-sheaf is-${lines[0]?.style}`, "data-cables": cables },
    svg("path", { class: "map-line", d: lines.map((line) => pathOf(line.bundle, scene)).join("") }),
  );
}

/**
 * @param {Line} line
 * @param {Scene} scene
 * @param {Look} look
 */
function drawLine({ bundle, style, isLit, isFan, isFaulty }, scene, look) {
  const { condition } = bundle;
  const path = pathOf(bundle, scene);
  const classes = [
    `map-bundle is-${style} size-${Math.min(3, Math.floor(Math.log(condition.cables) / Math.log(5)))}`,
    condition.missing === condition.cables && "is-missing",
    condition.drained === condition.cables && "is-all-drained",
    isFaulty && "is-faulty",
    isFan && "is-fan",
    isLit && "is-lit",
    look.chosen.has(bundle.id) && "is-chosen",
    look.hasJob && (condition.isInJob ? "is-in-job" : "is-off-job"),
  ];
  return svg(
    "g",
    { class: classes.filter(Boolean).join(" "), "data-key": bundle.id, "data-cables": condition.cables },
    svg("title", null, `${bundleTitle(bundle)}: ${counted(condition.cables, "cable")}, ${condition.words()}`),
    svg("path", { class: "map-reach", d: path }),
    svg("path", { class: "map-line", d: path }),
  );
}

/**
 * @param {Line} line
 * @param {Scene} scene
 * @param {Look} look
 * @param {FreeSpace} space
 */
function drawTag({ bundle, style, isLit, isFaulty, isFan, isFewerAtEnd }, scene, look, space) {
  const isAlarming = bundle.condition.errors.size + bundle.condition.warnings.size > 0;
  const text = isFan && !isLit && !isAlarming ? "" : tagText(bundle, look);
  if (!text) {
    return null;
  }
  const width = textWidth(text, "small") + 10;
  const curve = curveOf(bundle, scene.layout);
  // Lines are furthest apart near the end where there are fewer of them. In a fan that may be beside another's box.
  const isLevel = Math.abs(curve[0].y - curve[3].y) < 1;
  const shares = isLevel || isFan || isArc(bundle) ? [0.5, 0.3, 0.7] : [0.75, 0.6, 0.45, 0.3];
  for (const share of shares) {
    const { x, y } = pointOn(curve, isFewerAtEnd ? share : 1 - share);
    const place = { x: x - width / 2, y: y - TAG_HEIGHT / 2, width, height: TAG_HEIGHT };
    if (space.take(place)) {
      const isFaint = look.hasJob && !bundle.condition.isInJob && !isFaulty;
      const attributes = { class: `map-tag is-${style}${isFaint ? " is-off-job" : ""}`, "data-key": bundle.id };
      return svg("g", attributes, svg("rect", place), svg("text", { x, y }, text));
    }
  }
  return null;
}

/** @param {Bundle} bundle */
export function bundleTitle(bundle) {
  return `${bundle.from.part.title} ↔ ${bundle.to.part.title}`;
}

/**
 * How many bundles meet each side of each box.
 * @param {Scene} scene
 * @returns {Map<Shown, { left: number, right: number }>}
 */
function countFans(scene) {
  return new Map(
    scene.boxes.map((box) => {
      const right = box.bundles.filter((bundle) => bundle.from === box && !isArc(bundle)).length;
      return [box, { left: box.bundles.length - right, right }];
    }),
  );
}

/**
 * Such as `140`, `▲ 2 of 140` if two of them have warnings, `12 of 140` for a job, or `140 · 90%`. One sound cable
 * needs no tag.
 * @param {Bundle} bundle
 * @param {Look} look
 */
function tagText({ condition, cables }, look) {
  // On a job's routes the count is of its cables, unless there is a fault. The boxes keep all their signs.
  const isAlarm = (/** @type {string} */ sign) => sign === "error" || sign === "warning";
  const worst = condition.signs(look.colouring).find((sign) => !condition.isInJob || isAlarm(sign));
  const hasLoad = look.colouring === "load" && (condition.load ?? 0) >= (LOAD_STEPS[0] ?? 0);
  const total = cables.length.toLocaleString("en");
  const words = worst ? [SIGNS[worst]] : [];
  if (hasLoad) {
    words.push(`${cables.length > 1 ? `${total} · ` : ""}${percent(condition.load ?? 0)}`);
  } else if (cables.length > 1) {
    const hasWorst = (/** @type {Cable} */ cable) => new Condition().add(cable).signs(look.colouring)[0] === worst;
    const some = worst ? cables.filter(hasWorst).length : condition.jobCables;
    words.push(some > 0 && some < cables.length ? `${some} of ${total}` : total);
  }
  return words.join(" ");
}

/** Keeps tags off the boxes, the frames' titles and each other. It files what is taken by height, to stay quick. */
class FreeSpace {
  /** @type {Map<number, Rectangle[]>} */
  #bands = new Map();

  /** @param {Scene} scene */
  constructor(scene) {
    for (const box of scene.boxes) {
      this.#add(box.shape === "frame" ? { ...box, height: TAG_HEIGHT + 6 } : box);
    }
  }

  /**
   * Takes the rectangle if it is free, and says whether it was.
   * @param {Rectangle} wanted
   */
  take(wanted) {
    const meets = (/** @type {Rectangle} */ other) =>
      wanted.x < other.x + other.width &&
      other.x < wanted.x + wanted.width &&
      wanted.y < other.y + other.height &&
      other.y < wanted.y + wanted.height;
    if (wanted.x < 0 || this.#bandsOf(wanted).some((band) => band.some(meets))) {
      return false;
    }
    this.#add(wanted);
    return true;
  }

  /** @param {Rectangle} rectangle */
  #add(rectangle) {
    for (const band of this.#bandsOf(rectangle)) {
      band.push(rectangle);
    }
  }

  /** @param {Rectangle} rectangle */
  #bandsOf({ y, height }) {
    const bandHeight = 64;
    const bands = [];
    for (let index = Math.floor(y / bandHeight); index * bandHeight <= y + height; index++) {
      const band = this.#bands.get(index) ?? [];
      this.#bands.set(index, band);
      bands.push(band);
    }
    return bands;
  }
}
