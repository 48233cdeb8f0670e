"""Faults planted in ibsim are found on the right cable, and the counters agree with perfquery's."""
import json
import re
import socket
import subprocess
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

from needs import need_program, third_party
from rig import ROOT, RSM, RSMCTL, bring_up, node_ids, topogen, wait_for
from simlab import Lab

OpenLab = Callable[[Path | str], Lab]
Fault = tuple[str, set[str]]
HOSTILE = "</script><img src=x onerror=document.title=1>\x1b[2J"


def ask(lab: Lab, command: str) -> Any:
    return json.loads(lab.run(f"{RSMCTL} --json {command}").stdout)


def faults(lab: Lab, options: str = "--interval 0.25") -> list[Fault]:
    """Each warning and error with its ports, such as leaf001/3. The exit status has to agree."""
    result = lab.run(f"{RSMCTL} --json doctor {options}")
    found = [finding for finding in json.loads(result.stdout)["findings"] if finding["severity"] != "note"]
    assert result.returncode == bool(found), result.stderr
    return [(f["kind"], {f"{end['node'].split()[0]}/{end['port']}" for end in f["ports"]}) for f in found]


def perfquery(lab: Lab, node: str, port: int, options: str = "") -> dict[str, int]:
    output = lab.run(f"perfquery {options} -G 0x{node[2:]} {port}").stdout
    return {name: int(value) for name, value in re.findall(r"^(\w+):\.+(\d+)$", output, re.M)}


def plant(lab: Lab, node: str, port: int, counter: str, value: int, attribute: str = "PortCounters") -> None:
    lab.console(f'PerformanceSet "{node}"[{port}] {attribute}.{counter}={value}')
    options = "" if attribute == "PortCounters" else "-x"
    wait_for(f"ibsim to set {counter}", lambda: perfquery(lab, node, port, options).get(counter, 0) >= value)


def edited(topology: Path, change: Callable[[str], str]) -> Path:
    path = topology.with_name("edited.topo")
    path.write_text(change(topology.read_text()))
    return path


def slow_host(text: str, node: str) -> str:
    """Both ends of a host's cable at 1x SDR."""
    text = re.sub(rf'^(\[\d+\]\t"{node}".*) 4xEDR$', r"\1 1xSDR", text, flags=re.M)
    return re.sub(rf'(^Ca\t1 "{node}".*\n.*) 4xEDR$', r"\1 1xSDR", text, flags=re.M)


def test_faults_from_the_console_are_found_and_nothing_else_is_blamed(open_lab: OpenLab, tmp_path: Path) -> None:
    topology = topogen("fat2 8", tmp_path)
    lab, ids = open_lab(topology), node_ids(topology)
    bring_up(lab, RSM)
    assert faults(lab) == []
    plant(lab, ids["leaf002"], 6, "SymbolErrorCounter", 4000)
    plant(lab, ids["leaf003"], 1, "LinkDownedCounter", 9)
    plant(lab, ids["spine000"], 8, "PortXmitDiscards", 700)
    lab.console(f'Unlink "{ids["leaf005"]}"[8]')
    wait_for("the cable to go", lambda: len(ask(lab, "links")["links"]) == 63)
    assert faults(lab) == [
        ("flapping", {"leaf003/1", "node00012/1"}),
        ("link_errors", {"leaf002/6", "spine001/3"}),
        ("missing_cable", {"leaf005/8", "spine003/6"}),
        ("discards", {"spine000/8", "leaf007/5"}),
    ]


def test_a_cable_that_drops_packets_is_the_only_one_blamed(open_lab: OpenLab, tmp_path: Path) -> None:
    topology = topogen("fat2 8", tmp_path)
    lab, ids = open_lab(topology), node_ids(topology)
    bring_up(lab, RSM)
    assert faults(lab) == []
    lab.console(f'Error "{ids["spine002"]}"[1] 30')
    for _ in range(10):
        lab.run(f"{RSMCTL} counters")
    assert faults(lab) == [("link_errors", {"spine002/1", "leaf000/7"})]


