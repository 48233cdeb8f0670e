// All that a view shows is named after the `#` of the address, as in `#/ports?q=leaf01&sort=load`.

/** @typedef {Record<string, string | number | boolean | null | undefined>} Query */

/**
 * `?a=1&b=2`, without the values that are empty. Slashes and commas stay readable, since people paste these.
 * @param {Query} query
 */
export function queryText(query) {
  const params = new URLSearchParams();
  for (const [name, value] of Object.entries(query)) {
    if (value !== null && value !== undefined && value !== "") {
      params.set(name, String(value));
    }
  }
  const text = params.toString().replaceAll("%2F", "/").replaceAll("%2C", ",").replaceAll("%3A", ":");
  return text ? `?${text}` : "";
}

/**
 * @param {string} view
 * @param {Query} [query]
 */
export function address(view, query = {}) {
  return `#/${view}${queryText(query)}`;
}

/**
 * How the daemon is told of a port. Unlike a name, a GUID is never ambiguous.
 * @param {{guid: string, port: number}} port
 */
export function portId(port) {
  return `${port.guid}/${port.port}`;
}

/**
 * The page of the link in a port. Port 0 stands for a whole node, and leads to the table of its ports.
 * @param {{guid: string, port: number}} port
 */
export function linkAddress(port) {
  return port.port === 0 ? address("ports", { node: port.guid }) : address("link", { port: portId(port) });
}

/** The view and the parameters that the browser's address names now. */
export function currentAddress() {
  const [, name, query] = /^#?\/?([^?]*)\??(.*)$/s.exec(location.hash) ?? [];
  return { name: name || "findings", params: new URLSearchParams(query) };
}
