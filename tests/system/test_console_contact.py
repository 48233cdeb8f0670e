"""The console when its daemon is lost, silent or not the master."""
import signal

from playwright.sync_api import expect

from rig import RSM, bring_up, node_ids, until_role
from served import serve

UNREACHABLE = "net::ERR_|status of 503"


def banner(page):
    return page.get_by_role("alert").filter(has_text="No contact with the daemon since")


def test_a_lost_daemon_is_announced_and_its_restart_is_followed(open_lab, console):
    lab = open_lab("fat2 4")
    manager = bring_up(lab, f"{RSM} -F /dev/null --http 127.0.0.1:0")
    api = serve(lab)
    page = console(api, "#/ports", role="viewer", expected=UNREACHABLE)
    expect(page.locator("tbody tr")).to_have_count(16)
    expect(page.get_by_text("Subnet up")).to_be_visible()
    expect(page.get_by_text("Simulated", exact=True)).to_have_count(0)
    page.get_by_role("searchbox").fill("leaf001")
    expect(page.locator("tbody tr")).to_have_count(4)

    manager.terminate()
    manager.wait()
    expect(banner(page)).to_be_visible()
    expect(page.get_by_text("Subnet up")).to_have_count(0)
    expect(page.locator(".view")).to_have_css("filter", "grayscale(1)")

    bring_up(lab, f"{RSM} -F /dev/null --http {api.url.removeprefix('http://').rstrip('/')}")
    expect(banner(page)).to_have_count(0)
    lab.console(f'Unlink "{node_ids(lab.topology)["leaf001"]}"[3]')
    expect(page.get_by_role("table")).to_contain_text("Missing")
    expect(page.get_by_role("searchbox")).to_have_value("leaf001")


def test_a_silent_daemon_is_announced(simulated, console):
    api = simulated("leaf-spine:4")
    page = console(api, role="viewer")
    page.clock.install()
    with page.expect_response("**/events/stream"):
        page.reload()
    expect(page.get_by_text("No errors or warnings")).to_be_visible()
    api.process.send_signal(signal.SIGSTOP)
    try:
        # The connection stays open, so only the missing heartbeats can tell.
        page.clock.fast_forward(30_000)
        expect(banner(page)).to_be_visible()
    finally:
        api.process.send_signal(signal.SIGCONT)
    expect(banner(page)).to_have_count(0)


def test_a_master_hands_over_and_then_says_that_it_is_a_standby(open_lab, console):
    lab = open_lab("fat2 4")
    other = node_ids(lab.topology)["node00007"]
    bring_up(lab, f"{RSM} -F /dev/null -p 5 --http 127.0.0.1:0")
    lab.start(f"{RSM} -F /dev/null -p 1", other)
    until_role(lab, other, "STANDBY")
    page = console(serve(lab), "#/managers", expected=UNREACHABLE)
    expect(page.get_by_role("row", name="node00007")).to_contain_text("Standby")
    page.get_by_role("button", name="Hand over…").click()
    page.get_by_role("button", name="Hand over", exact=True).click()
    page.get_by_role("button", name="Close").click()
    until_role(lab, other, "MASTER")
    expect(page.get_by_role("status")).to_contain_text("This manager is a standby")
    expect(page.get_by_role("button", name="Hand over…")).to_have_count(0)
