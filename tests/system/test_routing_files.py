"""The files that tune OpenSM's routing have the same effect under rsm. Each test also shows that it takes the file."""
import heapq
import random
import re

import pytest

from rig import RSM, node_ids, topogen
from witness import faults

MANAGERS = {"opensm": "opensm", "rsm": f"{RSM} --no-perfmgr"}
both = pytest.mark.parametrize("manager", MANAGERS)


def routed(open_lab, fabric, manager, flags, **files):
    lab = open_lab(fabric)
    for name, lines in files.items():
        (lab.dir / name).write_text("".join(f"{line}\n" for line in lines))
    done = lab.run(f"{MANAGERS[manager]} -F /dev/null -o -f {lab.dir}/log {flags}")
    assert done.returncode == 0, done.stderr
    net = lab.subnet()
    if manager == "opensm":
        engine = re.search(r"-R (\w+)", flags)
        assert f"{engine[1] if engine else 'minhop'} tables configured" in (lab.dir / "log").read_text()
    else:
        assert faults(lab) == [] and not net.grade()["credit_loop"]
    return lab, net


def port_guids(topology, numbers):
    ids = node_ids(topology)
    return [f"{int(ids[f'node{n:05}'][2:], 16) + 1:#x}" for n in numbers]


def switch_guid(topology, name):
    return int(node_ids(topology)[name][2:], 16)


def worst_shift(net, numbers):
    hosts = [net.hosts[n] for n in numbers]
    return max(net.crowding(list(zip(hosts, hosts[k:] + hosts[:k], strict=True))) for k in range(1, len(hosts)))


def uplinks_to(net, leaf, numbers):
    return {net.lft[leaf][net.hosts[n].lid] for n in numbers}


@both
@pytest.mark.parametrize("flag", ["-u", "-G"])
def test_compute_nodes_share_no_link_whatever_io_nodes_stand_between_them(open_lab, tmp_path, manager, flag):
    # Each leaf has four uplinks and five hosts, one of which serves files.
    text = "".join(f'Switch 8 "spine{s}"\n' + "".join(f'[{n + 1}] "leaf{n}"[{6 + s}]\n' for n in range(4)) + "\n"
                   for s in range(4))
    hosts = "".join(f'caguid={0x1000 + 2 * n:#x}\nCa 1 "node{n:05}"\n[1] "leaf{n // 5}"[{n % 5 + 1}]\n\n'
                    for n in range(20))
    for leaf in range(4):
        text += f'Switch 9 "leaf{leaf}"\n' + "".join(f'[{n + 1}] "node{5 * leaf + n:05}"[1]\n' for n in range(5))
        text += "".join(f'[{6 + s}] "spine{s}"[{leaf + 1}]\n' for s in range(4)) + "\n"
    (topology := tmp_path / "mixed.topo").write_text(hosts + text)
    io = [1, 5, 13, 17]
    compute = [n for n in range(20) if n not in io]
    listed = [f"{0x1001 + 2 * n:#x}" for n in (compute if flag == "-u" else io)]
    lab, net = routed(open_lab, topology, manager, f"-R ftree {flag} listed", listed=listed)
    by_lid = {host.lid: n for n, host in enumerate(net.hosts)}
    order = [by_lid[int(line[:6], 16)] for line in (lab.home() / "opensm-ftree-ca-order.dump").open()]
    assert sorted(order) == compute and worst_shift(net, order) == 1
    if manager == "rsm":
        assert len(uplinks_to(net, net.hosts[0].switch, io[1:])) == 3
        assert worst_shift(routed(open_lab, topology, manager, "-R ftree")[1], order) > 1


@both
def test_io_nodes_on_two_spines_reach_each_other(open_lab, tmp_path, manager):
    """OpenSM needs a reverse hop for that, and rsm needs no file."""
    topology = topogen("fat2 4", tmp_path)
    text, ids = topology.read_text(), node_ids(topology)
    for n, spine in enumerate(["spine000", "spine001"]):
        host = f"H-{0x2000 + 2 * n:016x}"
        text = re.sub(rf'(?m)^Switch\s+\d+( "{ids[spine]}".*\n)', rf'Switch\t5\1[5]\t"{host}"[1]\n', text)
        text += f'\ncaguid={0x2000 + 2 * n:#x}\nCa\t1 "{host}"\t# "oss{n}"\n[1]\t"{ids[spine]}"[5]\n'
    topology.write_text(text)
    flags = "-R ftree -a roots -u compute -G io -H 1" if manager == "opensm" else "-R ftree -H 1"
    roots = [f"{switch_guid(topology, spine):#x}" for spine in ("spine000", "spine001")]
    _, net = routed(open_lab, topology, manager, flags, roots=roots, io=["0x2001", "0x2003"],
                    compute=port_guids(topology, range(8)))
    assert len(net.hosts) == 10 and net.grade()["unreachable"] == 0


@both
def test_hosts_in_the_routing_order_file_get_an_uplink_each(open_lab, tmp_path, manager):
    topology = topogen("fat2 8", tmp_path)
    # With no file, both managers send the first host of every leaf by one spine.
    listed = [4, 12, 20, 28]
    _, plain = routed(open_lab, topology, manager, "")
    _, net = routed(open_lab, topology, manager, "-X order", order=port_guids(topology, listed))
    leaf = net.hosts[0].switch
    assert (len(uplinks_to(plain, leaf, listed)), len(uplinks_to(net, leaf, listed))) == (1, 4)


@both
def test_every_route_is_a_lightest_one_by_the_hop_weights(open_lab, tmp_path, manager):
    topology, rng = topogen("fat3 4", tmp_path), random.Random(3)
    # Weights of up to 3 on uplinks make no way round by another leaf lighter, which could close a credit loop.
    lower = [name for name in node_ids(topology) if name.startswith(("leaf", "spine"))]
    weights = {(switch_guid(topology, name), rng.choice([3, 4])): 2 for name in rng.sample(lower, 10)}
    lines = [f"{guid:#x} {port} {weight}" for (guid, port), weight in weights.items()]

    def heavier_than_needed(net):
        count = 0
        for leaf in {host.switch for host in net.hosts}:
            least, queue = {}, [(0, leaf)]
            while queue:
                cost, at = heapq.heappop(queue)
                if least.setdefault(at, cost) == cost:
                    for port, peer in net.cables[at].items():
                        if peer not in least:
                            heapq.heappush(queue, (cost + weights.get((at, port), 1), peer))
            count += sum(sum(weights.get(hop, 1) for hop in net.path(leaf, host)) > least[host.switch]
                         for host in net.hosts)
        return count

    assert heavier_than_needed(routed(open_lab, topology, manager, "-w weights", weights=lines)[1]) == 0
    assert heavier_than_needed(routed(open_lab, topology, manager, "")[1]) > 0


@both
def test_an_ignored_uplink_takes_all_routes_and_an_ignored_host_port_changes_none(open_lab, tmp_path, manager):
    topology = topogen("fat2 8", tmp_path)
    leaf = switch_guid(topology, "leaf000")
    _, plain = routed(open_lab, topology, manager, "")
    assert routed(open_lab, topology, manager, "-i ports", ports=[f"{leaf:#x} 2"])[1].lft == plain.lft
    _, net = routed(open_lab, topology, manager, "-i ports", ports=[f"{leaf:#x} 5"])
    assert (uplinks_to(plain, leaf, range(4, 32)), uplinks_to(net, leaf, range(4, 32))) == ({5, 6, 7, 8}, {5})
