// The console's contact with the daemon.

import { ApiError, Client } from "../lib/api.js";
import { now } from "../lib/clock.js";
import { Refresher } from "../lib/refresher.js";
import { messages } from "./stream.js";

/** The daemon sends a heartbeat after 10 s of silence. Two that are missed mean that it is lost. */
const SILENCE_MS = 25_000;
const FIRST_RETRY_MS = 500;
const LONGEST_RETRY_MS = 5000;
const STATUS_PERIOD_MS = 15_000;

/** @param {string} token */
export async function connect(token) {
  const client = new Client(token);
  const session = await client.get("/whoami");
  return new Connection(client, session, await client.get("/overview"));
}

/**
 * Follows the daemon's stream for as long as the tab is shown, and keeps its status. It tells its listeners:
 * - each `Api.Topic` that has changed, and `reconnected` if anything may have;
 * - `refresh` when all is to be read again at once;
 * - `status` when that has been read, and `contact` when the daemon is lost or back.
 */
export class Connection extends EventTarget {
  /**
   * When the daemon was last heard, if it is lost.
   * @type {number | null}
   */
  lostSince = null;
  /** The tab has been hidden for long, and what it shows has not been read again yet. */
  isCatchingUp = false;
  #lastHeard = now();
  #isStreamUp = true;
  #isStatusRead = true;
  #overview;
  #closing = new AbortController();
  /** Ends the present stream and its retries. */
  #following = new AbortController();
  #statusReader = new Refresher(() => this.#readStatus(), STATUS_PERIOD_MS, this.#closing.signal);

  /**
   * @param {Client} client
   * @param {Api.Holder} session
   * @param {Api.Overview} overview
   */
  constructor(client, session, overview) {
    super();
    this.client = client;
    this.session = session;
    this.#overview = overview;
    document.addEventListener("visibilitychange", () => this.#followIfShown(), { signal: this.#closing.signal });
    this.#followIfShown();
  }

  get status() {
    return this.#overview.status;
  }

  get asOf() {
    return this.#overview.as_of;
  }

  get isSimulated() {
    return this.#overview.simulated;
  }

  refresh() {
    this.#statusReader.now();
    this.#tell("refresh");
  }

  close() {
    this.#closing.abort();
    this.#following.abort();
  }

  /** @param {string} news */
  #tell(news) {
    if (!this.#closing.signal.aborted) {
      this.dispatchEvent(new Event(news));
    }
  }

  /** A browser has six connections to a host, so a few tabs in the background must not each keep one. */
  #followIfShown() {
    this.#following.abort();
    this.#following = new AbortController();
    if (document.hidden) {
      return;
    }
    if (now() - this.#lastHeard > SILENCE_MS) {
      this.isCatchingUp = true;
      this.#tell("contact");
      this.#tell("refresh");
    }
    this.#follow(this.#following.signal);
  }

  /** @param {AbortSignal} signal */
  async #follow(signal) {
    let pause = FIRST_RETRY_MS;
    while (!signal.aborted) {
      const wasGreeted = await this.#readStream(signal);
      if (signal.aborted) {
        return;
      }
      this.#isStreamUp = false;
      this.#judgeContact();
      pause = wasGreeted ? FIRST_RETRY_MS : Math.min(2 * pause, LONGEST_RETRY_MS);
      await new Promise((resolve) => setTimeout(resolve, pause * (0.5 + Math.random())));
    }
  }

  /**
   * Reads one stream to its end, and says whether it had begun.
   * @param {AbortSignal} signal
   */
  async #readStream(signal) {
    const silence = new AbortController();
    let watchdog = setTimeout(() => silence.abort(), SILENCE_MS);
    let wasGreeted = false;
    try {
      const reply = await this.client.open("/events/stream", { signal: AbortSignal.any([signal, silence.signal]) });
      for await (const { name, data } of messages(reply)) {
        clearTimeout(watchdog);
        watchdog = setTimeout(() => silence.abort(), SILENCE_MS);
        wasGreeted = true;
        this.#hear(name, data);
      }
    } catch {
      // However the stream has broken, the cure is the same. A refused token has reached `onRefused` already.
    }
    clearTimeout(watchdog);
    silence.abort();
    return wasGreeted;
  }

  /**
   * @param {string} name
   * @param {any} data
   */
  #hear(name, data) {
    this.#lastHeard = now();
    if (name === "hello") {
      // Contact counts as made when the status is fresh too, so that the banner does not lift from old data.
      this.#isStreamUp = true;
      this.#isStatusRead = this.lostSince === null;
      this.#statusReader.now();
      this.#tell("reconnected");
    } else if (name === "changed") {
      this.#statusReader.soon();
      for (const topic of data.what) {
        this.#tell(topic);
      }
    } else if (name === "event" || name === "missed") {
      this.#tell("event");
    } else if (name === "end") {
      // The reply to this says whether the token was the cause.
      this.#statusReader.now();
    }
  }

  async #readStatus() {
    try {
      this.#overview = await this.client.get("/overview", {}, this.#closing.signal);
      this.#isStatusRead = true;
      this.isCatchingUp = false;
      if (this.#isStreamUp) {
        this.#lastHeard = now();
      }
      this.#tell("status");
    } catch (error) {
      this.#isStatusRead = false;
      if (error instanceof ApiError && this.#isStreamUp) {
        this.#statusReader.soon();
      }
    }
    this.#judgeContact();
  }

  #judgeContact() {
    const isLost = !(this.#isStreamUp && this.#isStatusRead);
    if (isLost === (this.lostSince !== null)) {
      return;
    }
    this.lostSince = isLost ? this.#lastHeard : null;
    this.#tell("contact");
    if (!isLost) {
      this.#tell("refresh");
    }
  }
}
