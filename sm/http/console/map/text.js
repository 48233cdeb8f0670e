// Measuring text, since SVG neither wraps nor shortens it.

import { safe } from "../lib/dom.js";

/** These must agree with map.css. */
const FONTS = { title: "600 12px", plain: "12px", small: "11px" };

const ruler = document.createElement("canvas").getContext("2d");

/** @type {Map<string, number>} */
const widths = new Map();

/**
 * @param {string} text
 * @param {keyof typeof FONTS} font
 */
export function textWidth(text, font) {
  const key = `${font} ${text}`;
  let width = widths.get(key);
  if (width === undefined && ruler) {
    ruler.font = `${FONTS[font]} ${getComputedStyle(document.documentElement).getPropertyValue("--font")}`;
    width = ruler.measureText(text).width;
    // A console stays open for weeks, and its figures keep changing.
    if (widths.size > 50_000) {
      widths.clear();
    }
    widths.set(key, width);
  }
  return width ?? 0;
}

/**
 * The text, with its middle left out if it is wider than `room`. Names differ most at their ends.
 * @param {string} text
 * @param {keyof typeof FONTS} font
 * @param {number} room
 */
export function shorten(text, font, room) {
  const whole = safe(text);
  const letters = [...whole];
  let shown = whole;
  let kept = Math.min(letters.length, Math.ceil((letters.length * room) / textWidth(whole, font)) + 1);
  while (textWidth(shown, font) > room && kept > 0) {
    kept--;
    const head = Math.ceil(kept / 2);
    shown = `${letters.slice(0, head).join("")}…${letters.slice(letters.length - kept + head).join("")}`;
  }
  return shown;
}
