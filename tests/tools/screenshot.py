"""Make the pictures of the console and of the doctor's page again, from a generated fabric with a few faults.

usage: python tests/tools/screenshot.py [FOLDER]     (default: docs)

It needs the Python of tests/setup, which has Playwright. RSM and RSMCTL name the programs, as for the tests.
Reduce the pictures to 256 colours before you commit them, which makes them about a third of the size.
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
WINDOW = {"width": 1280, "height": 800}


def main(folder: Path) -> None:
    with simulate(FABRIC, "--perfmgr_sweep_time_s", "2") as api, chromium() as browser:
        page = Tab(browser, api.url, viewport=WINDOW).open("#/findings", api.tokens["operator"])
        expect(page.get_by_text("No errors or warnings")).to_be_visible()
        for command in COMMANDS:
            api.rsmctl(command)
        for words in FINDINGS:
            expect(page.locator(".finding", has_text=words).first).to_be_visible()
        expect(page.get_by_text("may be faults that are not listed")).to_have_count(0)
        # A picture has no scroll bar, so the room that is kept for one would be an empty strip.
        page.evaluate("document.documentElement.style.scrollbarGutter = 'auto'")
        page.screenshot(path=folder / "console.png")

        api.run("doctor --interval 1 --html report.html")
        page = Tab(browser, api.home.as_uri(), viewport=WINDOW).open("report.html", None)
        page.get_by_role("button", name="Spines, 4 switches").click()
        page.locator(".map-viewport").click(position={"x": 2, "y": 2})  # This ends the selection.
        page.screenshot(path=folder / "doctor.png")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else ROOT / "docs")
