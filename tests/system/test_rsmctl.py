"""rsmctl on ibsim, beside the stock tools and beside OpenSM."""
import json
import re

import pytest

from needs import third_party
from rig import RSM, RSMCTL, bring_up, node_ids, until_role, wait_for
from witness import faults, port_info

MANAGER = f"{RSM} -F /dev/null"
OPENSM = "opensm -F /dev/null -d 2"


def ask(lab, command, host="", status=0):
    done = lab.run(f"{RSMCTL} --json {command}", host)
    assert done.returncode == status, done.stdout + done.stderr
    return json.loads(done.stdout)


def cables(text):
    """Each end of each cable in the output of ibnetdiscover, with its rate."""
    found, node = set(), None
    for line in text.splitlines():
        if header := re.match(r'(?:Switch|Ca|Rt)\s*\d+ "(.+?)"', line):
            node = header[1]
        elif port := re.match(r'\[(\d+)\]\S*\s*"(.+?)"\[(\d+)\].*?(?: (\d+x\w+))?(?: s=.*)?$', line):
            found.add((node, *port.groups()))
    return found


def test_what_it_shows_is_what_the_stock_tools_see(open_lab):
    lab = open_lab("fat3 4")
    bring_up(lab, MANAGER)
    assert cables(lab.run(f"{RSMCTL} topology").stdout) == cables(lab.run("ibnetdiscover").stdout)
    net = lab.subnet()
    assert sorted(port["lid"] for node in ask(lab, "nodes")["nodes"] for port in node["ports"]) == sorted(net.lids)

    ours = {name: ask(lab, f"smquery portinfo {name}")["fields"] for name in ("node00002", "node00013")}
    source, target = (fields["lid"] for fields in ours.values())
    theirs = port_info(lab, f"{target} 1")
    assert [str(ours["node00013"][name]) for name in ("master_sm_lid", "state", "neighbor_mtu")] == [
        theirs[name] for name in ("SMLid", "LinkState", "NeighborMTU")]
    traced = re.findall(r"^\[(\d+)\] -> .*?\[(\d+)\]", lab.run(f"ibtracert {source} {target}").stdout, re.M)
    hops = ask(lab, "path node00002 node00013")["hops"]
    assert [tuple(str(end["port"]) for end in hop["ports"]) for hop in hops] == traced

    table = ask(lab, "smquery lft leaf01-00")
    assert {route["lid"]: route["port"] for route in table["routes"]} == net.lft[int(table["guid"], 16)]


def test_with_no_daemon_it_reads_the_fabric_and_sets_nothing(open_lab):
    lab = open_lab("fat3 4")
    ids = node_ids(lab.topology)
    master, other = ids["node00000"], ids["node00009"]
    assert ask(lab, "smquery state", other, status=1) == {"simulated": False, "state": "NONE", "managers": []}
    assert {link["state"] for link in ask(lab, "links", other)["links"]} == {"Init"}
    assert lab.tap().sets == 0

    lab.settle(bring_up(lab, f"{OPENSM} -s 0", master))
    sets = lab.tap().sets
    assert lab.run(f"{RSMCTL} smquery state", master).stdout.startswith("State: MASTER\n")
    seen = ask(lab, "smquery state", other)
    assert (seen["state"], [(m["node"], m["state"]) for m in seen["managers"]]) == (
        "NONE", [("node00000 mlx5_0", "MASTER")])
    assert len(ask(lab, "path node00001 node00014", other)["hops"]) == 6
    assert ask(lab, "smquery pkeys node00014", other)["pkeys"][0]["pkey"] == "0xffff"
    assert cables(lab.run(f"{RSMCTL} topology", other).stdout) == cables(lab.run("ibnetdiscover", other).stdout)
    assert "error" in ask(lab, "status", other, status=3)
    assert len(ask(lab, "links -g ibsim0:1", other)["links"]) == 48
    assert "This host has ibsim0:1" in ask(lab, "links -g ibsim0:2", other, status=3)["error"]
    assert lab.tap().sets == sets


@pytest.mark.parametrize("name", ["ibtopotool-3", "loginoff", "ndr-topograph", "ufm-small"])
def test_a_real_clusters_topology_loads_back_into_ibsim(open_lab, tmp_path, name):
    original = third_party(f"topologies/{name}.topo")
    first = open_lab(original)
    (tmp_path / "saved.topo").write_text(first.run(f"{RSMCTL} topology").stdout)
    again = open_lab(tmp_path / "saved.topo")
    assert cables(again.run("ibnetdiscover").stdout) == cables(first.run("ibnetdiscover").stdout) != set()


