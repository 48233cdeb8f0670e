// The dialogs that take a link out of routing, and put it back.

import { checkField, field, openChange } from "../../lib/change.js";
import { h } from "../../lib/dom.js";
import { count, number, percent } from "../../lib/format.js";
import { doneNotice } from "../../lib/records.js";
import { facts, muted, noteList, notice, portLinks } from "../../lib/widgets.js";

/** @typedef {import("../../lib/view.js").View} View */

const LONGEST_REASON = 200;

function reasonBox() {
  return h("input", {
    type: "text",
    maxlength: LONGEST_REASON,
    autocomplete: "off",
    placeholder: "Such as a ticket's number",
  });
}

/**
 * @param {View} view
 * @param {string} target
 * @param {string} label
 */
export function openDrain(view, target, label) {
  const reason = reasonBox();
  openChange(view, {
    title: `Drain ${label}`,
    verb: "Drain",
    look: "danger",
    remarks: field("Reason", reason, "It is recorded with your token's name."),
    async preview() {
      // Without `force` the daemon would refuse to show a drain that cuts something off.
      /** @type {Api.Plan} */
      const plan = await view.post("/ports/drain", { target, dry_run: true, force: true });
      const isRisky = plan.cut_off.length > 0 || plan.manager_cut_off || Boolean(plan.drain?.still_used);
      const accepted = h("input", { type: "checkbox", required: true });
      return {
        shown: [planSummary(plan), isRisky && checkField("Drain it all the same", accepted)],
        async apply() {
          const body = { target, reason: reason.value.trim() || undefined, force: isRisky };
          return doneNotice(await view.post("/ports/drain", body));
        },
      };
    },
  });
}

/** @param {Api.Plan} plan */
function hostsCutOff(plan) {
  if (plan.cut_off.length > 0) {
    return portLinks(plan.cut_off, 6);
  }
  return plan.failing_switches.length > 0 ? "not known" : "none";
}

/** @param {Api.Plan} plan */
function planSummary(plan) {
  const { before, after } = plan;
  /** @param {"random_bw" | "shift_bw"} traffic */
  const bandwidth = (traffic) => [
    `${percent(after[traffic])} of line rate`,
    before && muted(`, now ${percent(before[traffic])}`),
  ];
  return [
    h("p", null, "A drain moves the routes off the cable, and leaves its link up."),
    facts([
      [
        "Routes that move",
        plan.routes_moved === null ? "not known" : `${number(plan.routes_moved)} of ${number(plan.routes)}`,
      ],
      [
        "To be written",
        `${count(plan.blocks_written, "forwarding block")} on ${count(plan.switches_written, "switch")}`,
      ],
      ["Random traffic gets", bandwidth("random_bw")],
      ["An ordered all-to-all gets", bandwidth("shift_bw")],
      ["Hosts cut off", hostsCutOff(plan)],
    ]),
    plan.drain?.still_used &&
      notice("warning", "Some traffic has no other way. It stays on this cable, and is lost if the cable is pulled."),
    plan.manager_cut_off && notice("error", "Without this cable the manager is cut off from the fabric."),
    plan.failing_switches.length > 0 &&
      notice(
        "warning",
        "Routes may not move, because these switches need a new table and do not answer or refuse Sets: ",
        portLinks(plan.failing_switches, 6),
      ),
    noteList(plan.notes),
  ];
}

/**
 * @param {View} view
 * @param {string} target
 * @param {string} label
 */
export function openRelease(view, target, label) {
  const reason = reasonBox();
  openChange(view, {
    title: `Release ${label}`,
    verb: "Release",
    remarks: field("Reason", reason, "It is recorded with your token's name."),
    preview: async () => ({
      shown: h(
        "p",
        null,
        "This ends the drain, or a hold for flapping. Routes may use the cables again, and their faults raise alarms.",
      ),
      apply: async () =>
        doneNotice(await view.post("/ports/release", { target, reason: reason.value.trim() || undefined })),
    }),
  });
}
