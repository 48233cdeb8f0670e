// Requests to /api/v1, each with the token.

import { queryText } from "./address.js";
import { setClock } from "./clock.js";

/** A reading that takes longer than this is given up, so that it cannot hold back the next. */
const READ_TIMEOUT_MS = 60_000;

/** A refusal, or with the status 0, a request that got no reply. */
export class ApiError extends Error {
  /**
   * @param {number} status
   * @param {Partial<Api.Refusal>} refusal
   */
  constructor(status, refusal) {
    super(refusal.message ?? `the daemon answered with status ${status}`);
    this.status = status;
    this.kind = refusal.kind;
    this.notes = refusal.notes ?? [];
  }
}

/** The daemon, as one token may see it. */
export class Client {
  #token;
  /** Called when the daemon no longer takes the token. */
  onRefused = () => {};

  /** @param {string} token */
  constructor(token) {
    this.#token = token;
  }

  /**
   * The reply, with its body still to be read.
   * @param {string} path
   * @param {RequestInit & {headers?: Record<string, string>}} options
   */
  async open(path, options) {
    const headers = { ...options.headers, Authorization: `Bearer ${this.#token}` };
    let reply;
    try {
      reply = await fetch(`api/v1${path}`, { ...options, headers, credentials: "omit", cache: "no-store" });
    } catch (error) {
      if (error instanceof DOMException && error.name === "AbortError") {
        throw error;
      }
      throw new ApiError(0, { message: "the daemon does not answer" });
    }
    setClock(reply.headers.get("Date"));
    if (reply.ok) {
      return reply;
    }
    if (reply.status === 401) {
      this.onRefused();
    }
    throw new ApiError(reply.status, await reply.json().catch(() => ({})));
  }

  /**
   * @param {string} path
   * @param {import("./address.js").Query} [query]
   * @param {AbortSignal} [signal]
   * @returns {Promise<any>}
   */
  async get(path, query = {}, signal = undefined) {
    const timeout = AbortSignal.timeout(READ_TIMEOUT_MS);
    const options = { signal: signal ? AbortSignal.any([signal, timeout]) : timeout };
    return (await this.open(path + queryText(query), options)).json();
  }

  /**
   * A change has no time limit and is never aborted, because its outcome would then be unknown.
   * @param {string} path
   * @param {object} body
   * @returns {Promise<any>}
   */
  async post(path, body) {
    const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
    return (await this.open(path, options)).json();
  }
}
