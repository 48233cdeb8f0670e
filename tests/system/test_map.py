"""The map in Chromium: in the doctor's saved page, and live in the console."""
import itertools
import json
import random
import re
from collections import Counter

import pytest
from playwright.sync_api import expect

from browser import PHONE, Tab
from rig import SHARED, topogen, wait_for

SELENE = SHARED / "data/topologies/selene-compute.topo"
NDR = SHARED / "data/topologies/ndr-topograph.topo"

# What is drawn, as the page's own elements tell it.
DRAWN = """() => {
  const all = (selector) => [...document.querySelectorAll(`.map-drawing ${selector}`)];
  const place = (element) => { const { x, y, width, height } = element.getBoundingClientRect();
                               return [x, y, x + width, y + height]; };
  const box = (it) => ({ id: it.dataset.key, name: it.ariaLabel.split(", ")[0], at: place(it.querySelector("rect")),
                         cables: Number(it.dataset.cables) });
  return {
    devices: all(".map-device").map(box),
    closed: all(".map-box.map-group").map(box),
    frames: all(".map-frame").map((it) => ({ id: it.dataset.frame, at: place(it) })),
    bundled: all(".map-bundle").reduce((sum, it) => sum + Number(it.dataset.cables), 0),
    texts: all("text").map((it) => ({ text: it.textContent, at: place(it) })),
  };
}"""


@pytest.fixture
def saved(browser, tmp_path):
    """Opens the page that `doctor --html` saves. It may load nothing else, and log no error."""
    tabs = []

    def open_page(api, options="", **settings):
        path = tmp_path / f"report{len(tabs)}.html"
        done = api.run(f"doctor --interval 0.25 --html {path} {options}")
        assert done.returncode in (0, 1), done.stderr
        tabs.append(Tab(browser, tmp_path.as_uri(), **settings))
        page = tabs[-1].open(path.name, None)
        assert tabs[-1].complaints == []
        return page

    yield open_page
    complaints = [text for tab in tabs for text in tab.complaints]
    for tab in tabs:
        tab.context.close()
    assert complaints == []


@pytest.fixture(params=["saved", "console"])
def show(request, saved, console):
    """Opens the map either way, once it shows the fabric as it is now."""
    def open_map(api, hosts=""):
        if request.param == "saved":
            return saved(api, f"--hosts {hosts}" if hosts else "")
        api.run("doctor --interval 0.25")
        wait_for("the findings", lambda: api.get("/api/v1/findings")["current"])
        page = console(api, f"#/map?hosts={hosts}" if hosts else "#/map", "viewer")
        expect(page.locator(".map-box").first).to_be_visible()
        return page

    return open_map


def part(page, key):
    return page.locator(f'.map-part[data-key="{key}"]')


def device(page, name):
    return page.locator(f'.map-device[aria-label^="{name},"]')


def has_class(name):
    return re.compile(rf"(^| ){name}( |$)")


def assert_readable(drawn):
    """No text meets another, and no box another."""
    for things in (drawn["texts"], drawn["devices"] + drawn["closed"]):
        things = sorted(things, key=lambda it: it["at"][1])
        for index, one in enumerate(things):
            left, _, right, bottom = one["at"]
            for other in things[index + 1:]:
                if other["at"][1] > bottom - 1:
                    break
                assert other["at"][0] > right - 1 or other["at"][2] < left + 1, (one, other)


def open_all(page, api):
    """Opens one level after another, and checks each view. Gives the names of the devices in each group."""
    report = api.run("--json doctor --interval 0.25")
    summary = json.loads(report.stdout)["summary"]
    while True:
        drawn = page.evaluate(DRAWN)
        assert_readable(drawn)
        within = sum(box["cables"] for box in drawn["devices"] + drawn["closed"])
        assert drawn["bundled"] + within == summary["cables"]
        if not drawn["closed"]:
            break
        ids = [group["id"] for group in drawn["frames"] + drawn["closed"]]
        page.evaluate("ids => { location.hash = `open=${ids.join('+')}` }", ids)
        expect(page.locator(".map-frame")).to_have_count(len(ids))

    nodes = json.loads(report.stdout)["nodes"]
    times_drawn = Counter(box["id"] for box in drawn["devices"])
    assert all(times_drawn[node["guid"]] == 1 for node in nodes if node["kind"] == "switch")
    assert len(drawn["devices"]) == summary["switches"] + len(json.loads(api.run("--json servers").stdout)["servers"])

    def members(frame):
        left, top, right, bottom = frame["at"]
        return {box["name"] for box in drawn["devices"]
                if left <= box["at"][0] < right and top <= box["at"][1] < bottom}

    return {frame["id"]: members(frame) for frame in drawn["frames"]}


