// Filters whose values live in the address.

import { h } from "./dom.js";
import { number } from "./format.js";

/** @typedef {import("./view.js").View} View */
/** @typedef {[value: string, label: string]} Choice */

const TYPING_PAUSE_MS = 250;

/**
 * A box that `/` leads to. It is made once for a view and never redrawn, so what is typed in it stays.
 * @param {View} view
 * @param {string} param
 * @param {string} label
 * @param {"typing" | "enter"} [when] When the text takes effect.
 */
export function searchBox(view, param, label, when = "typing") {
  const input = h("input", { type: "search", placeholder: label, "aria-label": label, spellcheck: "false" });
  let timer = 0;
  const apply = () => {
    clearTimeout(timer);
    // One search is one step for Back, however many letters it took.
    const way = when === "typing" && view.param(param) ? "replace" : "push";
    view.setParams({ [param]: input.value.trim(), after: null }, way);
  };
  input.addEventListener("input", () => {
    clearTimeout(timer);
    if (when === "typing" || input.value === "") {
      timer = setTimeout(apply, TYPING_PAUSE_MS);
    }
  });
  input.addEventListener("change", apply);
  input.value = view.param(param);
  let shown = view.param(param);
  view.onParams(() => {
    if (view.param(param) !== shown && view.param(param) !== input.value.trim()) {
      input.value = view.param(param);
    }
    shown = view.param(param);
  });
  return h("span", { class: "search" }, input, h("kbd", { "aria-hidden": true }, "/"));
}

/**
 * A row of buttons, of which one is pressed.
 * @param {View} view
 * @param {string} param
 * @param {string} label
 * @param {Choice[]} choices
 * @param {string} [usual] The value while the address has none.
 */
export function segmented(view, param, label, choices, usual = "") {
  const chosen = view.param(param) || usual;
  const buttons = choices.map(([value, text]) => {
    const onclick = () => view.setParams({ [param]: value === usual ? null : value, after: null });
    return h("button", { type: "button", "aria-pressed": value === chosen, onclick }, text);
  });
  return h("div", { class: "segmented", role: "group", "aria-label": label }, buttons);
}

/**
 * @param {View} view
 * @param {string} param
 * @param {string} label
 * @param {Choice[]} choices
 * @param {string} [usual] The value while the address has none.
 */
export function menu(view, param, label, choices, usual = "") {
  const chosen = view.param(param) || usual;
  const isListed = choices.some(([value]) => value === chosen);
  const options = (isListed ? choices : [...choices, [chosen, chosen]]).map(([value, text]) =>
    h("option", { value, selected: value === chosen, "data-key": value }, text),
  );
  /** @param {{target: HTMLSelectElement}} event */
  const onchange = ({ target }) =>
    view.setParams({ [param]: target.value === usual ? null : target.value, after: null });
  return h("select", { "aria-label": label, onchange }, options);
}

/** For each view, the page that led to each of the pages it has shown. The daemon only names the next. */
const earlierPages = /** @type {WeakMap<View, Map<string, string>>} */ (new WeakMap());

/**
 * @param {View} view
 * @param {string} after What the page that is shown was asked for with.
 * @param {Api.Page} page
 * @param {number} rows How many it has.
 */
export function pager(view, after, page, rows) {
  if (!after && !page.next) {
    return null;
  }
  const earlier = earlierPages.get(view) ?? new Map();
  earlierPages.set(view, earlier.set(page.next, after));
  /**
   * A button that is disabled would lose the focus, so it is only said to be.
   * @param {string} label
   * @param {string | null} target
   */
  const step = (label, target) => {
    const onclick = () => {
      if (target !== null) {
        view.setParams({ after: target });
        scrollTo(0, 0);
      }
    };
    return h("button", { type: "button", "aria-disabled": target === null, onclick }, label);
  };
  return h(
    "nav",
    { class: "pager", "aria-label": "Pages" },
    h("span", { class: "muted" }, `${number(rows)} of ${number(page.total)}`),
    after && !earlier.has(after) ? step("First", "") : step("Previous", after ? earlier.get(after) : null),
    step("Next", page.next),
  );
}
