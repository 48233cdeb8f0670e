// The boxes of a scene as SVG, and the legend.

import { h, safe, svg } from "../lib/dom.js";
import { LOAD_STEPS, percent, SIGNS } from "./condition.js";
import { isGroup } from "./groups.js";
import { FRAME_HEAD } from "./layout.js";
import { drawBundles } from "./lines.js";
import { shorten, textWidth } from "./text.js";

/** @import { Colouring } from "./condition.js" */
/** @import { Structure } from "./groups.js" */
/** @import { Scene, Shown } from "./scene.js" */

/**
 * How a scene is to look.
 * @typedef {object} Look
 * @property {Colouring} colouring
 * @property {boolean} hasJob What the job does not use is then faint.
 * @property {Set<string>} chosen The ids of the parts and bundles that are selected or found.
 * @property {string} focus The id of the part that the Tab key reaches.
 */

const PADDING = 7;
const TEXT_LINE = 16;

/**
 * @param {Scene} scene
 * @param {Structure} structure
 * @param {Look} look
 */
export function drawScene(scene, structure, look) {
  const { columns, columnWidth } = scene.layout;
  const headings = structure.columns.map(({ title, detail }, column) =>
    svg(
      "text",
      { class: "map-heading", x: (columns[column] ?? 0) + columnWidth / 2, y: 14 },
      svg("tspan", { class: "map-title" }, title),
      ` ${detail}`,
    ),
  );
  const frames = scene.boxes.filter((box) => box.shape === "frame");
  const outlines = frames.map(({ part, x, y, width, height }) =>
    svg("rect", { class: "map-frame", "data-frame": part.id, x, y, width, height }),
  );
  const { lines, tags } = drawBundles(scene, look);
  const boxes = scene.boxes.map((box) => drawBox(box, columnWidth, look));
  return [headings, outlines, lines, boxes, tags].map((layer) => svg("g", null, layer));
}

/**
 * @param {Shown} box
 * @param {number} columnWidth
 * @param {Look} look
 */
function drawBox(box, columnWidth, look) {
  const { part } = box;
  const isFrame = box.shape === "frame";
  const condition = look.colouring === "load" ? box.touching : box.within;
  const classes = [
    isFrame ? "map-part map-head" : `map-part map-box is-${condition.style(look.colouring)}`,
    isGroup(part) ? "map-group" : "map-device",
    part.kind === "device" && box.within.missing > 0 && "is-missing",
    look.hasJob && !isFrame && (box.touching.isInJob ? "is-in-job" : "is-off-job"),
    look.chosen.has(part.id) && "is-chosen",
  ];
  const words = [part.title, ...part.details, !isFrame && box.touching.words()].filter(Boolean).join(", ");
  const height = isFrame ? FRAME_HEAD - 2 : box.height;
  const attributes = {
    class: classes.filter(Boolean).join(" "),
    "data-key": part.id,
    "data-cables": box.within.cables,
    transform: `translate(${box.x} ${box.y})`,
    role: "button",
    tabindex: part.id === look.focus ? 0 : -1,
    "aria-label": words,
    "aria-expanded": isGroup(part) ? isFrame : null,
  };
  return svg(
    "g",
    attributes,
    svg("title", null, words),
    svg("rect", { width: box.width, height }),
    drawCaption(box, isFrame && part.first === part.last ? columnWidth : box.width, height, look),
  );
}

/**
 * The title, the signs, and as many details as fit: below the title in a tall box, and else beside it.
 * @param {Shown} box
 * @param {number} width
 * @param {number} height
 * @param {Look} look
 */
