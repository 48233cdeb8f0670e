// Ports by the servers that they are in.

import { nodeLabel } from "../../lib/format.js";

/**
 * The first word of the node's name, unless that is the one from the factory or is shared with another host.
 * @param {Api.Port} port
 */
export function serverName(port) {
  const name = (port.name ?? port.node).trim();
  const isOwn = name !== "" && !port.ambiguous && !name.includes("Mellanox Technologies");
  return isOwn ? name.split(/\s+/)[0] : nodeLabel({ ...port, ambiguous: true });
}

/**
 * @template Item
 * @param {Item[]} items
 * @param {(item: Item) => string} nameOf
 * @returns {[string, Item[]][]} In the natural order of the names.
 */
export function groupBy(items, nameOf) {
  /** @type {Map<string, Item[]>} */
  const groups = new Map();
  for (const item of items) {
    const group = groups.get(nameOf(item)) ?? [];
    group.push(item);
    groups.set(nameOf(item), group);
  }
  const { compare } = new Intl.Collator("en", { numeric: true });
  return [...groups].sort(([a], [b]) => compare(a, b));
}

/**
 * What names a server in an edit. Its name also covers the adapters that are down. A host chooses that name, though,
 * so one that could be read as a list, a GUID or a switch's ports gives way to the GUIDs.
 * @param {string} server
 * @param {Api.Member[]} members
 */
export function editName(server, members) {
  return /^[a-z][\w.-]*$/i.test(server) ? server : members.map((member) => member.port_guid).join(" ");
}
