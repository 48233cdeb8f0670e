"""Servers, rails, one job's routes and cabling plans on ibsim, judged by the topology files and the stock tools."""
import itertools
import json
import random
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

from needs import third_party
from railcheck import false_claims, short
from rig import RSM, RSMCTL, bring_up, node_ids, topogen, wait_for
from simlab import Lab, ids_by_description

OpenLab = Callable[[Path | str], Lab]
OF_RAILS = ("crossed_rails", "missing_rail")


def doctor(lab: Lab, options: str = "", host: str = "") -> Any:
    done = lab.run(f"{RSMCTL} --json doctor --interval 0.25 {options}", host)
    assert "findings" in done.stdout, done.stderr
    return json.loads(done.stdout)


def of_kind(report: Any, *kinds: str) -> list[Any]:
    return [finding for finding in report["findings"] if finding["kind"] in kinds]


def servers(finding: Any) -> set[str]:
    return {end["node"].split()[0] for end in finding["ports"] if " " in end["node"]}


def test_the_ndr_cluster_has_crossed_rails_and_a_missing_leaf(open_lab: OpenLab) -> None:
    topology = third_party("topologies/ndr-topograph.topo")
    lab = open_lab(topology)
    report = doctor(lab)
    leaf, crossed = of_kind(report, *OF_RAILS)
    assert crossed["action"] == "At b08-p1-dgx-08-c01, exchange the cables of HCA-5 and HCA-6."
    assert "is A09-P1-IBLEAF-03-01: 10 servers" in leaf["message"] and len(servers(leaf)) == 10
    assert of_kind(report, "unnamed_adapters") and false_claims(topology, report["findings"]) == []
    assert all(end["node"].startswith("MF0;") for end in crossed["ports"][1::2])
    assert not any("MF0;" in finding["message"] + finding["action"] for finding in report["findings"])

    # The judge is no formality: it refuses the same claims of other servers.
    innocent = json.dumps([leaf, crossed]).replace("08-c01", "08-c04").replace("a05-p1-dgx-01", "b08-p1-dgx-08")
    assert len(false_claims(topology, json.loads(innocent))) == 2


@pytest.mark.parametrize("name", ["ibtopotool-3", "loginoff", "ufm-small"])
def test_clusters_without_rails_give_no_finding_about_servers(open_lab: OpenLab, name: str) -> None:
    report = doctor(open_lab(third_party(f"topologies/{name}.topo")))
    assert of_kind(report, *OF_RAILS, "unnamed_adapters", "slow_link") == []


def test_a_watcher_beside_opensm_finds_seeded_miswirings(open_lab: OpenLab, tmp_path: Path) -> None:
    topology, rng = topogen("rails 3 6 4", tmp_path), random.Random(7)
    text, (unplugged, *crossed) = topology.read_text(), rng.sample(range(1, 12), 3)
    for server in crossed:
        a, b = (f"gpu{server:03d} mlx5_{rail}" for rail in rng.sample(range(4), 2))
        text = text.replace(a, "\0").replace(b, a).replace("\0", b)
    topology.write_text(text)
    lab, ids = open_lab(topology), ids_by_description(topology)
    lab.console(f'Unlink "{ids[f"gpu{unplugged:03d} mlx5_3"]}"')
    lab.console(f'Unlink "{ids["unit2-rail1"]}"')
    bring_up(lab, "opensm -F /dev/null -d 2")
    host = ids["gpu012 mlx5_0"]
    lab.start(f"{RSM} -F /dev/null --watch", host)
    wait_for("the watcher", lambda: '"last_sweep":{' in lab.run(f"{RSMCTL} --json status", host).stdout)
    found = of_kind(doctor(lab, host=host), *OF_RAILS)
    assert [(finding["kind"], servers(finding)) for finding in found] == [
        ("missing_rail", {f"gpu{server:03d}" for server in range(12, 18)}),
        ("missing_rail", {f"gpu{unplugged:03d}"}),
        *(("crossed_rails", {f"gpu{server:03d}"}) for server in sorted(crossed)),
    ]
    assert "missing; belongs on" in lab.run(f"{RSMCTL} servers gpu{unplugged:03d}", host).stdout
    assert [it["kind"] for it in of_kind(doctor(lab, f"--hosts gpu{crossed[0]:03d},gpu000", host), *OF_RAILS)] == [
        "crossed_rails"]


