"""Make the README's picture of the console again, from a generated fabric with a few faults.

usage: python tests/tools/screenshot.py [FILE]     (default: docs/console.png)

It needs the Python of tests/setup, which has Playwright. RSM and RSMCTL name the programs, as for the tests.
"""
import sys
from pathlib import Path

from playwright.sync_api import expect

from browser import Tab, chromium
from rig import ROOT
from served import simulate

FABRIC = "rails:4:8:4"
COMMANDS = [
    "sim traffic --load 40",
    "sim cut unit2-rail1/12",
    "sim degrade unit1-rail3/10",
    "sim errors unit3-rail0/9",
    "port drain unit3-rail0/9 --reason 'ticket 4711'",
]
FINDINGS = ["is missing", "runs at 1x", "has errors"]


def main(picture: Path) -> None:
    with simulate(FABRIC) as api, chromium() as browser:
        tab = Tab(browser, api.url, viewport={"width": 1280, "height": 760})
        page = tab.open("#/findings", api.tokens["operator"])
        expect(page.get_by_text("No errors or warnings")).to_be_visible()
        for command in COMMANDS:
            api.rsmctl(command)
        for words in FINDINGS:
            expect(page.locator(".finding", has_text=words).first).to_be_visible()
        expect(page.get_by_text("may be faults that are not listed")).to_have_count(0)
        page.screenshot(path=picture)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else ROOT / "docs/console.png")
