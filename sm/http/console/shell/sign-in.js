// The page that asks for a token. It leaves the address alone, so a pasted one still leads to its view.

import { checkField, field } from "../lib/change.js";
import { h, update } from "../lib/dom.js";
import { failure, notice } from "../lib/widgets.js";

/**
 * @param {string | null} reason Why the reader is asked, if they were signed in before.
 * @param {(token: string, scope: "tab" | "browser") => Promise<void>} signIn
 */
export function showSignIn(reason, signIn) {
  const token = h("input", { type: "password", required: true, autocomplete: "off", spellcheck: "false" });
  const remember = h("input", { type: "checkbox" });
  const outcome = h("div", { role: "alert" }, reason && notice("warning", reason));

  /** @param {Event} event */
  async function onsubmit(event) {
    event.preventDefault();
    const secret = token.value.trim();
    if (!/^[!-~]+$/.test(secret)) {
      update(outcome, notice("error", "That is not a token. Paste only the secret, which is one word."));
      return;
    }
    await signIn(secret, remember.checked ? "browser" : "tab").catch((error) => update(outcome, failure(error)));
  }

  const form = h(
    "form",
    { class: "card", onsubmit },
    h("h1", { class: "brand" }, h("img", { src: "console/icon.svg", alt: "" }), "Sign in to rsm"),
    outcome,
    field("Token", token),
    checkField("Stay signed in on this browser", remember),
    h("button", { type: "submit", class: "primary" }, "Sign in"),
    h("p", { class: "muted" }, "To make a token, run this on the master's host:"),
    h("code", null, "rsmctl token create NAME --role viewer"),
  );
  document.title = "Sign in · rsm";
  document.body.replaceChildren(h("main", { class: "sign-in" }, form));
  token.focus();
}