def test_a_jobs_routes_are_those_that_ibtracert_follows(open_lab: OpenLab) -> None:
    lab = open_lab("fat3 4")
    bring_up(lab, "opensm -F /dev/null -d 2")
    names, ids = ["node00000", "node00003", "node00006", "node00013"], node_ids(lab.topology)
    cables, switches = set(), set()
    for ends in itertools.permutations(names, 2):
        guids = " ".join(hex(int(ids[name][2:], 16) + 1) for name in ends)
        at, trace = ends[0], lab.run(f"ibtracert -G {guids}").stdout
        for out, port, name in re.findall(r'^\[(\d+)\] -> .*\[(\d+)\] lid .*"(\S+).*"', trace, re.M):
            cables.add(frozenset([(at, out), (name, port)]))
            switches.add(at := name)
    job = doctor(lab, f"--hosts {','.join(names)}")["job"]
    assert (job["cables"], job["switches"], job["routes"]) == (len(cables), len(switches - set(names)), 12)
    top = json.loads(lab.run(f"{RSMCTL} --json top --interval 0.25 --hosts {','.join(names)}").stdout)
    assert top["ports"] == 2 * len(cables)

    # The routes through a switch that does not answer are not vouched for.
    spine = next(name for name in sorted(switches) if name.startswith("core"))
    lab.console(f'Error "{ids[spine]}" 100')
    report = doctor(lab, f"--hosts {','.join(names)}")
    assert report["job"]["unread_routes"] > 0 and report["job"]["broken_routes"] == 0
    assert any("could not be read" in finding["message"] for finding in of_kind(report, "not_checked"))


@pytest.mark.parametrize("name", ["clean", "from-a-spreadsheet", "installer-columns"])
def test_three_spellings_of_one_plan_agree(open_lab: OpenLab, name: str) -> None:
    plan, lab = third_party(f"cabling/{name}.csv"), open_lab("rails 1 4 2")
    report = doctor(lab, f"--topology {plan}")
    assert (report["plan"]["in_place"], report["plan"]["not_in_plan"], report["punch_list"]) == (16, 0, [])


def test_a_plan_of_the_ndr_cluster_with_short_names_shows_only_its_changes(open_lab: OpenLab, tmp_path: Path) -> None:
    topology = third_party("topologies/ndr-topograph.topo")
    lab, rows = open_lab(topology), []
    for record in topology.read_text().split("\n\n"):
        if switch := re.search(r'^Switch.*# "(.*?)"', record, re.M):
            for port, far_port, far in re.findall(r'^\[(\d+)\]\s+"\S+"\[(\d+)\].*# "(.*?)"', record, re.M):
                if "Aggregation" not in far:
                    # The plan has a name for each server that has not booted.
                    own = short(switch[1]).lower()
                    far = f"dgx-{own[-2:]}-{port} HCA-{own[-4]}" if "Mellanox" in far else short(far)
                    rows.append(f"{own},{port},{far},{far_port}\n")
    plan = tmp_path / "plan.csv"
    plan.write_text("from,from_port,to,to_port\n" + "".join(rows))
    report = doctor(lab, f"--topology {plan}")
    assert report["plan"] == {"cables": 1074, "in_place": 1005, "unconfirmed": 69, "out_of_reach": 0, "not_in_plan": 0,
                              "rows_left_out": 0}
    assert report["punch_list"] == [] and [it["severity"] for it in of_kind(report, *OF_RAILS)] == ["note", "note"]

    text = plan.read_text().replace("08-c01 HCA-5", "\0").replace("08-c01 HCA-6", "08-c01 HCA-5")
    plan.write_text(text.replace("\0", "08-c01 HCA-6"))
    [swap] = of_kind(doctor(lab, f"--topology {plan}"), "swapped_cable", "missing_cable", "new_cable", "unknown_name")
    assert (swap["kind"], servers(swap)) == ("swapped_cable", {"b08-p1-dgx-08-c01"})

    # The same in ibnetdiscover's format, with made-up GUIDs.
    text = re.sub(r"MF0;(.*?):MQM9701/U1", r"\1", topology.read_text())
    (plan := tmp_path / "plan.topo").write_text(re.sub(r"(?<=[x(-])[0-9a-f]{2}(?=[0-9a-f]{14}\b)", "77", text))
    assert of_kind(doctor(lab, f"--topology {plan}"), "swapped_cable", "missing_cable", "new_cable") == []
