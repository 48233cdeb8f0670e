// Elements are made here and nowhere from markup, so a name from the fabric is always text.

/** @typedef {Node | string | number | null | undefined | false} Leaf */
/** @typedef {Leaf | Children} Child */
/** @typedef {{ length: number, [Symbol.iterator](): Iterator<Child> }} Children */
/** @typedef {(event: any) => unknown} Handler */
/** @typedef {Record<string, string | number | boolean | null | undefined | Handler>} Attributes */

/** Handlers are kept beside their elements, so that `update` can give an old element those of a new one. */
const handlers = /** @type {WeakMap<EventTarget, Map<string, Handler>>} */ (new WeakMap());

/** Control characters, and those that are invisible or turn the direction of the text round. */
const UNSAFE = /[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu;

/**
 * The text, with each character that could disguise it written as an escape.
 * @param {string} text
 */
export function safe(text) {
  return text.replace(UNSAFE, (character) => `\\u{${character.codePointAt(0)?.toString(16)}}`);
}

/**
 * An HTML element. An attribute that is false or null is left out, and a function such as `onclick` is a handler.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes | null} [attributes]
 * @param {...Child} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function h(tag, attributes, ...children) {
  return fill(document.createElement(tag), attributes ?? {}, children);
}

/**
 * The same for SVG.
 * @template {keyof SVGElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes | null} [attributes]
 * @param {...Child} children
 * @returns {SVGElementTagNameMap[Tag]}
 */
export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes ?? {}, children);
}

/**
 * @template {Element} Made
 * @param {Made} element
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
function fill(element, attributes, children) {
  const own = new Map();
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") {
      own.set(name.slice("on".length), value);
    } else if (typeof value === "boolean" && name.startsWith("aria-")) {
      element.setAttribute(name, String(value));
    } else if (value === true) {
      element.setAttribute(name, "");
    } else if (value !== false && value !== null && value !== undefined) {
      element.setAttribute(name, safe(String(value)));
    }
  }
  setHandlers(element, own);
  for (const node of toNodes(children)) {
    element.append(node);
  }
  return element;
}

/**
 * @param {Child} child
 * @returns {Node[]}
 */
function toNodes(child) {
  if (child === null || child === undefined || child === false || child === "") {
    return [];
  }
  if (child instanceof Node) {
    return [child];
  }
  if (typeof child === "object") {
    return Array.from(child).flatMap(toNodes);
  }
  return [document.createTextNode(safe(String(child)))];
}

/** @param {Event} event */
function dispatch(event) {
  if (event.currentTarget) {
    handlers.get(event.currentTarget)?.get(event.type)?.(event);
  }
}

/**
 * @param {Element} element
 * @param {Map<string, Handler>} own
 */
function setHandlers(element, own) {
  if (own.size === 0) {
    handlers.delete(element);
    return;
  }
  handlers.set(element, own);
  for (const type of own.keys()) {
    element.addEventListener(type, dispatch);
  }
}

/**
 * Makes an element hold these children, and touches only what differs. Focus, selection, scrolling and typed text
 * therefore outlast a live update. Siblings that come and go need a `data-key`, by which they are recognised.
 * @param {Element} parent
 * @param {...Child} children
 */
export function update(parent, ...children) {
  const wanted = toNodes(children);
  const partners = pairUp(Array.from(parent.childNodes), wanted);
  const kept = new Set(partners);
  for (const old of Array.from(parent.childNodes)) {
    if (!kept.has(old)) {
      old.remove();
    }
  }
  let place = parent.firstChild;
  for (const [index, fresh] of wanted.entries()) {
    const old = partners[index];
    if (old) {
      patch(old, fresh);
    }
    // To move a node takes the focus out of it, so the others are moved round the one that has it.
    if (old && (old === place || old.contains(document.activeElement))) {
      place = old.nextSibling;
    } else {
      parent.insertBefore(old ?? fresh, place);
    }
  }
}

/**
 * For each wanted node, the first old one of the same kind and key that is still free.
 * @param {ChildNode[]} old
 * @param {Node[]} wanted
 */
function pairUp(old, wanted) {
  const identity = (/** @type {Node} */ node) =>
    node instanceof Element ? `${node.nodeName} ${node.getAttribute("data-key") ?? ""}` : node.nodeName;
  /** @type {Map<string, ChildNode[]>} */
  const free = new Map();
  for (const node of old.toReversed()) {
    const alike = free.get(identity(node)) ?? [];
    alike.push(node);
    free.set(identity(node), alike);
  }
  return wanted.map((node) => free.get(identity(node))?.pop());
}

/**
 * @param {Node} old
 * @param {Node} fresh
 */
function patch(old, fresh) {
  if (old === fresh) {
    return;
  }
  if (!(old instanceof Element && fresh instanceof Element)) {
    if (old.nodeValue !== fresh.nodeValue) {
      old.nodeValue = fresh.nodeValue;
    }
    return;
  }
  for (const name of old.getAttributeNames()) {
    // It is the reader who opens a <details>.
    if (!fresh.hasAttribute(name) && name !== "open") {
      old.removeAttribute(name);
    }
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) {
      old.setAttribute(name, value);
    }
  }
  setHandlers(old, handlers.get(fresh) ?? new Map());
  const chosen = fresh instanceof HTMLSelectElement ? fresh.value : null;
  update(old, Array.from(fresh.childNodes));
  if (old instanceof HTMLSelectElement && chosen !== null && old.value !== chosen) {
    old.value = chosen;
  }
}

/**
 * Adds a style sheet, once.
 * @param {string} name Its path within the console, such as `map/map.css`.
 * @returns {Promise<unknown>} It ends when the sheet has arrived.
 */
export function loadStyle(name) {
  const href = `console/${name}`;
  if (document.querySelector(`link[href="${href}"]`)) {
    return Promise.resolve();
  }
  return new Promise((resolve) => {
    document.head.append(h("link", { rel: "stylesheet", href, onload: resolve, onerror: resolve }));
  });
}

/**
 * A sentence of the daemon's, with what it puts in backquotes set as code.
 * @param {string} text
 */
export function withCode(text) {
  return text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? h("code", null, part) : part));
}