function drawCaption(box, width, height, look) {
  const { part, touching } = box;
  const marks = touching.signs(look.colouring).map((sign) => ({ style: `is-${sign}`, text: SIGNS[sign] }));
  if (look.colouring === "load" && touching.load !== null && touching.load >= (LOAD_STEPS[0] ?? 0)) {
    marks.push({ style: "is-figure", text: percent(touching.load) });
  }
  const marksWidth = textWidth(marks.map((mark) => `${mark.text} `).join(""), "title");
  const left = PADDING + (isGroup(part) ? 13 : 0);
  const right = width - PADDING - marksWidth;
  const font = isGroup(part) && part.kind !== "servers" ? "title" : "plain";
  const title = shorten(part.title, font, right - left);
  const details = part.details.filter(Boolean);
  const below = details.slice(0, Math.max(0, Math.floor((height - 2) / TEXT_LINE) - 1));
  const afterTitle = left + textWidth(title, font) + 10;
  const beside = below.length > 0 ? "" : joinWhileFitting(details, right - afterTitle);
  const lines = below.length === 1 ? [joinWhileFitting(details, width - PADDING - left) || (below[0] ?? "")] : below;
  // The title of a tall bar is at its top, from where the viewport slides it down to keep it in sight.
  const block = TEXT_LINE * lines.length;
  const isTall = height > block + 4 * TEXT_LINE;
  const y = isTall ? TEXT_LINE : (height - block) / 2;
  const arrow = box.shape === "frame" ? "m-1 -2h8l-4 5z" : "m1 -4v8l5 -4z";
  return svg(
    "g",
    isTall ? { "data-top": box.y, "data-slack": height - block - 2 * TEXT_LINE } : null,
    isGroup(part) && svg("path", { class: "map-arrow", d: `M${PADDING} ${y}${arrow}` }),
    svg("text", { class: `map-${font}`, x: left, y }, title),
    beside && svg("text", { class: "map-small", x: afterTitle, y }, beside),
    lines.map((line, index) =>
      svg(
        "text",
        { class: "map-small", x: left, y: y + TEXT_LINE * (index + 1) },
        shorten(line, "small", width - PADDING - left),
      ),
    ),
    marks.length > 0 &&
      svg(
        "text",
        { class: "map-marks", x: width - PADDING, y },
        marks.map((mark) => svg("tspan", { class: mark.style }, ` ${mark.text}`)),
      ),
  );
}

/**
 * @param {string[]} details
 * @param {number} room
 */
function joinWhileFitting(details, room) {
  let text = "";
  for (const detail of details) {
    const longer = text ? `${text} · ${detail}` : detail;
    if (textWidth(safe(longer), "small") <= room) {
      text = longer;
    }
  }
  return text;
}

/** @param {Look} look */
export function drawLegend(look) {
  const entry = (/** @type {string | null} */ style, /** @type {string} */ words, /** @type {string} */ sign = "") =>
    h(
      "li",
      null,
      style &&
        svg(
          "svg",
          { width: 26, height: 10, "aria-hidden": true },
          svg("g", { class: `map-bundle ${style}` }, svg("path", { class: "map-line", d: "M0 5h26" })),
        ),
      sign && h("b", { class: style?.split(" ")[0] }, sign),
      words,
    );
  const [light = 0, heavy = 0, full = 0] = LOAD_STEPS;
  const entries =
    look.colouring === "faults"
      ? [
          entry("is-fine", "no fault found"),
          entry("is-error", "error", SIGNS.error),
          entry("is-warning", "warning", SIGNS.warning),
          entry("is-warning is-missing", "missing", SIGNS.missing),
          entry("is-drained is-all-drained", "drained or disabled", SIGNS.drained),
          entry("is-unread", "not checked", SIGNS.unread),
        ]
      : [
          entry("is-load-0", "idle"),
          entry("is-load-1", `from ${percent(light)}`),
          entry("is-load-2", `from ${percent(heavy)}`),
          entry("is-load-3", `from ${percent(full)}`),
          entry("is-unread", "not read", SIGNS.unread),
          entry(
            null,
            `${SIGNS.error} error  ${SIGNS.warning} warning  ${SIGNS.missing} missing  ${SIGNS.drained} drained`,
          ),
        ];
  const job = look.hasJob && entry("is-fine is-in-job", "the job's routes");
  return [entries, job, entry(null, "Numbers count cables.")];
}
