// The doctor's saved page. html.rs joins this with the modules that it imports.

import { h } from "../../../../sm/http/console/lib/dom.js";
import { findingItem } from "../../../../sm/http/console/map/details.js";
import { FabricMap } from "../../../../sm/http/console/map/map.js";

/** @import { Input } from "../../../../sm/http/console/map/graph.js" */

const MOST_FINDINGS = 1000;

/** @type {{ found: string, checked: string, simulated: boolean, time: number, map: Input }} */
const report = JSON.parse(document.getElementById("data")?.textContent ?? "");

function params() {
  return new URLSearchParams(location.hash.slice(1));
}

/**
 * @param {Record<string, string | null>} changes
 * @param {"push" | "replace"} how
 */
function setParams(changes, how) {
  const changed = params();
  for (const [name, value] of Object.entries(changes)) {
    if (value === null) {
      changed.delete(name);
    } else {
      changed.set(name, value);
    }
  }
  history[how === "push" ? "pushState" : "replaceState"](null, "", `#${changed}`);
  map.render();
}

const listed = report.map.findings.slice(0, MOST_FINDINGS);
const unlisted = report.map.findings.length - listed.length;
const findings = h(
  "section",
  { class: "findings", "aria-label": "Findings" },
  h("h2", null, listed.length > 0 ? "Findings" : "No findings"),
  h(
    "ol",
    { class: "map-list" },
    listed.map((finding) => findingItem(finding, () => map.chooseFinding(finding))),
    unlisted > 0 && h("li", { class: "map-muted" }, `${unlisted} more are only on the map.`),
  ),
);
/** @type {FabricMap} */
const map = new FabricMap({ params, setParams, findings });
const time = new Date(report.time * 1000).toISOString().slice(0, 16).replace("T", " ");
const checked = `${report.simulated ? "SIMULATED. " : ""}${time} UTC. ${report.checked.replaceAll("\n", " ")}`;
document.body.append(h("header", null, h("h1", null, report.found), h("p", null, checked)), map.element);
map.show(report.map);
addEventListener("popstate", () => map.render());
