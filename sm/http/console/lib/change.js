// The one way in which the console changes anything: a dialog that shows a preview, and then does what it showed.

import { ApiError } from "./api.js";
import { h, update } from "./dom.js";
import { failure, notice } from "./widgets.js";

/** @typedef {import("./dom.js").Child} Child */

/**
 * @typedef {object} Previewed
 * @property {Child} shown What would happen.
 * @property {(() => Promise<Child>) | null} apply Does just that, and says what came of it. Null if there is nothing to do.
 */

/**
 * @typedef {object} Change
 * @property {string} title
 * @property {string} verb The label of the button that makes the change.
 * @property {"primary" | "danger"} [look]
 * @property {Child} [fields] What the preview depends on. To edit one withdraws the preview.
 * @property {Child} [remarks] Fields that the preview does not depend on, such as a reason.
 * @property {() => Promise<Previewed>} preview
 */

/**
 * @param {string} label
 * @param {HTMLElement} control
 * @param {string} [hint]
 */
export function field(label, control, hint) {
  return h(
    "div",
    { class: "field" },
    h("label", null, h("span", null, label), control),
    hint && h("small", null, hint),
  );
}

/**
 * @param {string} label
 * @param {HTMLInputElement} box
 */
export function checkField(label, box) {
  return h("label", { class: "check" }, box, label);
}

/**
 * With no `fields`, the preview is asked for at once.
 * @param {import("./view.js").View} view
 * @param {Change} change
 */
export function openChange(view, change) {
  /** @type {"editing" | "previewing" | "previewed" | "applying" | "done"} */
  let step = "editing";
  /** @type {Previewed["apply"]} */
  let apply = null;
  // A preview that arrives after an edit is for other values, and is dropped.
  let edits = 0;

  const fields = h("fieldset", { oninput: withdraw }, change.fields);
  const remarks = h("fieldset", null, change.remarks);
  const outcome = h("div", { class: "outcome", "aria-live": "polite" });
  const close = h("button", { type: "button", onclick: () => step !== "applying" && dialog.close() });
  const submit = h("button", { type: "submit" });
  const body = h("div", { class: "dialog-body" }, fields, outcome, remarks);
  const form = h(
    "form",
    { onsubmit },
    h("h2", { id: "dialog-title" }, change.title),
    body,
    h("footer", null, close, submit),
  );
  /** @type {HTMLDialogElement} */
  const dialog = h("dialog", { "aria-labelledby": "dialog-title", oncancel, onclose: () => dialog.remove() }, form);

  /**
   * @param {typeof step} next
   * @param {Child} shown
   */
  function show(next, shown) {
    step = next;
    const isArmed = step === "previewed" || step === "applying";
    update(outcome, shown);
    fields.hidden = step === "done";
    remarks.hidden = step === "done";
    fields.disabled = step === "applying";
    submit.hidden = step === "done";
    submit.className = isArmed ? (change.look ?? "primary") : "primary";
    submit.textContent = isArmed ? change.verb : "Preview";
    submit.setAttribute("aria-disabled", String(step === "previewing" || step === "applying"));
    close.textContent = step === "done" ? "Close" : "Cancel";
    close.setAttribute("aria-disabled", String(step === "applying"));
  }

  function withdraw() {
    edits += 1;
    show("editing", null);
  }

  async function preview() {
    const asked = edits;
    show("previewing", h("p", { class: "muted" }, "Working out what would change…"));
    const previewed = await change.preview().catch((error) => ({ shown: failure(error), apply: null }));
    if (asked === edits) {
      apply = previewed.apply;
      show(apply ? "previewed" : "editing", previewed.shown);
    }
  }

  /** @param {NonNullable<Previewed["apply"]>} previewedChange */
  async function commit(previewedChange) {
    show("applying", h("p", { class: "muted" }, "Waiting for the daemon…"));
    try {
      show("done", await previewedChange());
      close.focus();
    } catch (error) {
      const isUnknown = !(error instanceof ApiError) || !error.kind || error.kind === "unreachable";
      const doubt =
        isUnknown && notice("warning", "The change may have been made all the same. Look before you try again.");
      show("editing", [failure(error), doubt]);
    }
    view.refresh();
  }

  /** @param {Event} event */
  function onsubmit(event) {
    event.preventDefault();
    if (step === "editing") {
      preview();
    } else if (step === "previewed" && apply) {
      commit(apply);
    }
  }

  /** @param {Event} event */
  function oncancel(event) {
    if (step === "applying") {
      event.preventDefault();
    }
  }

  // A double click on Preview, or a key that is held down, must not also confirm.
  submit.addEventListener("click", (event) => event.detail > 1 && event.preventDefault());
  form.addEventListener("keydown", (event) => event.repeat && event.key === "Enter" && event.preventDefault());
  view.signal.addEventListener("abort", () => dialog.close());
  document.body.append(dialog);
  show("editing", null);
  dialog.showModal();
  if (!change.fields) {
    preview();
  }
}
