// The daemon's replies in the form that the map takes.

import { nodeLabel } from "../lib/format.js";
import { portKey } from "./graph.js";
import { counted } from "./names.js";

/** @import { Finding, Input, Job } from "./graph.js" */

/**
 * The reply of `/map`.
 * @typedef {object} MapReply
 * @property {MapNode[]} nodes
 * @property {{ name?: string }[]} servers
 * @property {MapCable[]} cables
 *
 * @typedef {object} MapNode
 * @property {string} guid
 * @property {string} name
 * @property {string} kind
 * @property {boolean} [ambiguous]
 * @property {number} [server]
 * @property {string} [severity]
 * @property {boolean} [away]
 *
 * @typedef {object} MapCable
 * @property {[number, number]} nodes
 * @property {[number, number]} ports
 * @property {[number | null, number | null]} [load]
 * @property {string} state
 * @property {number} [rate_gbps]
 * @property {string} [avoided]
 * @property {string} [severity]
 *
 * The reply of `/job`.
 * @typedef {object} JobReply
 * @property {number} servers
 * @property {number} switches
 * @property {number} cables
 * @property {number} routes
 * @property {Finding[]} [findings]
 * @property {Record<string, number[]>} sending
 */

/**
 * @param {MapReply} reply
 * @param {Finding[]} listed
 * @returns {Pick<Input, "nodes" | "cables" | "findings">}
 */
export function toInput(reply, listed) {
  const nodes = reply.nodes.map(({ guid, name, kind, server, away, ambiguous }) => {
    const label = nodeLabel({ node: name, guid, port: 0, ambiguous });
    return { guid, name: label, kind, away, server: server === undefined ? null : reply.servers[server]?.name };
  });
  const cables = reply.cables.map((cable) => {
    const ends = cable.nodes.map((node, side) => {
      return { guid: nodes[node]?.guid ?? "", port: cable.ports[side] ?? 0, load: cable.load?.[side] };
    });
    const link = cable.rate_gbps ? `${cable.rate_gbps} Gb/s` : "";
    // A load is known only where the counters have been read.
    const isRead = ends.every((end) => typeof end.load === "number");
    return { ends, link, isRead, state: cable.state, avoided: cable.avoided, severity: cable.severity };
  });

  // The list is cut short, and is read a moment apart from the map. A fault that only the map has must still show.
  const findings = [...listed];
  for (const severity of ["error", "warning"]) {
    const known = listed.filter((finding) => finding.severity === severity).flatMap((finding) => finding.ports);
    const keys = new Set(known.flatMap((end) => [portKey(end), end.guid]));
    const unlisted = cables.filter((it) => it.severity === severity && !it.ends.some((end) => keys.has(portKey(end))));
    const ports = unlisted.flatMap((cable) => cable.ends);
    for (const end of ports) {
      keys.add(end.guid);
    }
    for (const node of reply.nodes.filter((it) => it.severity === severity && !keys.has(it.guid))) {
      ports.push({ guid: node.guid, port: 0, load: null });
    }
    if (ports.length > 0) {
      const message = "there are further findings here";
      findings.push({ kind: "not_listed", severity, message, action: "The link's page has them.", ports });
    }
  }
  return { nodes, cables, findings };
}

/**
 * @param {JobReply} reply
 * @returns {Job}
 */
export function describeJob(reply) {
  const size = `The job has ${counted(reply.servers, "server")}, and ${counted(reply.routes, "route")}`;
  const way = `over ${counted(reply.switches, "switch")} and ${counted(reply.cables, "cable")}.`;
  const remarks = (reply.findings ?? []).map((finding) => ` Also, ${finding.message}.`);
  return { summary: `${size} ${way}${remarks.join("")}`, sending: reply.sending };
}
