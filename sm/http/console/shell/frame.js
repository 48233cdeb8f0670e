// What stands round every view: the tabs, the daemon's state, and the banners that qualify all that is shown.

import { address } from "../lib/address.js";
import { ago, at } from "../lib/clock.js";
import { h, update } from "../lib/dom.js";
import { capital, count, number, words } from "../lib/format.js";
import { badge, button, notice } from "../lib/widgets.js";

/** @typedef {import("./connection.js").Connection} Connection */

/** Each view's title, and the tab that it belongs to. */
export const VIEWS = new Map([
  ["findings", { title: "Findings", tab: "findings" }],
  ["ports", { title: "Ports", tab: "ports" }],
  ["link", { title: "Link", tab: "ports" }],
  ["servers", { title: "Servers", tab: "servers" }],
  ["tenants", { title: "Tenants", tab: "tenants" }],
  ["managers", { title: "Managers", tab: "managers" }],
  ["map", { title: "Map", tab: "map" }],
]);

const ROLE_NOTICES = new Map([
  [
    "STANDBY",
    "This manager is a standby. It reads no counters, and its findings and history are its own, not the master's.",
  ],
  ["WATCHING", "This rsm only watches. Another manager runs the subnet, and nothing done here changes a device."],
  [
    "DISCOVERING",
    "This manager is discovering the subnet and has no role yet. What it shows may be incomplete or old.",
  ],
  ["NOT_ACTIVE", "This manager has been told to be inactive. What it shows may be old."],
]);

export class Frame {
  main = h("main", { tabindex: -1 });
  #tabs = h("nav", { class: "tabs", "aria-label": "Views" });
  #state = h("div", { class: "daemon-state" });
  #lost = h("div", { class: "banner", role: "alert" });
  #role = h("div", { class: "banner", role: "status" });
  #connection;
  #viewName = "";
  /** That of the daemon which served this page. */
  #version;

  /**
   * @param {Connection} connection
   * @param {() => void} signOut
   */
  constructor(connection, signOut) {
    this.#connection = connection;
    this.#version = connection.status.version;
    const { name, role } = connection.session;
    // The address after the `#` is the view's, so the skip link cannot be a plain anchor.
    const skip = (/** @type {Event} */ event) => {
      event.preventDefault();
      this.main.focus();
    };
    const header = h(
      "header",
      { class: "top" },
      h("span", { class: "brand" }, h("img", { src: "console/icon.svg", alt: "" }), "rsm"),
      this.#tabs,
      this.#state,
      h("div", { class: "holder" }, h("span", null, name, name !== role && ` · ${role}`), button("Sign out", signOut)),
    );
    document.body.replaceChildren(
      h("a", { class: "skip", href: "#", onclick: skip }, "Skip to content"),
      h("div", { class: "pinned" }, header, this.#lost),
      this.#role,
      this.main,
    );
    connection.addEventListener("status", () => this.#draw());
    connection.addEventListener("contact", () => this.#draw());
  }

  /** @param {string} name */
  showView(name) {
    this.#viewName = name;
    this.#draw();
  }

  #draw() {
    const { status, lostSince, isSimulated } = this.#connection;
    const faults = (status.findings?.errors ?? 0) + (status.findings?.warnings ?? 0);
    const current = VIEWS.get(this.#viewName);
    const tabs = [...VIEWS].filter(([name, view]) => name === view.tab);
    const tone = status.findings?.errors ? "error" : "warning";
    const tally = faults > 0 && h("span", { class: `tally ${tone}`, title: count(faults, "fault") }, number(faults));
    update(
      this.#tabs,
      tabs.map(([name, { title }]) =>
        h(
          "a",
          { href: address(name), "aria-current": name === current?.tab ? "page" : null },
          title,
          name === "findings" && tally,
        ),
      ),
    );
    update(
      this.#state,
      isSimulated && h("span", { class: "simulated", title: "No real device is behind this page" }, "Simulated"),
      lostSince === null ? stateBadges(status) : badge("error", "No contact"),
    );
    update(this.#lost, lostSince !== null && lostNotice(lostSince));
    const roleNotice = ROLE_NOTICES.get(status.state);
    update(
      this.#role,
      roleNotice && notice("note", roleNotice, " ", h("a", { href: address("managers") }, "See the managers")),
      status.version !== this.#version &&
        notice("warning", `The daemon is now rsm ${status.version}. Reload this page to get its console.`),
    );
    this.main.classList.toggle("lost", lostSince !== null || this.#connection.isCatchingUp);

    let prefix = faults > 0 ? `(${faults}) ` : "";
    if (lostSince !== null) {
      prefix = "No contact · ";
    }
    document.title = `${prefix}${current?.title ?? "Not found"} · rsm${isSimulated ? " (simulated)" : ""}`;
  }
}

/** @param {Api.Status} status */
function stateBadges(status) {
  const role = capital(words(status.state.toLowerCase()));
  // Only a master knows whether the subnet is up.
  if (status.state !== "MASTER") {
    return badge("note", role);
  }
  const subnet = status.subnet_up ? badge("ok", "Subnet up") : badge("warning", "Subnet not up");
  return [h("span", { class: "muted wide" }, role), subnet];
}

/** @param {number} since */
function lostNotice(since) {
  return notice(
    "error",
    h("strong", null, "No contact with the daemon"),
    " since ",
    at(since),
    h("span", { "aria-hidden": true }, " (", ago(since), ")"),
    ". What you see is from before then. The console keeps trying.",
  );
}
