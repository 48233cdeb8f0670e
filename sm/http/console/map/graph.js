// The fabric as the map sees it: switches and servers, the cables between them, and the findings on each.

/**
 * What the console or a saved report gives the map.
 * @typedef {object} Input
 * @property {InputNode[]} nodes
 * @property {InputCable[]} cables Those that are missing too.
 * @property {Finding[]} findings The worst first.
 * @property {Job | null} [job]
 * @property {"fabric" | "job" | "nothing"} examined What the findings cover. The rest is not shown as healthy.
 *
 * @typedef {object} InputNode
 * @property {string} guid
 * @property {string} name
 * @property {string} kind `switch`, `host` or `router`.
 * @property {string | null} [server]
 * @property {string | null} [description]
 * @property {boolean} [away] Only a missing cable knows of it.
 *
 * @typedef {object} InputEnd
 * @property {string} guid
 * @property {number} port
 * @property {number | null} [load] The share of the link's rate that this end sends, if that is known.
 * @property {Record<string, number>} [errors]
 *
 * @typedef {object} InputCable
 * @property {InputEnd[]} ends
 * @property {string} state A port state, or `missing`.
 * @property {string} link Its rate, in words.
 * @property {boolean} isRead The counters of both ends have been read.
 * @property {string | null} [avoided] Why the routes go round it.
 *
 * @typedef {object} Finding
 * @property {string} kind
 * @property {string} severity
 * @property {string} message
 * @property {string} action
 * @property {{ guid: string, port: number }[]} ports
 *
 * @typedef {object} Job
 * @property {string} summary
 * @property {Record<string, number[]>} sending For each node, the ports by which the job's routes leave.
 */

/**
 * A switch, or a server with all its adapters. An adapter that names no server is a device of its own.
 * @typedef {object} Device
 * @property {string} id
 * @property {string} name
 * @property {"switch" | "server" | "adapter" | "router"} kind
 * @property {InputNode[]} nodes
 * @property {Cable[]} cables
 * @property {Finding[]} findings Those on the device itself, and on ports with no cable.
 * @property {boolean} isMissing
 * @property {boolean} isDrained
 * @property {boolean} isExamined
 * @property {boolean} isInJob
 *
 * @typedef {InputEnd & { node: InputNode, device: Device }} End
 *
 * @typedef {object} Cable
 * @property {[End, End]} ends
 * @property {string} state
 * @property {string} link
 * @property {string | null} avoided
 * @property {Finding[]} findings
 * @property {boolean} isMissing
 * @property {boolean} isDrained
 * @property {boolean} isRead
 * @property {boolean} isExamined
 * @property {boolean} isInJob
 *
 * @typedef {Device | Cable} Place
 *
 * @typedef {object} Graph
 * @property {Map<string, Device>} devices By id.
 * @property {Map<string, Device>} deviceAt By the GUID of each node.
 * @property {Cable[]} cables
 * @property {Map<string, Cable>} cableAt By the `portKey` of each end.
 * @property {Finding[]} findings
 * @property {Job | null} job
 */

/** @param {{ guid: string, port: number }} end */
export function portKey(end) {
  return `${end.guid}/${end.port}`;
}

/** @param {End} end */
export function portLabel(end) {
  return `${end.node.name}/${end.port}`;
}

/**
 * The ends of a cable, with that at `device` first.
 * @param {Cable} cable
 * @param {Device} device
 * @returns {[End, End]}
 */
export function endsFrom(cable, device) {
  const [a, b] = cable.ends;
  return a.device === device ? cable.ends : [b, a];
}

/**
 * The devices and cables that a finding is about.
 * @param {Graph} graph
 * @param {Finding} finding
 * @returns {Place[]}
 */
export function placesOf(graph, finding) {
  // A missing rail names the ports that its servers do have, and nothing is wrong with their cables.
  const cableAt = finding.kind === "missing_rail" ? null : graph.cableAt;
  const places = finding.ports.map((end) => cableAt?.get(portKey(end)) ?? graph.deviceAt.get(end.guid));
  return [...new Set(places)].filter((place) => place !== undefined);
}

/**
 * @param {Input} input
 * @returns {Graph}
 */
export function buildGraph(input) {
  /** @type {Graph} */
  const graph = {
    devices: new Map(),
    deviceAt: new Map(),
    cables: [],
    cableAt: new Map(),
    findings: input.findings,
    job: input.job ?? null,
  };
  for (const node of input.nodes) {
    addNode(graph, node, input);
  }
  for (const cable of input.cables) {
    addCable(graph, cable, input);
  }
  for (const finding of input.findings) {
    for (const place of placesOf(graph, finding)) {
      place.findings.push(finding);
    }
    if (finding.kind === "out_of_service") {
      markDrained(graph, finding);
    }
  }
  return graph;
}

/**
 * @param {Graph} graph
 * @param {InputNode} node
 * @param {Input} input
 */
function addNode(graph, node, input) {
  const id = node.server ? `server ${node.server}` : node.guid;
  const kindAlone = node.kind === "switch" || node.kind === "router" ? node.kind : "adapter";
  const device = graph.devices.get(id) ?? {
    id,
    name: node.server ?? node.name,
    kind: node.server ? "server" : kindAlone,
    nodes: [],
    cables: [],
    findings: [],
    isMissing: true,
    isDrained: false,
    isExamined: input.examined === "fabric",
    isInJob: false,
  };
  device.nodes.push(node);
  device.isMissing &&= node.away === true;
  graph.devices.set(id, device);
  graph.deviceAt.set(node.guid, device);
}

/**
 * @param {Graph} graph
 * @param {InputCable} given
 * @param {Input} input
 */
function addCable(graph, given, input) {
  const [a, b] = given.ends.map((end) => {
    const device = graph.deviceAt.get(end.guid);
    const node = device?.nodes.find((it) => it.guid === end.guid);
    return device && node && { guid: end.guid, port: end.port, load: end.load, errors: end.errors, node, device };
  });
  if (!a || !b) {
    return;
  }
  const isInJob = [a, b].some((end) => graph.job?.sending[end.guid]?.includes(end.port));
  /** @type {Cable} */
  const cable = {
    ends: [a, b],
    state: given.state,
    link: given.link,
    avoided: given.avoided ?? null,
    findings: [],
    isMissing: given.state === "missing",
    isDrained: given.avoided === "drained" || given.state === "disabled",
    isRead: given.isRead,
    isExamined: input.examined === "fabric" || (input.examined === "job" && isInJob),
    isInJob,
  };
  graph.cables.push(cable);
  graph.cableAt.set(portKey(a), cable).set(portKey(b), cable);
  for (const device of new Set([a.device, b.device])) {
    device.cables.push(cable);
    device.isInJob ||= isInJob;
    device.isExamined ||= cable.isExamined;
  }
}

/**
 * Port 0 stands for a whole switch, which is in maintenance with all its cables.
 * @param {Graph} graph
 * @param {Finding} finding
 */
function markDrained(graph, finding) {
  for (const end of finding.ports) {
    const device = graph.deviceAt.get(end.guid);
    const places = end.port === 0 && device ? [device, ...device.cables] : [graph.cableAt.get(portKey(end))];
    for (const place of places) {
      if (place) {
        place.isDrained = true;
      }
    }
  }
}
