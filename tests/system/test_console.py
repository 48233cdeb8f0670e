"""An operator's work in the console, in Chromium."""
import re

import pytest
from playwright.sync_api import expect

from browser import PHONE
from rig import topogen, wait_for

FABRIC = "leaf-spine:4"
VIEWS = ["findings", "ports", "servers", "tenants", "managers", "map"]


def button(place, name):
    return place.get_by_role("button", name=name, exact=True)


def card(page, title):
    return page.locator("section.card").filter(has=page.get_by_role("heading", name=title, exact=True))


def link_address(api, name):
    node, port = name.split("/")
    guid = next(found["guid"] for found in api.rsmctl("nodes")["nodes"] if found["node"].split()[0] == node)
    return f"#/link?port={guid}/{port}"


def members(api, name):
    partition = next(found for found in api.rsmctl("partitions")["partitions"] if found["name"] == name)
    return sorted(member["node"].split()[0] for member in partition["members"])


@pytest.fixture
def tenants(simulated):
    api = simulated(FABRIC)
    api.rsmctl("partitions add red node00001 node00002")
    api.rsmctl("partitions add blue node00003")
    return api


def test_a_cut_cable_appears_without_a_reload_and_disturbs_nothing(simulated, console):
    api = simulated(FABRIC)
    page = console(api)
    expect(card(page, "Findings")).to_contain_text("No errors or warnings in the last examination")
    expect(card(page, "Findings")).to_contain_text(re.compile("Examined .* ago: 6 switches, 8 adapters and 16 links"))
    expect(page.get_by_text("Simulated", exact=True)).to_be_visible()
    search = page.get_by_role("searchbox")
    search.press_sequentially("half a na")
    note = page.locator(".finding.note p").first
    note.evaluate("note => { window.kept = note.firstChild }")

    api.rsmctl("sim cut leaf001/3")
    finding = page.locator(".finding", has_text="Missing cable")
    expect(finding).to_contain_text("What to do: Plug the cable in")
    expect(card(page, "Events")).to_contain_text(re.compile("Link down: .*leaf001/3"))
    expect(card(page, "Findings")).not_to_contain_text("No errors or warnings")
    expect(page).to_have_title(re.compile(r"^\(\d\) Findings"))
    expect(search).to_be_focused()
    expect(search).to_have_value("half a na")
    assert page.evaluate("kept.isConnected"), "text that did not change was replaced, which would end a selection"

    search.fill("")
    finding.get_by_role("link", name="leaf001/3").click()
    expect(page.locator(".subtitle")).to_contain_text("Missing")
    api.rsmctl("sim mend leaf001/3")
    expect(page.locator(".subtitle")).to_contain_text("Active")
    expect(card(page, "Events")).to_contain_text("Link up")


def test_the_count_of_active_links_leaves_out_those_inside_a_switch_as_the_table_does(simulated, console, tmp_path):
    topology = tmp_path / "sharp.topo"
    names = ["node1 mlx5_0", "node2 mlx5_0", "Mellanox Technologies Aggregation Node"]
    switch = 'Switch 3 "s" # "leaf"\n' + "".join(f'[{port}] "h{port}"[1]\n' for port in (1, 2, 3))
    adapters = [f'\nCa 1 "h{port}" # "{name}"\n[1] "s"[{port}]\n' for port, name in enumerate(names, 1)]
    topology.write_text(switch + "".join(adapters))
    api = simulated(str(topology))
    status = api.rsmctl("status")
    assert (status["active_links"], status["cables"], status["active_cables"]) == (3, 2, 2)
    page = console(api)
    expect(card(page, "Findings")).to_contain_text("2 adapters and 2 links")
    tile = page.locator(".tile", has_text="Active links")
    expect(tile.locator("strong")).to_have_text("2")
    tile.click()
    expect(page.get_by_role("heading", name="2 links")).to_be_visible()


