// The subnet's managers, and what this one says of itself.

import { openChange } from "../lib/change.js";
import { ago, at } from "../lib/clock.js";
import { h, update } from "../lib/dom.js";
import { capital, compact, count, measure, number, percent, span, UNKNOWN, words } from "../lib/format.js";
import { doneNotice, findingList } from "../lib/records.js";
import { table } from "../lib/table.js";
import { button, card, empty, facts, mark, muted, noteList, notice, pageHead, portLink } from "../lib/widgets.js";

/** @typedef {import("../lib/view.js").View} View */

/** @type {import("../lib/table.js").Column<Api.Manager>[]} */
const COLUMNS = [
  { title: "Port", cell: (manager) => [portLink(manager), manager.local && h("span", { class: "tag" }, "this one")] },
  { title: "Role", cell: role },
  { title: "Priority", class: "number", cell: (manager) => manager.priority ?? UNKNOWN },
  { title: "LID", class: "number", cell: (manager) => manager.lid },
  { title: "Port GUID", class: "wide", cell: (manager) => h("code", null, manager.port_guid) },
];

/** @param {Api.Manager} manager */
function role({ state }) {
  const name = capital(words(state.toLowerCase()));
  if (state === "SILENT") {
    return mark("warning", name);
  }
  return mark(state === "MASTER" ? "ok" : "note", name);
}

/** @param {View} view */
export function mount(view) {
  view.onStatus(() => update(view.root, page(view)));
}

/** @param {View} view */
function page(view) {
  const status = view.status();
  const isMaster = status.state === "MASTER";
  const hasStandby = status.managers.some((manager) => manager.state === "STANDBY");
  const actions = view.may("operator") &&
    isMaster && [
      button("Sweep…", () => openSweep(view)),
      button("Reroute…", () => openReroute(view)),
      hasStandby && button("Hand over…", () => openHandover(view)),
    ];
  const managers = card(
    count(status.managers.length, "manager"),
    "As this manager last heard of them",
    isMaster && !hasStandby && notice("note", "No standby is known that would take over if this manager stopped."),
    status.managers.length > 0
      ? table("Managers", COLUMNS, status.managers, (manager) => manager.port_guid)
      : empty("None is known yet."),
  );
  return [
    pageHead("Managers", actions),
    h(
      "div",
      { class: "stack" },
      managers,
      status.problems.length > 0 && card("This manager's problems", null, findingList(status.problems)),
      h(
        "div",
        { class: "columns three" },
        processCard(status),
        routingCard(status, view.statusTime()),
        serviceCard(status),
      ),
    ),
  ];
}

/** @param {Api.Status} status */
function processCard(status) {
  const { history } = status;
  return card(
    "This manager",
    null,
    facts([
      ["Version", `rsm ${status.version}`],
      ["Device", status.device],
      ["Priority", status.priority],
      ["Running for", span(status.uptime_seconds)],
      ["Busy with", status.activity ?? muted("nothing")],
      ["Configuration", status.config_file ? h("code", null, status.config_file) : muted("no file")],
      ["Partitions", status.partition_file ? h("code", null, status.partition_file) : muted("no file")],
      [
        "History",
        history
          ? [measure(history.bytes / 2 ** 20, "MiB"), history.since && [", since ", at(history.since)]]
          : muted("not kept"),
      ],
    ]),
  );
}

/**
 * @param {Api.Status} status
 * @param {number} time When it was read.
 */
function routingCard({ routing, last_sweep: sweep, last_light_sweep_age_seconds: lightAge }, time) {
  const quality = routing?.quality;
  return card(
    "Routes and sweeps",
    null,
    quality?.reroute_advised && notice("note", "A reroute would give more bandwidth."),
    facts([
      ["Engine", routing ? [routing.engine, muted(`: ${routing.reason}`)] : muted("only a master routes")],
      quality && ["Bandwidth", bandwidth(quality.now)],
      sweep && ["Last sweep", [ago(time - sweep.age_seconds * 1000), muted(`: ${sweep.cause}`)]],
      sweep && ["It took", `${measure(sweep.duration_seconds * 1000, "ms")} and ${count(sweep.smps, "SMP")}`],
      lightAge !== null && ["Last light sweep", ago(time - lightAge * 1000)],
    ]),
  );
}

/** @param {Api.Bandwidth} share */
function bandwidth(share) {
  return `${percent(share.random_bw)} of line rate for random traffic, ${percent(share.shift_bw)} for an ordered all-to-all`;
}

/** @param {Api.Status} status */
function serviceCard({ sa, mads }) {
  return card(
    "SA and MADs",
    null,
    facts([
      ["SA requests", [number(sa.requests), muted(`, ${compact(sa.requests_per_second)} a second`)]],
      ["SA errors", number(sa.errors)],
      ["99% answered in", sa.requests > 0 ? measure(sa.latency_p99_us / 1000, "ms") : UNKNOWN],
      ["Multicast groups", number(sa.groups)],
      ["MADs sent", number(mads.sent)],
      ["Retries", number(mads.retries)],
      ["Timeouts", number(mads.timeouts)],
    ]),
  );
}

/** @param {View} view */
function openSweep(view) {
  openChange(view, {
    title: "Sweep the fabric",
    verb: "Sweep",
    preview: async () => ({
      shown: h("p", null, "A heavy sweep reads every node again, and puts right whatever differs from the plan."),
      apply: async () => doneNotice(await view.post("/sweep")),
    }),
  });
}

/** @param {View} view */
function openReroute(view) {
  const quality = view.status().routing?.quality;
  openChange(view, {
    title: "Reroute the fabric",
    verb: "Reroute",
    look: "danger",
    preview: async () => ({
      shown: [
        h("p", null, "All routes are made from scratch. Any of them may move, which running jobs can notice."),
        quality
          ? facts([
              ["Now", bandwidth(quality.now)],
              ["After", bandwidth(quality.rerouted)],
            ])
          : notice("note", "What it would gain has not been worked out yet."),
      ],
      apply: async () => doneNotice(await view.post("/sweep", { reroute: true })),
    }),
  });
}

/** @param {View} view */
function openHandover(view) {
  openChange(view, {
    title: "Hand the subnet over",
    verb: "Hand over",
    look: "danger",
    async preview() {
      /** @type {Api.Done} */
      const risks = await view.post("/handover", { dry_run: true });
      return {
        shown: [h("p", null, `${capital(risks.message)}. This page stays with this manager.`), noteList(risks.notes)],
        apply: async () => doneNotice(await view.post("/handover")),
      };
    },
  });
}
