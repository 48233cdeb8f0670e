// Tables, whose order may be part of the address.

import { h } from "./dom.js";

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: Row) => import("./dom.js").Child} cell
 * @property {string} [class] `number` aligns it on the right, and `wide` leaves it out on a phone.
 * @property {string} [sort] Its key in the address. With a `-` before it, the first click puts the largest first.
 */

/** @typedef {{by: string, choose: (sort: string) => void}} Order */

/**
 * @template Row
 * @param {string} label
 * @param {Column<Row>[]} columns
 * @param {Row[]} rows
 * @param {(row: Row) => string} key
 * @param {Order} [order]
 */
export function table(label, columns, rows, key, order) {
  const head = columns.map((column) => heading(column, order));
  const body = rows.map((row) => {
    const cells = columns.map((column) => h("td", { class: column.class }, column.cell(row)));
    return h("tr", { "data-key": key(row) }, cells);
  });
  const whole = h("table", { "aria-label": label }, h("thead", null, h("tr", null, head)), h("tbody", null, body));
  return h("div", { class: "table-frame" }, whole);
}

/**
 * @param {Omit<Column<never>, "cell">} column
 * @param {Order | undefined} order
 */
function heading({ title, sort, class: look }, order) {
  if (!sort || !order) {
    return h("th", { scope: "col", class: look }, title);
  }
  const key = sort.replace(/^-/, "");
  const direction = { [key]: "ascending", [`-${key}`]: "descending" };
  const reversed = sort === key ? `-${key}` : key;
  const onclick = () => order.choose(order.by === sort ? reversed : sort);
  const sorted = Object.hasOwn(direction, order.by) ? direction[order.by] : null;
  return h("th", { scope: "col", class: look, "aria-sort": sorted }, h("button", { type: "button", onclick }, title));
}
