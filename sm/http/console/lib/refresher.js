// When to read something again.

/** The changes of one fault come close together, and are read once. */
const GATHER_MS = 150;
/** Many consoles hear of a change at the same moment, and should not all ask at that moment. */
const JITTER_MS = 500;
/** However much changes, a load rests this long after the last. It rests longer if the daemon was slow. */
const LEAST_REST_MS = 1000;

/** Runs one load at a time: at once if the reader asks, soon if the daemon tells of a change, and else slowly. */
export class Refresher {
  #load;
  #period;
  #signal;
  #timer = 0;
  #due = Infinity;
  #restUntil = 0;
  #isRunning = false;

  /**
   * @param {() => Promise<void>} load It must not throw.
   * @param {number} period In milliseconds, between loads while nothing is said to change.
   * @param {AbortSignal} signal Ends it.
   */
  constructor(load, period, signal) {
    this.#load = load;
    this.#period = period;
    this.#signal = signal;
    signal.addEventListener("abort", () => clearTimeout(this.#timer));
  }

  now() {
    this.#schedule(performance.now());
  }

  soon() {
    this.#schedule(Math.max(performance.now() + GATHER_MS, this.#restUntil) + Math.random() * JITTER_MS);
  }

  /** @param {number} due */
  #schedule(due) {
    this.#due = Math.min(this.#due, due);
    clearTimeout(this.#timer);
    if (!this.#isRunning && !this.#signal.aborted) {
      this.#timer = setTimeout(() => this.#run(), this.#due - performance.now());
    }
  }

  async #run() {
    this.#due = Infinity;
    // A hidden tab reads nothing. All is read again when it is shown.
    if (document.hidden) {
      return;
    }
    const began = performance.now();
    this.#isRunning = true;
    await this.#load();
    this.#isRunning = false;
    const ended = performance.now();
    this.#restUntil = ended + Math.max(LEAST_REST_MS, 3 * (ended - began));
    this.#schedule(ended + this.#period * (0.9 + Math.random() * 0.2));
  }
}