def switches_by(groups, kind, pattern):
    """For each group of a kind, what the pattern captures in the names of its members."""
    found = [names for key, names in groups.items() if re.fullmatch(rf"(.*\.)?{kind}\d+", key)]
    return [{match[1] for name in names if (match := re.match(pattern, name))} for names in found]


def headings(page):
    return page.locator(".map-heading").all_text_contents()


def net_file(path, cables):
    """A fabric in ibsim's dialect. A name with a space is an adapter's."""
    links = {}
    for a, b in cables:
        ports = [len(links.setdefault(name, [])) + 1 for name in (a, b)]
        links[a].append(f'[{ports[0]}] "{b}"[{ports[1]}]')
        links[b].append(f'[{ports[1]}] "{a}"[{ports[0]}]')
    records = [f'{"Hca" if " " in name else "Switch"} {len(own)} "{name}"\n' + "\n".join(own)
               for name, own in sorted(links.items(), key=lambda item: " " not in item[0])]
    path.write_text("\n\n".join(records) + "\n")
    return path


@pytest.mark.parametrize(("shape", "columns", "kind", "pattern", "count"), [
    ("fat2 8", ["Spines 4", "Leaves 8", "Servers 32"], "spines", r"(spine|leaf)", 1),
    ("fat3 8 --cut 15", ["Core 16", "Spines 32", "Leaves 32", "Servers 128"], "pod", r"(?:leaf|spine)(\d+)", 8),
    ("rails 3 6 4", ["Spines 3", "Leaves 12", "Servers 18"], "unit", r"unit(\d)", 3),
    ("dfplus 5 4 2", ["Spines 20", "Leaves 20", "Servers 40"], "pod", r"g(\d+)", 5),
    ("dragonfly 6 1 3 --cut 5", ["Switches 114", "Servers 114"], "group", r"g(\d+)", 19),
    ("torus 5 4 3 1", ["Switches 60", "Servers 60"], "group", r"t(\d)", 5),
])
def test_the_groups_are_those_that_the_fabric_was_built_from(simulated, saved, tmp_path, shape, columns, kind, pattern,
                                                             count):
    api = simulated(topogen(shape, tmp_path))
    page = saved(api)
    assert headings(page) == columns
    built_from = switches_by(open_all(page, api), kind, pattern)
    assert [len(origins) for origins in built_from] == [1] * count
    assert len(set.union(*built_from)) == count


def test_fabrics_with_no_structure_are_shown_whole(simulated, saved, tmp_path):
    one_switch = net_file(tmp_path / "one.net", [(f"host{n} mlx5_0", "only") for n in range(3)])
    back_to_back = net_file(tmp_path / "two.net", [("left mlx5_0", "right mlx5_0")])
    for fabric, columns in [("random:40", ["Switches 40", "Servers 80"]), (one_switch, ["Switches 1", "Servers 3"]),
                            (back_to_back, ["Servers 2"])]:
        api = simulated(fabric)
        page = saved(api)
        assert headings(page) == columns
        open_all(page, api)


