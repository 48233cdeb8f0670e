"""The console in Chromium, for the tests, the benchmark and the README's picture."""
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from playwright.sync_api import Browser, ConsoleMessage, Page, Request, expect, sync_playwright

# The limit only ends a hang, so it is far above any normal time.
LIMIT_MS = 90_000
DESKTOP = {"width": 1440, "height": 900}
PHONE = {"width": 375, "height": 740}
# Without these, Chromium calls its maker's hosts at every start.
FLAGS = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
         "--disable-component-update", "--disable-sync"]
# It runs before each page that a tab loads. The window's name outlasts a reload, which thus does not undo a sign-out.
SIGN_IN_ONCE = """token => {
    if (location.protocol.startsWith("http") && !window.name) {
        window.name = "signed in";
        sessionStorage.setItem("rsm-token", token);
    }
}"""


@contextmanager
def chromium() -> Iterator[Browser]:
    """The Chromium that is on PATH. Playwright's own browsers are never fetched."""
    program = shutil.which("chromium")
    if not program:
        raise FileNotFoundError("chromium is not on PATH")
    expect.set_options(timeout=LIMIT_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=FLAGS)
        try:
            yield browser
        finally:
            browser.close()


class Tab:
    """A page with storage of its own, and a record of all that it should not have done.

    `options` are those of a Playwright context, such as `color_scheme` and `viewport`.
    """

    def __init__(self, browser: Browser, url: str, **options: Any) -> None:
        self.url = url.rstrip("/")
        self.complaints: list[str] = []
        settings: dict[str, Any] = {"viewport": DESKTOP, "timezone_id": "UTC", **options}
        self.context = browser.new_context(**settings)
        self.context.set_default_timeout(LIMIT_MS)
        self.page = self.context.new_page()
        self.page.on("console", self._note_message)
        self.page.on("pageerror", lambda error: self.complaints.append(f"uncaught: {error.stack}"))
        self.page.on("request", self._note_request)

    def open(self, address: str, token: str | None) -> Page:
        """Go to an address such as `#/ports?q=leaf01`, signed in with the token if there is one."""
        if token:
            self.page.add_init_script(f"({SIGN_IN_ONCE})({json.dumps(token)})")
        self.page.goto(f"{self.url}/{address}")
        return self.page

    def _note_message(self, message: ConsoleMessage) -> None:
        if message.type in ("error", "warning"):
            self.complaints.append(f"{message.text} ({message.location['url']})")

    def _note_request(self, request: Request) -> None:
        if not request.url.startswith((f"{self.url}/", "data:")):
            self.complaints.append(f"a request left the origin: {request.url}")