def test_ndr_links_no_lids_and_awkward_names_load_into_ibsim(open_lab, tmp_path):
    names = ['a w=0 e=99 s=banana', 'b "quoted" lid 7 lmc 7', "", "#@[1]" + "é" * 40, "c\x1b[2J\tlid 9 1xSDR"]
    text = 'Switch 8 "s" # "leaf = one" base port 0 lid 0 lmc 0\n'
    text += "".join(f'[{n}] "h{n}"[1] # "" lid 0 4xNDR\n' for n in range(1, len(names) + 1))
    text += "".join(f'\nCa 1 "h{n}" # "{name}"\n[1] "s"[{n}] # lid 0 lmc 0 "" lid 0 4xNDR\n'
                    for n, name in enumerate(names, 1))
    (tmp_path / "awkward.topo").write_text(text)
    simulation = open_lab("fat3 4")
    simulation.start(f"{RSM} --simulate {tmp_path}/awkward.topo --watch")
    saved = wait_for("the simulation", lambda: (done := simulation.run(f"{RSMCTL} topology")).stderr.count("SIMULATED")
                     and done.stdout)
    assert saved.count("lid 0 4xNDR") == 2 * len(names)

    (tmp_path / "saved.topo").write_text(saved)
    lab = open_lab(tmp_path / "saved.topo")
    bring_up(lab, MANAGER)
    assert not faults(lab)
    assert [link["rate_gbps"] for link in ask(lab, "links")["links"]] == [200] * len(names)


def test_beside_opensm_a_plan_foretells_the_takeover(open_lab, tmp_path):
    lab = open_lab("fat3 8")
    ids = node_ids(lab.topology)
    theirs, ours = ids["node00000"], ids["node00100"]
    opensm = bring_up(lab, f"{OPENSM} -s 0 -R minhop", theirs)
    lab.settle(opensm)
    (tmp_path / "p.conf").write_text("Default=0x7fff, ipoib : ALL=full ;\nall=0x5 : ALL_CAS=full ;\n")
    sets, watcher = lab.tap().sets, lab.start(f"{MANAGER} --watch -P {tmp_path}/p.conf", ours)
    wait_for("the watcher", lambda: "WATCHING" in (out := lab.run(f"{RSMCTL} status", ours).stdout) and "UP" in out)
    plan, fresh = ask(lab, "plan", ours), ask(lab, "plan -R auto", ours)
    assert (plan["routes_moved"], plan["blocks_written"], plan["takeover"]["lids"]) == (0, 0, [])
    assert {(*change["before"], "->", *change["after"]) for change in plan["takeover"]["pkeys"]} == {
        ("0xffff", "->", "0xffff", "0x8005")}
    assert fresh["routes_moved"] > 0 and fresh["after"]["random_bw"] > 1.1 * fresh["before"]["random_bw"]
    assert [p["held_count"] for p in ask(lab, "partitions", ours)["partitions"] if p["name"] == "all"] == [0]
    assert lab.tap().sets == sets

    for process in (watcher, opensm):
        process.terminate()
        process.wait()
    written = lab.tap().lft_sets
    bring_up(lab, f"{MANAGER} -P {tmp_path}/p.conf", ours)
    assert lab.tap().lft_sets == written

    def quality():
        return wait_for("the grade", lambda: ask(lab, "status", ours)["routing"]["quality"])

    assert quality()["reroute_advised"] and "sweep --reroute" in lab.run(f"{RSMCTL} status", ours).stdout
    ask(lab, "sweep --reroute", ours)
    assert not quality()["reroute_advised"] and quality()["now"]["random_bw"] == fresh["after"]["random_bw"]


def test_a_standby_answers_from_the_fabric_as_it_is_now(open_lab):
    lab = open_lab("fat3 4")
    ids = node_ids(lab.topology)
    master, standby = ids["node00000"], ids["node00015"]
    bring_up(lab, f"{MANAGER} -p 5", master)
    lab.start(f"{MANAGER} -s 0", standby)
    until_role(lab, standby, "STANDBY")
    assert [m["state"] for m in ask(lab, "smquery state", standby)["managers"]] == ["STANDBY", "MASTER"]
    assert "only the master" in ask(lab, "port drain leaf01-00/3", standby, status=1)["error"]
    ask(lab, "port disable leaf01-00/3", master)
    wait_for("the standby to see it", lambda: len(ask(lab, "links", standby)["links"]) == 47)

    wait_for("the master to know its standby", lambda: len(ask(lab, "smquery state", master)["managers"]) == 2)
    ask(lab, "handover", master)
    wait_for("the new master", lambda: ask(lab, "smquery state", standby)["state"] == "MASTER")
