"""The pairs of a burn-in on real clusters, against a trace of the tables that dump_fts reads."""
import json
import re
from collections.abc import Callable
from pathlib import Path

import pytest

from needs import third_party
from rig import RSM, RSMCTL
from routes import Channel, Subnet
from simlab import Lab

CLUSTERS = "ibtopotool-3", "ufm-small", "loginoff", "ndr-topograph", "selene-compute"


def channels_in_use(net: Subnet) -> set[Channel]:
    """Every switch port that the route from some host to another leaves by."""
    used = set()
    leaves = {host.switch for host in net.hosts}
    for to in net.hosts:
        seen = set()
        for at in leaves:
            while at not in seen:
                seen.add(at)
                port = net.lft[at][to.lid]
                used.add((at, port))
                at = net.cables[at].get(port, at)
    return used


@pytest.mark.parametrize("cluster", CLUSTERS)
def test_the_pairs_cross_every_cable_that_any_route_uses(open_lab: Callable[[Path], Lab], cluster: str) -> None:
    topology = third_party(f"topologies/{cluster}.topo")
    lab = open_lab(topology)
    # OpenSM would take much longer over the largest.
    manager = RSM if cluster == "selene-compute" else "opensm"
    assert lab.start(f"{manager} -F /dev/null -o").wait(600) == 0
    choice = json.loads(lab.run(f"{RSMCTL} --json perf --burn-in 1h --dry-run").stdout)

    net = lab.subnet()
    by_lid = {host.lid: host for host in net.hosts}
    ports = re.findall(r"^\[\d+\]\((\w+)\).*# lid (\d+)", lab.run("ibnetdiscover").stdout, re.M)
    hosts = {int(guid, 16): by_lid[int(lid)] for guid, lid in ports if int(lid) in by_lid}
    crossed, senders = set(), set()
    for pair in (pair for pairs in choice["rounds"] for pair in pairs):
        sender, receiver = hosts[int(pair["from_guid"], 16)], hosts[int(pair["to_guid"], 16)]
        hops = net.path(sender.switch, receiver)
        assert hops is not None and sender != receiver
        crossed.update(hops, [(receiver.switch, receiver.port)])
        senders.add(sender.lid)
    assert crossed == channels_in_use(net) and senders == by_lid.keys()

    claimed = {(int(port["guid"], 16), port["port"]) for cable in choice["cables"]
               for port, is_crossed in zip(cable["ports"], cable["crossed"], strict=True) if is_crossed}
    assert {channel for channel in claimed if channel[0] in net.cables} == crossed
    print(f"{len(net.hosts)} hosts, {len(choice['cables'])} cables, {len(choice['rounds'])} rounds")