def test_pods_and_rails_come_from_the_cabling_despite_strays_and_a_swap(simulated, saved, tmp_path):
    """Two pods of three rails. The switches' names are shuffled numbers, which tell nothing."""
    cables = []
    for pod, rail in itertools.product(range(2), range(3)):
        for unit in range(3):
            leaf = f"leaf-{pod}-{rail}-{unit}"
            cables += [(f"gpu{pod}{unit}{n} mlx5_{rail}", leaf) for n in range(8)]
            cables += [(leaf, f"spine-{pod}-{rail}-{n}") for n in range(4)]
        cables += [(f"spine-{pod}-{rail}-{n}", f"core-{n}-{m}") for n in range(4) for m in range(2)]
    cables.remove(("leaf-0-0-0", "spine-0-0-0"))
    cables.remove(("leaf-1-0-0", "spine-1-0-0"))
    cables += [("leaf-0-0-0", "spine-1-0-0"), ("leaf-1-0-0", "spine-0-0-0"), ("manager mlx5_0", "spine-0-1-1")]
    cables += [("login mlx5_0", "side-login"), ("side-login", "core-0-0"), ("side-login", "core-1-0")]
    cables += [("side-empty", "side-spine"), ("side-spine", "core-2-0"), ("side-spine", "core-2-1")]
    cables += [(f"disk{n} mlx5_0", "side-storage") for n in range(8)] + [("side-storage", "core-3-0")]
    switches = sorted({name for cable in cables for name in cable if " " not in name})
    numbers = random.Random(1).sample(range(999), len(switches))
    alias = {name: f"sw{number}" for name, number in zip(switches, numbers, strict=True)}
    real = {shown: name for name, shown in alias.items()}

    api = simulated(net_file(tmp_path / "pods.net", [[alias.get(name, name) for name in cable] for cable in cables]))
    page = saved(api)
    assert headings(page) == ["Core 8", "Spines 25", "Leaves 21", "Servers 58"]
    expect(part(page, "pod1.rail3")).to_contain_text("Rail mlx5_2")
    groups = {key: {real.get(name, name) for name in names} for key, names in open_all(page, api).items()}
    assert sorted(map(sorted, switches_by(groups, "pod", r"(?:leaf-|spine-|gpu)(\d)"))) == [["0"], ["1"]]
    assert [len(rails) for rails in switches_by(groups, "rail", r"(?:leaf|spine)-(\d-\d)")] == [1] * 6
    assert [len(planes) for planes in switches_by(groups, "plane", r"core-(\d)")] == [1] * 4
    assert switches_by(groups, "side", r"(.*-.*)") == [{"side-login", "side-empty", "side-spine", "side-storage"}]


@pytest.mark.skipif(not SELENE.exists(), reason="the shared topologies are absent")
def test_selene_has_four_pods_of_eight_rails_under_its_core(simulated, saved):
    api = simulated(SELENE)
    page = saved(api)
    assert headings(page) == ["Core 140", "Spines 322", "Leaves 204", "Servers 469"]
    expect(page.locator(".map-box")).to_have_count(1 + 4 * (8 + 1) + 1)
    expect(part(page, "pod2.rail5")).to_contain_text("10 spines, 7 leaves · LG[08-14]-05")
    groups = open_all(page, api)
    assert switches_by(groups, "pod", r"CSPINE(\d)") == [{"1"}, {"2"}, {"3"}, {"4"}]
    assert switches_by(groups, "rail", r"LG\d+-(\d+)") == [{f"0{rail}"} for rail in range(1, 9)] * 4
    assert [len(plane) for plane in switches_by(groups, "plane", r"(CCORE.*)")] == [14] * 10
    assert switches_by(groups, "side", r"(M.*|[CL].*)") == [
        {"MLG01-01", "MLG01-02", "MLG01-04", "MLG01-05", "MSPINE3-01", "MSPINE4-01"}]


@pytest.mark.skipif(not NDR.exists(), reason="the shared topologies are absent")
def test_the_ndr_cluster_has_eight_units_although_many_adapters_are_unnamed(simulated, saved):
    api = simulated(NDR)
    groups = open_all(saved(api), api)
    assert switches_by(groups, "unit", r".*IBLEAF-\d+-(\d+)") == [{f"0{unit}"} for unit in range(1, 9)]


def test_a_closed_group_shows_the_worst_that_it_hides(simulated, show):
    api = simulated("fat-tree:6", "--perfmgr_sweep_time_s", "1")
    for command in ["sim cut leaf01-01/4", "sim power off spine02-00", "port drain leaf03-00/5"]:
        api.rsmctl(command)
    page = show(api)
    for pod in range(1, 6):
        part(page, f"pod{pod}").click()
    for pod, style, sign in [(2, "is-warning", "▲"), (3, "is-error", "✕"), (4, "is-drained", "◆")]:
        expect(part(page, f"pod{pod}")).to_have_class(has_class(style))
        expect(part(page, f"pod{pod}").locator(".map-marks")).to_contain_text(sign)
    expect(part(page, "pod5")).to_have_class(has_class("is-fine"))
    expect(page.locator('.map-tag[data-key="core1~pod3"]')).to_have_text("✕ 3 of 9")

    page.get_by_role("button", name="Load", exact=True).click()
    expect(part(page, "pod3").locator(".map-marks")).to_contain_text("✕")
    part(page, "pod3").click()
    part(page, "pod3.spines1").click()
    expect(device(page, "spine02-00")).to_have_class(has_class("is-missing"))
    assert_readable(page.evaluate(DRAWN))