def test_a_link_is_found_drained_and_released(simulated, console):
    api = simulated(FABRIC)
    page = console(api, "#/ports")
    page.get_by_role("searchbox").fill("leaf002")
    expect(page.get_by_role("heading", name="4 links")).to_be_visible()
    page.get_by_role("link", name="leaf002/3").click()
    button(page, "Drain…").click()
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text(re.compile(r"Routes that move[1-9]\d* of \d+"))
    assert api.rsmctl("status")["drains"] == []
    dialog.get_by_label("Reason").fill("ticket 4711")
    button(dialog, "Drain").click()
    button(dialog, "Close").click()
    [drain] = api.rsmctl("status")["drains"]
    assert "leaf002/3" in drain["name"] and drain["reason"] == "ticket 4711" and "operator" in drain["by"]
    expect(page.locator(".subtitle")).to_contain_text("ticket 4711")

    button(page, "Release…").click()
    button(dialog, "Release").click()
    button(dialog, "Close").click()
    assert api.rsmctl("status")["drains"] == []
    expect(button(page, "Drain…")).to_be_visible()


def test_a_drain_is_not_called_harmless_if_it_needs_a_switch_that_has_hung(simulated, console):
    api = simulated(FABRIC)
    api.rsmctl("sim hang leaf002")
    api.run("sweep")
    page = console(api, link_address(api, "leaf002/3"))
    button(page, "Drain…").click()
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text("Hosts cut offnot known")
    expect(dialog).to_contain_text(re.compile("do not answer or refuse Sets: .*leaf002"))


def test_the_only_cable_of_a_host_is_drained_only_on_purpose(simulated, console):
    api = simulated(FABRIC)
    page = console(api, link_address(api, "node00005/1"))
    button(page, "Drain…").click()
    dialog = page.get_by_role("dialog")
    button(dialog, "Drain").click()
    expect(dialog.get_by_label("Drain it all the same")).to_be_focused()
    assert api.rsmctl("status")["drains"] == []
    dialog.get_by_label("Drain it all the same").check()
    button(dialog, "Drain").click()
    button(dialog, "Close").click()
    assert len(api.rsmctl("status")["drains"]) == 1


def test_a_links_traffic_and_errors_are_plotted(simulated, console, tmp_path):
    (tmp_path / "rsm.toml").write_text('[history]\nstep = "1s"\n')
    api = simulated(FABRIC, "-F", str(tmp_path / "rsm.toml"), "--perfmgr_sweep_time_s", "1")
    api.rsmctl("sim traffic node00001 --to node00007 --load 50")
    api.rsmctl("sim errors node00001/1")
    page = console(api, link_address(api, "node00001/1"))
    expect(page.locator(".plot", has_text="Sent").locator(".readout .series-1 b")).to_have_text(re.compile(r"^(49|50)"))
    errors = page.locator(".plot", has_text="Errors")
    expect(errors.locator(".readout .series-1 b")).to_have_text(re.compile("^[1-9]"))
    expect(errors.locator(".readout .series-2 b")).to_have_text("0")


def test_a_plot_draws_no_line_across_a_gap(simulated, console):
    page = console(simulated(FABRIC), "#/managers")
    expect(page.get_by_role("heading", name="Managers", exact=True)).to_be_visible()
    page.evaluate("""async () => {
        const { Plot } = await import("./console/lib/plot.js");
        const plot = new Plot({ title: "Sent", unit: "", format: String, scale: "from zero" });
        document.body.append(plot.element);
        const points = [0, 1, 5].map((step) => ({ from: step * 1000, to: step * 1000 + 1000, value: step + 1 }));
        plot.show({ from: 0, to: 6000, gaps: [{ from: 2000, to: 5000 }], series: [{ label: "a", points }] });
    }""")
    assert page.locator(".plot .line").get_attribute("d").count("M") == 2
    page.locator(".plot svg").hover()
    expect(page.locator(".readout")).to_contain_text("no record")
    page.locator(".plot svg").press("ArrowLeft")
    expect(page.locator(".readout b")).to_have_text("2")


