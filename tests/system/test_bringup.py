"""A cold fabric comes up, as the stock tools see it."""
import re
from collections import defaultdict
from dataclasses import replace

import pytest

from needs import third_party
from rig import RSM, RSMCTL, bring_up, log_of, node_ids, wait_for
from routes import Subnet
from witness import faults, port_info, stranded

MANAGER = f"{RSM} -F /dev/null -s 0 --no-perfmgr"
OPENSM = "opensm -F /dev/null -s 0 -d 2"
CLUSTERS = ["ibtopotool-3", "ufm-small", "loginoff", "ndr-topograph", "selene-compute"]


def cabling(ibnetdiscover):
    """Each node's kind, size, id and description, with the far end, width and speed of each of its cables."""
    return {(re.match(r'(\w+)\s*(\d+) "(.*?)"\s*# "(.*)"', record).groups(),
             frozenset(re.findall(r'^\[(\d+)\].*?"(.*?)"\[(\d+)\].* (\d+x\w+)', record, re.M)))
            for record in re.findall(r"^(?:Switch|Ca|Rt)\s.*(?:\n\[.*)*", ibnetdiscover, re.M)}


def comes_up_and_loads_back(open_lab, fabric):
    lab = open_lab(fabric)
    bring_up(lab, MANAGER)
    assert faults(lab) == []

    written = lab.run(f"{RSMCTL} topology")
    assert written.returncode == 0, written.stderr
    (lab.dir / "written.topo").write_text(written.stdout)
    original = cabling(lab.run("ibnetdiscover").stdout)
    assert len(original) > 1
    assert cabling(open_lab(lab.dir / "written.topo").run("ibnetdiscover").stdout) == original
    return lab


@pytest.mark.parametrize("shape", ["fat2 8", "fat3 6 --cut 5", "dragonfly 4 2 2", "torus 3 3 3 1", "random 16 4 2"])
def test_a_generated_fabric_comes_up_with_no_credit_loop(open_lab, shape):
    assert not comes_up_and_loads_back(open_lab, shape).subnet().grade()["credit_loop"]


@pytest.mark.parametrize("name", CLUSTERS)
def test_a_real_cluster_comes_up(open_lab, name):
    path = third_party(f"topologies/{name}.topo")
    comes_up_and_loads_back(open_lab, path)


def test_the_judge_sees_an_unmanaged_fabric_and_a_broken_route(open_lab):
    lab = open_lab("fat2 4")
    assert "32 ports are not Active" in faults(lab)
    assert lab.run(f"{MANAGER} -o").returncode == 0
    assert faults(lab) == []
    lab.console(f'Unlink "{node_ids(lab.topology)["leaf003"]}"[4]')
    assert any(fault.startswith("not every switch reaches") for fault in faults(lab))


def test_a_manager_on_a_switch_brings_the_fabric_up(open_lab):
    lab = open_lab("fat2 4")
    bring_up(lab, MANAGER, node_ids(lab.topology)["spine000"])
    assert faults(lab) == []


def test_with_lmc_each_host_has_an_aligned_range_of_routed_lids(open_lab):
    lab = open_lab("fat2 4")
    bring_up(lab, f"{MANAGER} -l 2")
    net = lab.subnet()
    for host in net.hosts:
        assert host.lid % 4 == 0 and port_info(lab, f"{host.lid} 1")["LMC"] == "2"
        assert not any(stranded(net, replace(host, lid=host.lid + offset)) for offset in range(4))


def test_lids_come_from_opensms_cache_at_the_first_start(open_lab):
    lab = open_lab("fat2 4")
    guid = int(node_ids(lab.topology)["node00005"][2:], 16) + 1
    (lab.home() / "guid2lid").write_text(f"{guid:#018x} 0x0123 0x0123\n\n")
    bring_up(lab, MANAGER)
    assert [host.name for host in lab.subnet().hosts if host.lid == 0x123] == ["node00005 mlx5_0"], log_of(lab)


def settings(lab):
    """Every field of every port's PortInfo and of every SwitchInfo, with each LID replaced by its owner."""
    net = Subnet.parse(lab.run("ibnetdiscover").stdout)
    owners = {h.lid: h.name for h in net.hosts} | {lid: f"{guid:#x}" for guid, lid in net.switch_lid.items()}
    ports = [(h.lid, 1) for h in net.hosts] + [(lid, port) for lid in net.switch_lid.values() for port in range(5)]
    found = {}
    for lid, port in ports:
        for field, value in port_info(lab, f"{lid} {port}").items():
            found[owners[lid], port, field] = owners.get(int(value), value) if field in ("Lid", "SMLid") else value
    for lid in net.switch_lid.values():
        for field, value in re.findall(r"^(\w+):\.*(.*)$", lab.run(f"smpquery switchinfo {lid}").stdout, re.M):
            found[owners[lid], "switch", field] = value
    return found


def differences(theirs, ours):
    """For each field that differs, the kinds of port, and OpenSM's and rsm's values."""
    assert theirs.keys() == ours.keys() and len(ours) > 1500
    found = defaultdict(set)
    for (node, port, field), value in theirs.items():
        # These two tell of the route that the query took, and of the moment.
        if ours[node, port, field] != value and field not in ("LocalPort", "StateChange"):
            kind = "host" if node.startswith("node") else {0: "port 0", "switch": "switch"}.get(port, "external")
            found[field].add((kind, value, ours[node, port, field]))
    return dict(found)


# rsm's tables are whole blocks of 64 LIDs, so most new LIDs need no Set of SwitchInfo.
TABLE_TOP = {"LinearFdbTop": {("switch", "14", "63")}}


def test_ports_and_switches_are_set_up_as_opensm_does_it(open_lab):
    theirs, ours = open_lab("fat2 4"), open_lab("fat2 4")
    bring_up(theirs, OPENSM)
    bring_up(ours, MANAGER)
    assert differences(settings(theirs), settings(ours)) == TABLE_TOP


def test_so_are_the_fields_that_ibsim_forgets(open_lab):
    """rsm's own simulator keeps them, and stands in for ibsim under the shim."""
    found = []
    for watch in "--watch", "":
        lab = open_lab("fat2 4")
        lab.sim.kill()
        lab.sim.wait()
        command = f"{RSM} --simulate leaf-spine:4 --ibsim-socket {lab.dir.name} --no-perfmgr {watch}"
        lab.start(f"env -u LD_PRELOAD {command}", "simulator")
        wait_for("the simulator", lambda lab=lab: "Ctrl-C" in (lab.home("simulator") / "output").read_text())
        if watch:
            bring_up(lab, OPENSM)
        found.append(settings(lab))
    # With the multicast top at its highest, a new group needs no Set of SwitchInfo either.
    differing = differences(*found)
    assert {ours for _, _, ours in differing.pop("MulticastFDBTop")} == {"0xfffe"}
    assert differing == TABLE_TOP
