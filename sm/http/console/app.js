// The console's start: signing in, and mounting the view that the address names.

import { address, currentAddress } from "./lib/address.js";
import { ApiError } from "./lib/api.js";
import { advanceAges } from "./lib/clock.js";
import { h } from "./lib/dom.js";
import { View } from "./lib/view.js";
import { button, empty, notice, pageHead } from "./lib/widgets.js";
import { connect } from "./shell/connection.js";
import { Frame, VIEWS } from "./shell/frame.js";
import { showSignIn } from "./shell/sign-in.js";
import { forgetToken, savedToken, saveToken, takeTokenFromAddress } from "./shell/token.js";

const REFUSED = "The daemon does not take your token any more. It may have been revoked.";
const RETRY_MS = 2000;

/** @type {{connection: import("./shell/connection.js").Connection, frame: Frame} | null} */
let signedIn = null;
/** @type {View | null} */
let view = null;
let retry = 0;

/** Signs in with the saved token. While the daemon is away, the token is kept and tried again. */
async function start() {
  clearTimeout(retry);
  const token = savedToken();
  if (!token) {
    askForToken(null);
    return;
  }
  try {
    await signIn(token);
  } catch (error) {
    if (error instanceof ApiError && error.status === 401) {
      forgetToken(token);
      askForToken(REFUSED);
      return;
    }
    const message = `The console cannot start: ${error instanceof Error ? error.message : error}. It keeps trying.`;
    document.body.replaceChildren(h("main", { class: "sign-in", role: "alert" }, notice("error", message)));
    retry = setTimeout(start, RETRY_MS);
  }
}

/** @param {string} token */
async function signIn(token) {
  const connection = await connect(token);
  leave();
  /** @param {string | null} reason */
  const signOut = (reason) => {
    if (signedIn?.connection === connection) {
      forgetToken(token);
      askForToken(reason);
    }
  };
  connection.client.onRefused = () => signOut(REFUSED);
  signedIn = { connection, frame: new Frame(connection, () => signOut(null)) };
  route();
}

/** @param {string | null} reason */
function askForToken(reason) {
  leave();
  showSignIn(reason, async (token, scope) => {
    await signIn(token);
    saveToken(token, scope);
  });
}

function leave() {
  view?.unmount();
  view = null;
  signedIn?.connection.close();
  signedIn = null;
}

async function route() {
  if (!signedIn) {
    return;
  }
  const { name, params } = currentAddress();
  if (view?.name === name) {
    view.moveTo(params);
    return;
  }
  const { connection, frame } = signedIn;
  const isFirst = view === null;
  view?.unmount();
  const next = new View(name, params, connection);
  view = next;
  frame.showView(name);
  frame.main.replaceChildren(next.failures, next.root);
  if (!isFirst) {
    frame.main.focus({ preventScroll: true });
    scrollTo(0, 0);
  }
  if (!VIEWS.has(name)) {
    const home = h("a", { href: address("findings") }, "Go to the findings");
    next.root.append(pageHead("Not found"), empty("The console has no such page. ", home));
    return;
  }
  const module = await import(`./views/${name}.js`).catch(() => null);
  if (!module) {
    // A browser does not try again for a module that it once failed to fetch.
    next.root.append(
      notice(
        "error",
        "This view could not be fetched. ",
        button("Reload", () => location.reload()),
      ),
    );
  } else if (!next.signal.aborted) {
    module.mount(next);
  }
}

/** @param {KeyboardEvent} event */
function goToSearch(event) {
  const isTyping = event.target instanceof Element && event.target.closest("input, textarea, select, dialog");
  if (event.key !== "/" || event.ctrlKey || event.metaKey || event.altKey || isTyping) {
    return;
  }
  const box = document.querySelector("main input[type=search]");
  if (box instanceof HTMLInputElement) {
    event.preventDefault();
    box.focus();
    box.select();
  }
}

addEventListener("hashchange", () => (takeTokenFromAddress() ? start() : route()));
addEventListener("keydown", goToSearch);
setInterval(advanceAges, 1000);
takeTokenFromAddress();
start();