def test_errors_are_plotted_as_none_only_where_none_were_counted(simulated, console):
    """The errors' steps lie a second off the traffic's, and are not all of one length."""
    page = console(simulated(FABRIC), "#/managers")
    expect(page.get_by_role("heading", name="Managers", exact=True).first).to_be_visible()
    page.evaluate("""async () => {
        const { HistoryPlots } = await import("./console/views/link/history.js");
        const plots = new HistoryPlots();
        document.body.append(plots.element);
        const time = (seconds) => new Date(seconds * 1000).toISOString();
        const end = { node: "leaf", guid: "0x1", port: 1 };
        const series = [[4, 10], [10, 14], [14, 19]].map(
            ([from, to]) => ({ from: time(from), to: time(to), errors: { SymbolErrorCounter: to - from } }));
        const ports = [{ ...end, series: { seconds_read: [5, 6, 4, 5] } }];
        const traffic = { from: [0, 5, 11, 15], to: [5, 11, 15, 20], ports };
        const errors = [{ ...end, series }];
        plots.show({ since: time(0), until: time(20), unrecorded: [], cables: [], traffic, errors }, [end]);
    }""")
    plot = page.locator(".plot", has_text="Errors")
    for rate in ["60", "60", "60", "0"]:
        plot.locator("svg").press("ArrowLeft")
        expect(plot.locator(".readout b")).to_have_text(rate)


def test_a_server_is_moved_between_tenants(tenants, console):
    page = console(tenants, "#/tenants", role="tenants")
    page.get_by_role("link", name="red", exact=True).click()
    button(page, "Move node00002").click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("To the tenant").fill("blue")
    button(dialog, "Preview").click()
    expect(dialog.locator(".change", has_text="red")).to_contain_text("loses 1 port: node00002")
    expect(dialog.locator(".change", has_text="blue")).to_contain_text("gains as full 1 port: node00002")
    assert members(tenants, "red") == ["node00001", "node00002"]
    button(dialog, "Move").click()
    button(dialog, "Close").click()
    assert (members(tenants, "red"), members(tenants, "blue")) == (["node00001"], ["node00002", "node00003"])
    expect(page.get_by_role("table", name="Members")).not_to_contain_text("node00002")
    expect(card(page, "History")).to_contain_text("partitions move red blue node00002")


def test_only_what_was_previewed_is_applied(tenants, console):
    page = console(tenants, "#/tenants?name=red", role="tenants")
    dialog = page.get_by_role("dialog")
    button(page, "Add…").click()
    dialog.get_by_label("Members", exact=True).fill("node00004")
    button(dialog, "Preview").click()
    expect(button(dialog, "Add")).to_be_visible()
    dialog.get_by_label("Members", exact=True).fill("node00005")
    expect(button(dialog, "Add")).to_have_count(0)
    button(dialog, "Cancel").click()

    button(page, "Delete tenant…").click()
    expect(dialog).to_contain_text("loses 2 ports")
    tenants.rsmctl("partitions add red node00006")
    button(dialog, "Delete").click()
    expect(dialog).to_contain_text("has changed since the preview, so nothing was done")
    assert members(tenants, "red") == ["node00001", "node00002", "node00006"]


def test_tenants_that_the_default_partition_joins_are_said_not_to_be_apart(simulated, console):
    api = simulated("fat-tree:4")
    api.rsmctl("partitions add red node00001")
    expect(console(api, "#/tenants").get_by_text("Tenants are not kept apart: 15 ports")).to_be_visible()


def test_a_hung_host_that_has_left_a_tenant_is_not_confirmed(tenants, console):
    tenants.rsmctl("sim hang node00002")
    tenants.run("partitions remove red node00002")
    expect(console(tenants, "#/tenants").get_by_text("P_Keys are not confirmed")).to_contain_text("node00002")