def test_a_server_that_lacks_a_rail_keeps_its_adapter_and_its_sound_cables(simulated, show):
    api = simulated("rails:2:4:3")
    api.rsmctl("sim cut unit0-rail2/3")
    page = show(api)
    assert headings(page)[-1] == "Servers 8"
    expect(page.get_by_role("button", name="warning: missing rail")).to_be_visible()
    expect(device(page, "gpu002")).to_have_class(has_class("is-warning"))
    expect(page.locator(".map-drawing .map-bundle.is-warning")).to_have_count(1)


def test_search_opens_groups_down_to_a_cable_and_the_address_keeps_it_all(simulated, show):
    api = simulated("fat-tree:6")
    page = show(api)
    page.get_by_role("button", name="Load", exact=True).click()
    page.get_by_placeholder("Find a server").fill("NODE00013")
    expect(device(page, "node00013")).to_have_class(has_class("is-chosen"))
    details = page.get_by_label("Details")
    details.get_by_role("button", name="leaf01-01/2").click()
    expect(details.get_by_role("heading")).to_contain_text("node00013 mlx5_0/1")
    expect(page.locator(".map-bundle.is-chosen")).to_have_count(1)

    before = [frame["id"] for frame in page.evaluate(DRAWN)["frames"]]
    page.reload()
    expect(details.get_by_role("heading")).to_contain_text("leaf01-01/2")
    expect(page.get_by_role("button", name="Load", exact=True)).to_have_attribute("aria-pressed", "true")
    assert [frame["id"] for frame in page.evaluate(DRAWN)["frames"]] == before
    part(page, "pod2").click()
    expect(device(page, "node00013")).to_have_count(0)
    page.go_back()
    expect(device(page, "node00013")).to_have_count(1)


def test_a_jobs_routes_are_the_cables_of_its_paths(simulated, show):
    api = simulated("fat-tree:4")
    page = show(api, "node0000[0,5]")
    for key in ["core1", "core1.plane1", "core1.plane2", "pod1.spines1", "pod2.spines1",
                "pod1.servers1", "pod2.servers1"]:
        part(page, key).click()
    crossed = set()
    for ends in ["node00000 node00005", "node00005 node00000"]:
        crossed |= set(re.findall(r"\b(?:leaf|spine|core)\d+-\d+|node\d+", api.run(f"path {ends}").stdout))
    marked = page.locator(".map-box.is-in-job").evaluate_all("boxes => boxes.map(it => it.ariaLabel.split(', ')[0])")
    assert set(marked) == crossed and len(crossed) >= 7
    cables = api.rsmctl("doctor --hosts node0000[0,5] --interval 0.25")["job"]["cables"]
    expect(page.locator(".map-drawing .map-bundle.is-in-job")).to_have_count(cables)
    expect(part(page, "pod3.spines1")).to_have_class(has_class("is-off-job"))


def test_load_is_shown_where_it_is_and_what_a_jobs_report_left_out_is_not_healthy(simulated, saved):
    api = simulated("leaf-spine:8")
    api.rsmctl("sim traffic node00001 --to node00005 --load 90")

    # A rate takes two readings in a row that are 250 ms or more apart, which the short interval may not give.
    def has_rates():
        api.get("/api/v1/counters?fresh=true")
        loads = [end["load"] for row in api.get("/api/v1/ports")["ports"] for end in row["ends"]]
        return None not in loads and max(loads) > 0.8

    wait_for("the rates", has_rates, pause=0.5)
    page = saved(api, "--hosts node0000[1,5]")
    expect(device(page, "leaf003")).to_have_class(has_class("is-unread"))
    page.get_by_role("button", name="Load", exact=True).click()
    expect(device(page, "leaf001")).to_have_class(re.compile("is-load-[123]"))
    expect(device(page, "leaf003")).to_have_class(has_class("is-load-0"))


