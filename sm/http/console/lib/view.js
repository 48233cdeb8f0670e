// What a view is given when it is mounted.

import { address } from "./address.js";
import { ApiError } from "./api.js";
import { h, update } from "./dom.js";
import { Refresher } from "./refresher.js";
import { failure } from "./widgets.js";

/** Cables' readings change with no word from the daemon. */
const SLOW_PERIOD_MS = 30_000;

/** @type {Api.Topic[]} */
const TOPICS = ["role", "fabric", "findings", "drains", "partitions", "counters", "event"];

const ROLES = ["viewer", "tenants", "operator"];

/**
 * One view's place on the page, its part of the address and its way to the daemon. `views/NAME.js` exports
 * `mount(view)`, which is called for the address `#/NAME`. The view stays mounted while only the parameters change,
 * and `signal` is aborted when the reader leaves it.
 */
export class View {
  /** The view's own element. */
  root = h("div", { class: "view" });
  /** Where the loads that failed are shown. */
  failures = h("div", { role: "alert" });
  #name;
  #connection;
  #controller = new AbortController();
  signal = this.#controller.signal;
  /** @type {(() => void)[]} */
  #paramListeners = [];
  /** @type {Map<Refresher, unknown>} */
  #errors = new Map();

  /**
   * @param {string} name
   * @param {URLSearchParams} params
   * @param {import("../shell/connection.js").Connection} connection
   */
  constructor(name, params, connection) {
    this.#name = name;
    this.#connection = connection;
    this.params = params;
    this.session = connection.session;
  }

  get name() {
    return this.#name;
  }

  /** The daemon's status, as last read. */
  status() {
    return this.#connection.status;
  }

  /** How old the daemon's readings were then. */
  asOf() {
    return this.#connection.asOf;
  }

  /** When that was, by the daemon's clock. */
  statusTime() {
    return Date.parse(this.#connection.asOf.time);
  }

  /**
   * Runs now, and whenever the status has been read again.
   * @param {() => void} listener
   */
  onStatus(listener) {
    this.#connection.addEventListener("status", listener, { signal: this.signal });
    listener();
  }

  /**
   * Whether the token has this role, or a higher one.
   * @param {Api.Role} role
   */
  may(role) {
    return ROLES.indexOf(this.session.role) >= ROLES.indexOf(role);
  }

  /** @param {string} name */
  param(name) {
    return this.params.get(name) ?? "";
  }

  /**
   * This view's address, with some parameters changed.
   * @param {import("./address.js").Query} changes
   */
  addressWith(changes) {
    return address(this.#name, { ...Object.fromEntries(this.params), ...changes });
  }

  /**
   * @param {import("./address.js").Query} changes A null takes the parameter out.
   * @param {"push" | "replace"} [way] Whether Back returns to the address before.
   */
  setParams(changes, way = "push") {
    const target = this.addressWith(changes);
    if (this.signal.aborted || target === location.hash) {
      return;
    }
    if (way === "push") {
      history.pushState(null, "", target);
    } else {
      history.replaceState(null, "", target);
    }
    this.moveTo(new URLSearchParams(target.replace(/^[^?]*/, "")));
  }

  /** @param {() => void} listener */
  onParams(listener) {
    this.#paramListeners.push(listener);
  }

  /**
   * @param {string} path
   * @param {import("./address.js").Query} [query]
   */
  get(path, query) {
    return this.#connection.client.get(path, query, this.signal);
  }

  /**
   * @param {string} path
   * @param {object} [body]
   */
  post(path, body = {}) {
    return this.#connection.client.post(path, body);
  }

  /** Has all that is shown read again, as after a change that the reader made. */
  refresh() {
    this.#connection.refresh();
  }

  /**
   * Keeps something up to date. While the load fails, the view says so and looks stale.
   * @param {() => Promise<unknown>} load
   * @param {Api.Topic[]} [topics] The changes that call for it. Without them, any does.
   * @param {string[]} [params] The parameters of the address that it depends on. Without them, all do.
   * @returns {() => void} Loads it again at once.
   */
  live(load, topics, params) {
    const attempt = async () => {
      try {
        await load();
        this.#errors.delete(refresher);
      } catch (error) {
        if (this.signal.aborted) {
          return;
        }
        this.#errors.set(refresher, error);
        if (!(error instanceof ApiError)) {
          console.error(error);
        }
      }
      const [first] = this.#errors.values();
      update(this.failures, this.#errors.size > 0 && failure(first));
      this.root.classList.toggle("stale", this.#errors.size > 0);
    };
    const refresher = new Refresher(attempt, SLOW_PERIOD_MS, this.signal);
    for (const topic of [...(topics ?? TOPICS), "reconnected"]) {
      this.#connection.addEventListener(topic, () => refresher.soon(), { signal: this.signal });
    }
    this.#connection.addEventListener("refresh", () => refresher.now(), { signal: this.signal });
    const asked = () => JSON.stringify(params?.map((name) => this.param(name)));
    let lastAsked = asked();
    this.onParams(() => {
      if (!params || asked() !== lastAsked) {
        lastAsked = asked();
        refresher.now();
      }
    });
    refresher.now();
    return () => refresher.now();
  }

  /**
   * For the shell: the address has changed, and still names this view.
   * @param {URLSearchParams} params
   */
  moveTo(params) {
    this.params = params;
    for (const listener of this.#paramListeners) {
      listener();
    }
  }

  /** For the shell. */
  unmount() {
    this.#controller.abort();
  }
}