def test_a_tenant_is_created_and_loses_a_server(tenants, console):
    page = console(tenants, "#/tenants", role="tenants")
    dialog = page.get_by_role("dialog")
    button(page, "New tenant…").click()
    dialog.get_by_label("Name").fill("red")
    dialog.get_by_label("Members", exact=True).fill("node[00004-00005]")
    button(dialog, "Preview").click()
    expect(dialog).to_contain_text("There is a tenant red already")
    dialog.get_by_label("Name").fill("green")
    for step in ("Preview", "Create", "Close"):
        button(dialog, step).click()
    page.get_by_role("link", name="green").click()
    button(page, "Remove node00004").click()
    for step in ("Preview", "Remove", "Close"):
        button(dialog, step).click()
    assert members(tenants, "green") == ["node00005"]


def test_a_viewer_can_change_nothing(tenants, console):
    tenants.rsmctl("port drain spine000")
    places = {"#/tenants?name=red": "node00001", link_address(tenants, "leaf002/4"): "Serial",
              "#/ports?show=drained": "whole switch", "#/managers": "Priority"}
    offered = {}
    for role in ("viewer", "tenants", "operator"):
        page = console(tenants, role=role, expected="status of 403")
        offered[role] = set()
        for address, text in places.items():
            page.goto(f"{tenants.url}/{address}")
            expect(page.get_by_role("main")).to_contain_text(text)
            offered[role] |= set(page.locator("main button", has_text="…").all_inner_texts())
        status = page.evaluate("""async () => {
            const { Client } = await import("./console/lib/api.js");
            const client = new Client(sessionStorage.getItem("rsm-token"));
            return client.post("/ports/drain", { target: "leaf001/4" }).then(() => 200, (error) => error.status);
        }""")
        assert status == (200 if role == "operator" else 403)
    assert offered["viewer"] == set()
    assert offered["operator"] - offered["tenants"] == {"Drain…", "Release…", "Sweep…", "Reroute…"}


def test_hostile_names_stay_text(simulated, console, tmp_path):
    markup = "<img/src=x/onerror=alert(1)>"
    topology = topogen("fat2 4", tmp_path)
    topology.write_text(topology.read_text().replace("node00003", markup).replace("leaf001", "<b>a\u202eb</b>"))
    api = simulated(str(topology))
    api.rsmctl("sim cut spine000/2")
    page = console(api)
    shown = {"findings": r"<b>a\u{202e}b</b>", "ports": markup, "servers": markup, "tenants?name=0x7fff": markup}
    for address, text in shown.items():
        page.goto(f"{api.url}/#/{address}")
        expect(page.get_by_role("main")).to_contain_text(text)
        assert "\u202e" not in page.content()
        expect(page.locator("main img")).to_have_count(0)
    page.goto(f"{api.url}/#/ports")
    page.get_by_role("link", name=markup).click()
    expect(page.get_by_role("heading", level=1)).to_contain_text(markup)


def test_an_address_survives_sign_in_and_back_works(simulated, console):
    api = simulated(FABRIC)
    page = console(api, "#/ports?q=spine001&sort=-name", role=None, expected="status of 401")
    page.get_by_label("Token").fill("not-a-token")
    button(page, "Sign in").click()
    expect(page.get_by_role("alert")).to_contain_text("token")
    page.get_by_label("Token").fill(api.tokens["viewer"])
    button(page, "Sign in").click()
    expect(page.get_by_role("searchbox")).to_have_value("spine001")
    expect(page.get_by_role("columnheader", name="Port")).to_have_attribute("aria-sort", "descending")
    expect(page.locator("tbody tr")).to_have_count(4)

    button(page, "Drained").click()
    expect(page.get_by_text("No port matches")).to_be_visible()
    assert page.url.endswith("#/ports?q=spine001&sort=-name&show=drained")
    page.get_by_role("link", name="Servers").click()
    expect(page.get_by_role("heading", name="8 servers")).to_be_visible()
    page.go_back()
    page.go_back()
    expect(page.locator("tbody tr")).to_have_count(4)
    expect(button(page, "Cabled")).to_have_attribute("aria-pressed", "true")
    assert page.context.cookies() == []