def test_with_no_daemon_it_reads_under_opensm_and_changes_nothing(open_lab: OpenLab, tmp_path: Path) -> None:
    plan = topogen("fat2 8", tmp_path)
    ids = node_ids(plan)
    lab = open_lab(edited(plan, lambda text: slow_host(text, ids["node00021"]).replace("node00030 ", "node00029 ")))
    lab.settle(bring_up(lab, "opensm -d 2 -s 0"), quiet=0.5)
    plant(lab, ids["leaf001"], 5, "SymbolErrorCounter", 65000)
    sets, saved = lab.tap().sets, tmp_path / "saved.json"
    saved.write_text(lab.run(f"{RSMCTL} --json doctor --interval 0.25").stdout)
    slow = ("slow_link", {"leaf005/2", "node00021/1"})
    twins = ("duplicate_name", {"leaf007/2", "leaf007/3", "node00029/1"})
    assert faults(lab, f"--interval 0.25 --since {saved}") == [slow, twins]
    assert (lab.tap().sets, perfquery(lab, ids["leaf001"], 5)["SymbolErrorCounter"]) == (sets, 65000)

    plant(lab, ids["leaf001"], 5, "SymbolErrorCounter", 65400)
    lab.console(f'Unlink "{ids["leaf006"]}"[7]')
    pulled = {"leaf006/7", "spine002/7"}
    wait_for("OpenSM to reroute", lambda: faults(lab) == [slow, ("uneven_uplinks", pulled), twins])
    assert faults(lab, f"--interval 0.25 --topology {plan}") == [("missing_cable", pulled), slow, twins]
    assert faults(lab, f"--interval 0.25 --since {saved}")[0] == ("link_errors", {"leaf001/5", "spine000/2"})


def test_the_credit_loop_of_minhop_on_a_ring_is_printed(open_lab: OpenLab) -> None:
    lab = open_lab("torus 6 1 1 1")
    bring_up(lab, "opensm -d 2 -R minhop")
    [(kind, ports)] = faults(lab)
    assert (kind, len(ports)) == ("credit_loop", 12)


@pytest.mark.parametrize("name", ["ibtopotool-3", "loginoff", "ufm-small", "ndr-topograph"])
def test_real_clusters_raise_no_false_alarm(open_lab: OpenLab, name: str) -> None:
    topology = third_party(f"topologies/{name}.topo")
    lab = open_lab(topology)
    bring_up(lab, RSM)
    # test_rails.py checks the two faults that the NDR cluster does have.
    assert [kind for kind, _ in faults(lab)] == (["missing_rail", "crossed_rails"] if name == "ndr-topograph" else [])


def test_totals_agree_with_perfquery_and_outlast_its_clear_and_a_restart(open_lab: OpenLab, tmp_path: Path) -> None:
    topology = topogen("fat2 8", tmp_path)
    lab, leaf = open_lab(topology), node_ids(topology)["leaf004"]
    manager = bring_up(lab, f"{RSM} --no-perfmgr")
    plant(lab, leaf, 2, "PortRcvErrors", 77)
    plant(lab, leaf, 2, "PortXmitWait", 123456)
    plant(lab, leaf, 2, "PortXmitData", 10**13, "PortCountersExtended")
    [port] = ask(lab, "counters leaf004/2")["ports"]
    narrow, wide = perfquery(lab, leaf, 2), perfquery(lab, leaf, 2, "-x")
    assert (port["errors"], port["xmit_wait"]) == ({"PortRcvErrors": narrow["PortRcvErrors"]}, narrow["PortXmitWait"])
    assert (port["xmit_bytes"], port["rcv_packets"]) == (4 * wide["PortXmitData"], wide["PortRcvPkts"])

    perfquery(lab, leaf, 2, "-R")
    plant(lab, leaf, 2, "PortRcvErrors", 3)
    assert ask(lab, "counters leaf004/2")["ports"][0]["restart"] == "cleared"
    manager.terminate()
    manager.wait()
    bring_up(lab, f"{RSM} --no-perfmgr")
    assert [port["errors"] for port in ask(lab, "counters --errors")["ports"]] == [{"PortRcvErrors": 80}]


