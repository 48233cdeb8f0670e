"""Fixtures for the tests against ibsim."""
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest
from playwright.sync_api import Browser, Page

from browser import Tab, chromium
from needs import need_program
from rig import topogen
from served import Served, simulate
from simlab import Lab


@pytest.fixture
def open_lab(tmp_path: Path) -> Iterator[Callable[[Path | str], Lab]]:
    """Starts ibsim on a topology file, or on a shape of topogen's. A failed test shows the managers' logs."""
    need_program("ibsim")
    labs: list[Lab] = []
    with ExitStack() as stack:

        def start(fabric: Path | str) -> Lab:
            labs.append(stack.enter_context(Lab(fabric if isinstance(fabric, Path) else topogen(fabric, tmp_path))))
            return labs[-1]

        yield start
        for log in (log for lab in labs for name in ("log", "output") for log in lab.dir.glob(f"*/{name}")):
            print(f"--- {log.parent.name}/{log.name}", *log.read_text(errors="replace").splitlines()[-40:], sep="\n")


@pytest.fixture
def simulated() -> Iterator[Callable[..., Served]]:
    """Starts `rsm --simulate` on a fabric and with flags, and makes a token for each role."""
    with ExitStack() as stack:
        yield lambda *arguments: stack.enter_context(simulate(*arguments))


@pytest.fixture(scope="session")
def browser() -> Iterator[Browser]:
    need_program("chromium")
    with chromium() as started:
        yield started


@pytest.fixture
def console(browser: Browser) -> Iterator[Callable[..., Page]]:
    """Opens the console at an address, signed in with a role's token or with none.

    The test fails if a request leaves the origin, or if the browser logs an error that does not match `expected`.
    """
    tabs: list[tuple[Tab, str | None]] = []

    def open_tab(api, address: str = "", role: str | None = "operator", expected: str | None = None, **options) -> Page:
        tab = Tab(browser, api.url, **options)
        tabs.append((tab, expected))
        return tab.open(address, api.tokens[role] if role else None)

    yield open_tab
    complaints = [text for tab, expected in tabs for text in tab.complaints
                  if not (expected and re.search(expected, text))]
    for tab, _ in tabs:
        tab.context.close()
    assert complaints == []