def test_the_table_is_paged_by_the_daemon(simulated, console):
    page = console(simulated("leaf-spine:12"), "#/ports")
    expect(page.locator("tbody tr")).to_have_count(100)
    button(page, "Next").click()
    expect(page.locator("tbody tr")).to_have_count(44)
    page.reload()
    expect(page.locator("tbody tr")).to_have_count(44)
    button(page, "First").click()
    expect(page.locator("tbody tr")).to_have_count(100)


def test_a_token_leaves_the_address_and_its_revocation_leads_to_the_sign_in(simulated, console):
    api = simulated(FABRIC)
    page = console(api, f"#token={api.tokens['viewer']}", role=None, expected="status of 401")
    expect(card(page, "Findings")).to_be_visible()
    assert page.url == f"{api.url}/#/findings"
    api.rsmctl("token revoke viewer")
    expect(page.get_by_role("alert").filter(has_text="revoked")).to_be_visible()
    expect(page.get_by_label("Token")).to_be_focused()
    assert page.evaluate("sessionStorage.length + localStorage.length") == 0


def test_a_link_is_drained_by_keyboard_alone(simulated, console):
    api = simulated(FABRIC)
    page = console(api)

    def tab_to(target):
        expect(target).to_be_visible()
        for _ in range(60):
            page.keyboard.press("Tab")
            if target.evaluate("element => element === document.activeElement"):
                return page.keyboard.press("Enter")
        pytest.fail(f"Tab does not reach {target}")

    tab_to(page.get_by_role("link", name="Skip to content"))
    expect(page.get_by_role("main")).to_be_focused()
    tab_to(page.get_by_role("navigation").get_by_role("link", name="Ports"))
    expect(page.get_by_role("table")).to_be_visible()
    page.keyboard.type("/leaf003")
    expect(page.locator("tbody tr")).to_have_count(4)
    tab_to(page.get_by_role("link", name="leaf003/4"))
    tab_to(button(page, "Drain…"))
    dialog = page.get_by_role("dialog")
    expect(button(dialog, "Drain")).to_be_visible()
    page.keyboard.type("from a/keyboard\n")
    expect(button(dialog, "Close")).to_be_focused()
    page.keyboard.press("Escape")
    expect(button(page, "Release…")).to_be_focused()
    assert [drain["reason"] for drain in api.rsmctl("status")["drains"]] == ["from a/keyboard"]


def test_every_view_fits_a_phone_in_the_dark(tenants, console):
    tenants.rsmctl("sim cut leaf001/3")
    page = console(tenants, viewport=PHONE, color_scheme="dark")
    for address in [f"#/{view}" for view in VIEWS] + ["#/tenants?name=red", link_address(tenants, "leaf002/3")]:
        page.goto(f"{tenants.url}/{address}")
        expect(page.locator("main :is(section.card, svg)").first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"], address
    page.goto(f"{tenants.url}/#/ports?show=faults")
    expect(page.get_by_role("row", name="leaf001/3").get_by_text("Warning").filter(visible=True)).to_have_count(1)
    red = page.evaluate(r"getComputedStyle(document.documentElement).backgroundColor.match(/\d+/)[0]")
    assert int(red) < 64


def test_a_hidden_tab_lets_go_of_its_stream_and_catches_up(simulated, console):
    api = simulated(FABRIC)
    page = console(api)
    ended = []
    page.on("requestfailed", lambda request: ended.append(request.url))
    expect(card(page, "Findings")).to_contain_text("No errors or warnings")
    hide = """hidden => {
        Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
        document.dispatchEvent(new Event("visibilitychange"));
    }"""
    page.evaluate(hide, True)
    # Playwright hears of requests only during a call of its own.
    wait_for("the stream's end", lambda: page.title() and any("/events/stream" in url for url in ended))
    api.rsmctl("sim cut leaf001/3")
    page.evaluate(hide, False)
    expect(page.locator(".finding", has_text="Missing cable")).to_be_visible()
