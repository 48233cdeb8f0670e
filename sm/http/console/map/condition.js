// The condition of a set of devices and cables. It is the worst of them, so that a closed group hides nothing bad.

import { counted } from "./names.js";

/** @import { Cable, Device, Finding, Place } from "./graph.js" */

/** @typedef {"faults" | "load"} Colouring */

/** Each condition has a sign as well as a colour. */
export const SIGNS = { error: "✕", warning: "▲", missing: "∅", drained: "◆", unread: "?" };

/** The loads from which the colour changes. */
export const LOAD_STEPS = [0.01, 0.5, 0.8];

/** Add the places to it, and then ask for its style or its words. */
export class Condition {
  /** @type {Set<Finding | Cable>} */
  errors = new Set();
  /** @type {Set<Finding | Cable>} */
  warnings = new Set();
  cables = 0;
  missing = 0;
  drained = 0;
  /** The cables whose counters were not read. */
  unread = 0;
  /** The places that the findings cover, and those that they do not. */
  examined = 0;
  unexamined = 0;
  /** The cables whose load is not known. */
  unmeasured = 0;
  /** @type {number | null} */
  load = null;
  jobCables = 0;
  isInJob = false;

  /** @param {Place} place */
  add(place) {
    for (const finding of place.findings) {
      if (finding.severity === "error") {
        this.errors.add(finding);
      } else if (finding.severity === "warning") {
        this.warnings.add(finding);
      }
    }
    this.missing += Number(place.isMissing);
    // A disabled port may have no cable on the map, and its finding is then on its device.
    this.drained += Number(place.isDrained || place.findings.some((finding) => finding.kind === "out_of_service"));
    this.isInJob ||= place.isInJob;
    this.examined += Number(place.isExamined);
    this.unexamined += Number(!place.isExamined);
    if ("ends" in place) {
      this.#addCable(place);
    }
    return this;
  }

  /** @param {Cable} cable */
  #addCable(cable) {
    this.cables++;
    this.jobCables += Number(cable.isInJob);
    // The findings may be a moment behind the fabric, and a cable that carries nothing must not wait for them.
    const isOutOfUse = cable.state !== "Active" || cable.avoided !== null;
    if (isOutOfUse && !cable.isDrained && cable.findings.every((finding) => finding.severity === "note")) {
      this.warnings.add(cable);
    }
    if (cable.isMissing) {
      return;
    }
    this.unread += Number(cable.isExamined && !cable.isRead);
    this.unmeasured += Number(cable.ends.some((end) => typeof end.load !== "number"));
    for (const { load } of cable.ends) {
      if (typeof load === "number") {
        this.load = Math.max(this.load ?? 0, load);
      }
    }
  }

  /** A report on one job covers only its routes, so what lies partly on those is judged by that part. */
  get isUnchecked() {
    return this.unread > 0 || (this.unexamined > 0 && this.examined === 0);
  }

  /** The worst that is known or not known of it. */
  get fault() {
    if (this.errors.size > 0) {
      return "error";
    }
    if (this.warnings.size > 0) {
      return "warning";
    }
    if (this.drained > 0) {
      return "drained";
    }
    return this.isUnchecked ? "unread" : "fine";
  }

  /**
   * The class that colours it.
   * @param {Colouring} colouring
   */
  style(colouring) {
    if (colouring === "faults") {
      return this.fault;
    }
    const step = LOAD_STEPS.filter((from) => (this.load ?? 0) >= from).length;
    return step === 0 && this.unmeasured > 0 ? "unread" : `load-${step}`;
  }

  /**
   * The signs that it carries, the worst first. Faults keep theirs while the colours show load.
   * @param {Colouring} colouring
   * @returns {(keyof typeof SIGNS)[]}
   */
  signs(colouring) {
    const counts = {
      error: this.errors.size,
      warning: this.warnings.size,
      missing: this.missing,
      drained: this.drained,
      unread: colouring === "load" ? this.unmeasured : Number(this.isUnchecked),
    };
    return /** @type {(keyof typeof SIGNS)[]} */ (Object.keys(counts)).filter((sign) => counts[sign] > 0);
  }

  /** `2 errors, 1 drained, load up to 90%`. */
  words() {
    const unchecked = this.unread + this.unexamined;
    const words = [
      this.errors.size > 0 && counted(this.errors.size, "error"),
      this.warnings.size > 0 && counted(this.warnings.size, "warning"),
      this.missing > 0 && `${this.missing} missing`,
      this.drained > 0 && `${this.drained} out of service`,
      unchecked > 0 && `${unchecked.toLocaleString("en")} not checked`,
      this.fault === "fine" && (unchecked > 0 ? "no faults found on the job's routes" : "no faults found"),
      this.load !== null && this.load > 0 && `load up to ${percent(this.load)}`,
      this.unmeasured > 0 && `the load of ${counted(this.unmeasured, "cable")} is not known`,
      this.jobCables > 0 && `the job uses ${counted(this.jobCables, "cable")}`,
    ];
    return words.filter(Boolean).join(", ");
  }
}

/** @param {number} share */
export function percent(share) {
  return `${Math.round(share * 100)}%`;
}

/**
 * The condition of some devices with all their cables.
 * @param {Device[]} devices
 */
export function conditionOf(devices) {
  const condition = new Condition();
  for (const place of new Set([...devices, ...devices.flatMap((device) => device.cables)])) {
    condition.add(place);
  }
  return condition;
}