def test_the_saved_page_shows_a_comparison_and_leads_from_a_finding_to_its_place(simulated, saved, tmp_path):
    plan = tmp_path / "plan.csv"
    plan.write_text("from,from_port,to,to_port\nleaf000,1,node00000,1\nleaf000,2,node00001,1\nleaf000,3,spine000,1\n"
                    "leaf000,4,spine001,1\nleaf001,1,node00002,1\nleaf001,2,node00099,1\n")
    api = simulated("leaf-spine:4")
    api.rsmctl("sim power off node00003")
    api.rsmctl("port forget leaf001/2")
    page = saved(api, f"--topology {plan}")
    page.get_by_label("Findings").get_by_role("button", name="node00099").click()
    expect(page.get_by_label("Details")).to_contain_text("missing")
    expect(device(page, "node00099")).to_have_class(has_class("is-missing"))
    policy = page.locator("meta[http-equiv]").get_attribute("content")
    assert policy.startswith("default-src 'none'; script-src 'sha256-") and "unsafe" not in policy


def test_it_works_by_keyboard_and_on_a_phone(simulated, saved):
    api = simulated("fat-tree:6")
    page = saved(api)
    page.get_by_role("button", name="Reset").focus()
    for key in ["Tab", "Enter", "ArrowDown", "Enter", "ArrowDown", "Enter"]:
        page.keyboard.press(key)
    expect(page.get_by_label("Details").get_by_role("heading")).to_have_text("core00-00")
    page.keyboard.press("Escape")
    expect(part(page, "core1.plane1")).to_be_focused()
    expect(part(page, "core1.plane1")).to_have_attribute("aria-expanded", "false")

    page = saved(api, viewport=PHONE, has_touch=True, is_mobile=True, color_scheme="dark")
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    part(page, "core1").tap()
    expect(part(page, "core1.plane1")).to_be_visible()
    width = page.locator(".map-drawing").bounding_box()["width"]
    top = page.locator(".map-viewport").bounding_box()["y"] + 100
    touch = page.context.new_cdp_session(page)
    for kind, apart in [("touchStart", 30), ("touchMove", 50), ("touchMove", 70), ("touchMove", 90)]:
        fingers = [{"x": 180 - apart, "y": top, "id": 0}, {"x": 180 + apart, "y": top, "id": 1}]
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
    touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    wait_for("the zoom", lambda: page.locator(".map-drawing").bounding_box()["width"] > 2 * width)


def test_the_console_follows_faults_with_a_still_layout_and_leads_to_the_link(simulated, console):
    api = simulated("fat-tree:6")
    page = console(api, "#/map", "viewer")
    part(page, "pod2.spines1").click()
    places = "boxes => boxes.map(it => [it.dataset.key, it.getAttribute('transform')])"
    before = page.locator(".map-part").evaluate_all(places)
    api.rsmctl("sim power off leaf01-02")
    expect(device(page, "leaf01-02")).to_have_class(has_class("is-error"))
    expect(part(page, "pod2.spines1")).to_be_focused()
    assert page.locator(".map-part").evaluate_all(places) == before

    device(page, "leaf01-00").click()
    page.get_by_label("Details").get_by_role("button", name="spine01-00/").click()
    page.get_by_role("link", name="The link's page").click()
    expect(page).to_have_url(re.compile("#/link"))
    expect(page.get_by_role("heading", level=1)).to_contain_text("leaf01-00/4")


def test_the_console_shows_no_unread_load_as_idle_and_outlasts_a_wrong_host_list(simulated, console):
    api = simulated("leaf-spine:8", "--no-perfmgr")
    page = console(api, "#/map?colour=load", "viewer", expected="status of 4")
    expect(device(page, "leaf000")).to_have_class(has_class("is-unread"))
    expect(page.locator(".map-drawing .is-load-0")).to_have_count(0)
    page.get_by_label("A job's servers").fill("nosuch[1-2]")
    page.keyboard.press("Enter")
    expect(page.locator(".map-notices")).to_contain_text(re.compile("routes are not shown.*nosuch"))
    expect(device(page, "leaf000")).to_be_visible()