def test_promtool_takes_a_scrape_and_the_alert_rules(open_lab: OpenLab, tmp_path: Path) -> None:
    need_program("promtool")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    lab = open_lab(edited(topogen("fat2 4", tmp_path), lambda text: text.replace("node00003", "a\\b{}\x1b")))
    bring_up(lab, f"{RSM} --no-perfmgr --metrics {address}")
    lab.run(f"{RSMCTL} counters")
    wait_for("the findings", lambda: ask(lab, "status")["findings"]["current"])
    scrape = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://{address}/metrics").read()
    assert scrape.count(b"\ninfiniband_switch_port_symbol_error_total{") == 24
    assert b"\x1b" not in scrape
    subprocess.run(["promtool", "check", "metrics"], input=scrape, check=True)
    subprocess.run(["promtool", "test", "rules", Path(__file__).with_name("alerts.yml")], check=True)
    for name in re.findall(r"\b(?:rsm|infiniband)_\w+", (ROOT / "configs/rsm-alerts.yml").read_text()):
        assert f"\n# TYPE {name} ".encode() in scrape


def test_the_page_shows_a_clicked_cable_and_keeps_names_as_text(open_lab: OpenLab, tmp_path: Path, browser) -> None:
    plan, report = topogen("fat2 8", tmp_path), tmp_path / "report.html"
    host = node_ids(plan)["node00021"]
    lab = open_lab(edited(plan, lambda text: slow_host(text, host).replace("node00021 mlx5_0", HOSTILE)))
    bring_up(lab, RSM)
    assert "\x1b" not in lab.run(f"{RSMCTL} doctor --interval 0.25 --html {report}").stdout
    with browser.new_page() as page:
        page.goto(report.as_uri())
        details = page.get_by_label("Details")
        page.get_by_role("searchbox").fill("NODE00007")
        assert "leaf001/4" in details.inner_text()
        page.locator(".map-tag.is-warning").click()
        details.get_by_role("button", name="1x SDR").click()
        clicked = details.inner_text()
        assert "leaf005/2" in clicked and "1x SDR" in clicked and HOSTILE.replace("\x1b", r"\u{1b}") in clicked
        assert page.locator("img").count() == 0 and page.title() == "rsmctl doctor"


@pytest.mark.parametrize("switch", ["spine000", "leaf002"])
def test_a_silent_switch_is_blamed_alone_and_said_to_carry_traffic(open_lab: OpenLab, switch: str) -> None:
    lab = open_lab("fat2 6")
    bring_up(lab, f"{RSM} -F /dev/null -s 1")
    ids = node_ids(lab.topology)
    assert faults(lab) == []
    lab.console(f'Error "{ids[switch]}" 100')
    wait_for("the switch to fail", lambda: any(switch in it["message"] for it in ask(lab, "status")["problems"]))
    lab.run(f"{RSMCTL} sweep")
    assert faults(lab) == [("failing_node", {f"{switch}/0"})]
    [problem] = ask(lab, "status")["problems"]
    assert "traffic still crosses it" in problem["message"]
    assert ("the only way to 3 nodes" in problem["message"]) == (switch == "leaf002")

    # With no daemon, the doctor has never seen the switch.
    findings = json.loads(lab.run(f"{RSMCTL} --json doctor --interval 0.25", ids["node00001"]).stdout)["findings"]
    assert {it["kind"] for it in findings} <= {"silent_port", "not_checked", "no_standby"}, findings
    assert any("traffic still crosses it" in it["message"] for it in findings) == (switch == "spine000")


def test_opensms_sa_is_asked_also_from_its_own_port(open_lab: OpenLab) -> None:
    lab = open_lab("fat2 4")
    bring_up(lab, "opensm -F /dev/null -d 2")
    for host in "", node_ids(lab.topology)["node00005"]:
        done = lab.run(f"{RSMCTL} doctor --interval 0.25", host)
        assert done.returncode == 0, done.stdout
