// Where the token is kept. It is never a cookie, so no other site can have the browser send it.

const KEY = "rsm-token";

/** @returns {string | null} */
export function savedToken() {
  return sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY);
}

/**
 * @param {string} token
 * @param {"tab" | "browser"} scope
 */
export function saveToken(token, scope) {
  (scope === "browser" ? localStorage : sessionStorage).setItem(KEY, token);
}

/** @param {string} token Another tab may have saved a newer one, which stays. */
export function forgetToken(token) {
  for (const storage of [sessionStorage, localStorage]) {
    if (storage.getItem(KEY) === token) {
      storage.removeItem(KEY);
    }
  }
}

/** Takes `#token=SECRET` out of the address, so that it is not pasted or bookmarked. Says whether there was one. */
export function takeTokenFromAddress() {
  const token = location.hash.startsWith("#token=") && new URLSearchParams(location.hash.slice(1)).get("token");
  if (token) {
    history.replaceState(null, "", "#/findings");
    saveToken(token, "tab");
  }
  return Boolean(token);
}
