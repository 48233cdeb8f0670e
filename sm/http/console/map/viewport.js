// Panning and zooming. The drawing lies in an element that scrolls, so the wheel, a finger and the scroll bars work as
// they do elsewhere. This adds dragging with the mouse, pinching, and the wheel with Ctrl.

import { h, svg } from "../lib/dom.js";

/** @import { Rectangle } from "./layout.js" */

const LEAST_ZOOM = 0.15;
const MOST_ZOOM = 3;
/** Below this the names are too small to read, so the first view scrolls instead. */
const LEAST_FIRST_ZOOM = 0.78;

export class Viewport {
  drawing = svg("svg", { class: "map-drawing", role: "group", "aria-label": "Map of the fabric" });
  element = h("div", { class: "map-viewport" }, this.drawing);
  #size = { width: 1, height: 1 };
  #zoom = 1;
  /** Until the reader zooms, the zoom follows the size of the window. */
  #isFitted = true;
  #hasDragged = false;

  constructor() {
    const { element } = this;
    element.addEventListener("scroll", () => this.#slideCaptions());
    element.addEventListener("wheel", (event) => this.#wheel(event), { passive: false });
    element.addEventListener("pointerdown", (event) => this.#drag(event));
    element.addEventListener("touchstart", (event) => this.#pinch(event), { passive: true });
    // The end of a drag is no click on what happens to lie under the pointer.
    element.addEventListener("click", (event) => this.#hasDragged && event.stopPropagation(), { capture: true });
    new ResizeObserver(() => this.#isFitted && this.fit()).observe(element, { box: "border-box" });
  }

  /**
   * Call it after each change of the drawing.
   * @param {{ width: number, height: number }} size
   */
  resize({ width, height }) {
    this.#size = { width, height };
    this.drawing.setAttribute("viewBox", `0 0 ${width} ${height}`);
    this.drawing.setAttribute("width", String(Math.floor(width * this.#zoom)));
    this.drawing.setAttribute("height", String(Math.floor(height * this.#zoom)));
    this.#slideCaptions();
  }

  /** Shows the whole width, and the whole height too if the names can then still be read. */
  fit() {
    const scrollBar = 16;
    const across = (this.element.offsetWidth - scrollBar) / this.#size.width;
    const down = (this.element.offsetHeight - 4) / this.#size.height;
    const whole = down >= LEAST_FIRST_ZOOM ? Math.min(across, down) : Math.min(across, 1);
    this.#zoom = Math.max(LEAST_FIRST_ZOOM, Math.min(whole, 1.15));
    this.#isFitted = true;
    this.resize(this.#size);
  }

  /**
   * @param {number} factor
   * @param {{ clientX: number, clientY: number }} [about] The point that stays still. It is the middle by default.
   */
  zoomBy(factor, about) {
    const window = this.element.getBoundingClientRect();
    const { clientX = window.x + window.width / 2, clientY = window.y + window.height / 2 } = about ?? {};
    const before = this.drawing.getBoundingClientRect();
    const old = this.#zoom;
    this.#zoom = Math.max(LEAST_ZOOM, Math.min(old * factor, MOST_ZOOM));
    this.#isFitted = false;
    this.resize(this.#size);
    const after = this.drawing.getBoundingClientRect();
    const grown = this.#zoom / old;
    this.element.scrollBy(
      after.x + (clientX - before.x) * grown - clientX,
      after.y + (clientY - before.y) * grown - clientY,
    );
  }

  /**
   * Scrolls a part of the drawing into the middle, unless it can be seen already.
   * @param {Rectangle} rectangle
   */
  show({ x, y, width, height }) {
    const { scrollLeft, scrollTop, clientWidth, clientHeight } = this.element;
    const centred = (/** @type {number[]} */ [from = 0, length = 0, scrolled = 0, room = 0]) => {
      const start = from * this.#zoom;
      const shown = Math.min(length * this.#zoom, room);
      const isSeen = start >= scrolled && start + shown <= scrolled + room;
      const fills = start <= scrolled && start + length * this.#zoom >= scrolled + room;
      return isSeen || fills ? scrolled : start - (room - shown) / 2;
    };
    this.element.scrollTo(centred([x, width, scrollLeft, clientWidth]), centred([y, height, scrollTop, clientHeight]));
  }

  /**
   * Scrolls to the top left, or to `x` if most of the drawing is out of sight.
   * @param {number} x In the drawing's units.
   */
  startAt(x) {
    const isNarrow = 2 * this.element.clientWidth < this.#size.width * this.#zoom;
    this.element.scrollTo(isNarrow ? x * this.#zoom : 0, 0);
  }

  /** @param {number} distance In the drawing's units. */
  scrollDown(distance) {
    this.element.scrollBy(0, distance * this.#zoom);
  }

  #slideCaptions() {
    const top = this.element.scrollTop / this.#zoom;
    for (const caption of this.drawing.querySelectorAll("[data-slack]")) {
      const hidden = top - Number(caption.getAttribute("data-top"));
      const slide = Math.max(0, Math.min(hidden, Number(caption.getAttribute("data-slack"))));
      caption.setAttribute("transform", `translate(0 ${slide})`);
    }
  }

  /** @param {WheelEvent} event */
  #wheel(event) {
    if (event.ctrlKey || event.metaKey) {
      event.preventDefault();
      this.zoomBy(Math.exp(-Math.max(-40, Math.min(event.deltaY, 40)) / 200), event);
    }
  }

  /** @param {PointerEvent} start */
  #drag(start) {
    this.#hasDragged = false;
    // A press on a scroll bar has the element itself as its target.
    if (start.pointerType !== "mouse" || start.button !== 0 || start.target === this.element) {
      return;
    }
    const { scrollLeft, scrollTop } = this.element;
    const ended = new AbortController();
    const move = (/** @type {PointerEvent} */ event) => {
      const right = event.clientX - start.clientX;
      const down = event.clientY - start.clientY;
      this.#hasDragged ||= Math.hypot(right, down) > 4;
      if (this.#hasDragged) {
        this.element.scrollTo(scrollLeft - right, scrollTop - down);
      }
    };
    addEventListener("pointermove", move, { signal: ended.signal });
    addEventListener("pointerup", () => ended.abort(), { signal: ended.signal });
  }

  /** @param {TouchEvent} start */
  #pinch(start) {
    let last = twoFingers(start);
    if (!last) {
      return;
    }
    const ended = new AbortController();
    const move = (/** @type {TouchEvent} */ event) => {
      const now = twoFingers(event);
      if (now && last) {
        event.preventDefault();
        this.zoomBy(now.apart / last.apart, now);
      }
      last = now;
    };
    this.element.addEventListener("touchmove", move, { passive: false, signal: ended.signal });
    for (const type of ["touchend", "touchcancel"]) {
      this.element.addEventListener(type, () => ended.abort(), { signal: ended.signal });
    }
  }
}

/**
 * The point between two fingers, and how far apart they are.
 * @param {TouchEvent} event
 */
function twoFingers(event) {
  const [a, b] = event.touches;
  if (!a || !b) {
    return null;
  }
  const apart = Math.max(1, Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY));
  return { clientX: (a.clientX + b.clientX) / 2, clientY: (a.clientY + b.clientY) / 2, apart };
}
