// The map, kept up to date from the daemon.

import { linkAddress } from "../lib/address.js";
import { ApiError } from "../lib/api.js";
import { h, loadStyle, update } from "../lib/dom.js";
import { describeJob, toInput } from "../map/live.js";
import { FabricMap } from "../map/map.js";

/** @import { View } from "../lib/view.js" */
/** @import { Job } from "../map/graph.js" */

/** The most that one page of findings can have. The map itself tells the severity of any others. */
const MOST_FINDINGS = 5000;

/** @param {View} view */
export function mount(view) {
  /** @type {HTMLInputElement} */
  const hosts = h("input", {
    type: "search",
    placeholder: "A job's servers, as gpu[01-16]",
    "aria-label": "A job's servers",
    oninput: () => hosts.value === "" && view.setParams({ hosts: null }),
  });
  const showJob = (/** @type {Event} */ event) => {
    event.preventDefault();
    view.setParams({ hosts: hosts.value.trim() || null });
  };
  const controls = h("form", { class: "map-job", onsubmit: showJob }, hosts, h("button", null, "Show routes"));
  const map = new FabricMap({
    params: () => view.params,
    setParams: (changes, how) => view.setParams(changes, how),
    linkAddress,
    controls,
  });
  const jobNotice = h("div");
  const findingsNotice = h("div");
  const notices = h("div", { class: "map-notices", role: "status" }, jobNotice, findingsNotice);
  const styled = loadStyle("map/map.css");
  view.root.classList.add("map-page");
  view.root.append(h("div", { class: "map-page-head" }, h("h1", null, "Map"), notices));

  let listInAddress = view.param("hosts");
  hosts.value = listInAddress;
  view.onParams(() => {
    if (view.param("hosts") !== listInAddress) {
      listInAddress = view.param("hosts");
      hosts.value = listInAddress;
      update(jobNotice, listInAddress && h("p", { class: "map-muted" }, "Tracing the job's routes…"));
    }
    map.render();
  });

  const load = async () => {
    const [fabric, findings, traced] = await Promise.all([
      view.get("/map"),
      view.get("/findings", { limit: MOST_FINDINGS }),
      traceJob(view),
      styled,
    ]);
    // After each change the findings are a moment behind. The map itself shows at once what has gone down.
    const isBehind = findings.outdated === "changed";
    const examined = findings.current || isBehind ? "fabric" : "nothing";
    const doubt = "The findings are not current, so whatever has no fault is shown as not checked.";
    update(
      findingsNotice,
      examined === "nothing" && h("p", { class: "map-alarm" }, doubt),
      isBehind &&
        h("p", { class: "map-muted" }, "The fabric has changed, so there may be faults that are not shown yet."),
    );
    update(
      jobNotice,
      traced.refusal && h("p", { class: "map-alarm" }, `The job's routes are not shown: ${traced.refusal}`),
      traced.job && h("p", null, traced.job.summary),
    );
    if (!map.element.isConnected) {
      view.root.append(map.element);
    }
    map.show({ ...toInput(fabric, findings.list), examined, job: traced.job });
  };
  view.live(load, ["role", "fabric", "findings", "drains", "counters"], ["hosts"]);
}

/**
 * A host list that is refused leaves the rest of the map as it is.
 * @param {View} view
 * @returns {Promise<{ job?: Job, refusal?: string }>}
 */
async function traceJob(view) {
  const hosts = view.param("hosts");
  try {
    return hosts ? { job: describeJob(await view.get("/job", { hosts })) } : {};
  } catch (error) {
    if (error instanceof ApiError && [400, 404, 409].includes(error.status)) {
      return { refusal: error.message };
    }
    throw error;
  }
}
