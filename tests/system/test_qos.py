"""QoS policies, prefix routes and the SA's settings, beside OpenSM. docs/qos.md lists the deliberate differences.

RSM_QOS_SEEDS=500 tries more policies.
"""
import itertools
import json
import os
import re
import signal
import sys
from random import Random

import pytest
from test_sa import GET, LINK_LOCAL, MEMBER, PATH, SET, Request

import qosgen
from ibdm import ask_sa
from needs import third_party
from rig import ROOT, RSM, RSMCTL, bring_up, node_ids, wait_for

MANAGERS = ("opensm -d 2", f"{RSM} --no-perfmgr")
LUSTRE = 0x10603DB
BROADCAST = 0xFF12401BFFFF << 80 | 0xFFFFFFFF


def lids_of(lab):
    return sorted({int(lid) for lid in re.findall(r"lid (\d+)", lab.run("ibnetdiscover").stdout)})


def outcomes(lab, requests):
    """Whole replies, but for the service ID of a path, which only rsm repeats."""
    (lab.dir / "requests").write_text("\n".join(request.encode() for request in requests))
    sm_lid = re.findall(r"sm lid (\d+)", lab.run("sminfo").stdout)[0]
    replies = lab.run(f"{sys.executable} {ROOT}/tests/tools/saprobe.py requests {sm_lid}").stdout.split()
    assert "silent" not in replies
    return [request.outcome(reply[:112] + "0" * 16 + reply[128:] if request.attribute == PATH else reply)
            for request, reply in zip(requests, replies, strict=True)]


def side_by_side(lab, flags, ask):
    """Runs `ask` under each manager in turn, and gives the results once they are known to be equal."""
    results = []
    for command in MANAGERS:
        manager = bring_up(lab, f"{command} -s 0 {flags}")
        results.append(ask(manager))
        manager.terminate()
        manager.wait()
    differences = [f"{case}\n  OpenSM {theirs}\n  rsm    {ours}"
                   for (case, theirs), (_, ours) in zip(*results, strict=True) if theirs != ours]
    assert not differences, f"{len(differences)} differ:\n" + "\n".join(differences[:5])
    return [outcome for _, outcome in results[1]]


@pytest.mark.parametrize(("name", "sls"), [("levels", {0, 5, 6}), ("ulps", {0, 1, 2, 3, 4})])
def test_a_sites_policy_gives_the_paths_of_opensm(open_lab, name, sls):
    policy = third_party(f"qos-policy/{name}.conf")
    lab = open_lab("fat2 8")
    kinds = [(0, 0, 0), (LUSTRE, 0, 0xFFFF), (0x17535, 8, 0), (0, 10, 0xFFFF)]

    def ask(_):
        pairs = itertools.product(lids_of(lab), lids_of(lab), kinds)
        requests = [f"path {slid} {dlid} {service} {qos} {pkey}" for slid, dlid, (service, qos, pkey) in pairs]
        return list(zip(requests, ask_sa(lab, requests), strict=True))

    answers = side_by_side(lab, f"-F /dev/null -Q -Y {policy}", ask)
    assert {(answer.status, answer.sl) for answer in answers} == {(0, sl) for sl in sls}


def random_query(rng, lids):
    """It has the SA key, since without it rsm shows only the partitions that the asking port is in."""
    components, fields = [4, 5], {40: (rng.choice(lids), 2), 42: (rng.choice(lids), 2)}
    qos_class, sl = rng.choice(qosgen.CLASSES), rng.randrange(16)
    fields |= {0: (rng.choice(qosgen.SERVICE_IDS), 8), 49: (0x80, 1), 52: (qos_class << 4 | sl, 2),
               50: (rng.choice([0xFFFF, 0xFFFF, 0x7FFF, 0x8002, 0x0101]), 2),
               54: (rng.randrange(4) << 6 | rng.randint(1, 5), 1)}
    for bits, chance in [((0, 1), 0.6), ((14,), 0.5), ((13,), 0.4), ((11,), 0.3), ((15,), 0.05), ((16, 17), 0.1)]:
        if rng.random() < chance:
            components += bits
    return Request(PATH, tuple(components), fields, key=1)


def test_random_policies_give_the_paths_and_groups_of_opensm(open_lab):
    lab = open_lab("fat2 4")
    nodes = node_ids(lab.topology)
    ports = [int(node[2:], 16) + node.startswith("H") for _, node in sorted(nodes.items())]
    hosts = [f"{int(node[2:], 16) + 1:#x}" for name, node in sorted(nodes.items()) if name.startswith("node")]
    names = [f"{name} mlx5_0" for name in sorted(nodes) if name.startswith("node")]
    (lab.dir / "partitions").write_text(
        "Default=0x7fff, ipoib, sl=1 : ALL=full ;\n"
        f"blue=2, ipoib, sl=2 : {hosts[0]}=full, {hosts[1]}=full, {hosts[2]}, {hosts[3]}, {hosts[4]}=full ;\n"
        f"green=0x101 : {hosts[3]}=full, {hosts[4]}=full, {hosts[5]}, ALL_SWITCHES=full ;\n")
    (lab.dir / "conf").write_text("qos TRUE\nqos_sl2vl 0,1,2,3,0,1,2,3,0,1,2,3,0,15,2,3\n")
    policy = lab.dir / "policy"

    def ask(manager):
        lids, results = lids_of(lab), []
        for seed in range(int(os.environ.get("RSM_QOS_SEEDS", 12))):
            rng = Random(seed)
            # The first rule shows when this policy is in force. No other can give its lifetime and SL at once.
            marker = Request(PATH, (0, 1, 4, 5), {0: (1000 + seed, 8), 40: (lids[0], 2), 42: (lids[1], 2)})
            policy.write_text(
                f"qos-match-rules\nqos-match-rule\nservice-id: {1000 + seed}\nqos-level-name: marker\n"
                "end-qos-match-rule\nend-qos-match-rules\nqos-levels\nqos-level\nname: marker\nsl: 14\n"
                "packet-life: 63\nmtu-limit: 1\nend-qos-level\nend-qos-levels\n"
                + qosgen.random_policy(rng, ports, names))
            manager.send_signal(signal.SIGHUP)
            wait_for("the policy", lambda it=marker: re.search("000e81..bf", outcomes(lab, [it])[0].replace(" ", "")),
                     pause=0.01)
            requests = [random_query(rng, lids) for _ in range(400)] + [Request(MEMBER, (0,), {0: (BROADCAST, 16)})]
            cases = (f"seed {seed}: {request}" for request in requests)
            results += zip(cases, outcomes(lab, requests), strict=True)
        policy.write_text("# none\n")
        return results

    policy.write_text("# none\n")
    replies = side_by_side(lab, f"-F {lab.dir}/conf -P {lab.dir}/partitions -Y {policy}", ask)
    assert 0.3 < sum(reply.startswith("0x81 0000") for reply in replies) / len(replies) < 0.9


def test_a_watcher_beside_opensm_tells_which_sls_a_takeover_would_change(open_lab):
    lab = open_lab("fat2 4")
    for name, sl in [("theirs", 1), ("other", 2)]:
        (lab.dir / name).write_text(f"qos-ulps\ndefault : 0\nany, service-id {LUSTRE} : {sl}\nend-qos-ulps\n")
    bring_up(lab, f"opensm -d 2 -F /dev/null -s 0 -Q -Y {lab.dir}/theirs")
    for policy, expected in [("theirs", []), ("other", [("1", "2")]), ("absent", [("1", "0")])]:
        watcher = lab.start(f"{RSM} --watch --no-perfmgr -F /dev/null -Q -Y {lab.dir}/{policy}")
        plan = json.loads(wait_for("a plan", lambda: (done := lab.run(f"{RSMCTL} plan --json")).returncode == 0
                                   and done.stdout))
        changes = [change for change in plan["changes"]["settings"] if change["subject"] == "path_sls"]
        assert {(change["before"], change["after"]) for change in changes} == set(expected)
        assert all(change in changes for change in plan["changes"]["settings"] if " of paths" in change["setting"])
        assert plan["lost_settings"] == ["-Y (--qos_policy_file)"] * (policy == "absent")
        path = json.loads(lab.run(f"{RSMCTL} path node00001 node00007 --service-id {LUSTRE} --json").stdout)
        assert (path["sl"], [hop["vl"] for hop in path["hops"]]) == (1, [1] * 4)
        watcher.terminate()
        watcher.wait()


def test_smquery_reads_the_tables_that_smpquery_reads(open_lab):
    lab = open_lab("fat2 4")
    (lab.dir / "conf").write_text("qos TRUE\nqos_swe_sl2vl 3,1,0,15\nqos_vlarb_low 0:9,3:200\nqos_ca_vlarb_high 1:7\n")
    bring_up(lab, f"{RSM} --no-perfmgr -F {lab.dir}/conf")
    for name, port in [("leaf001", 2), ("node00003", 1)]:
        def ours(table, name=name, port=port):
            return json.loads(lab.run(f"{RSMCTL} smquery {table} {name}/{port} --json").stdout)

        lid = json.loads(lab.run(f"{RSMCTL} smquery portinfo {name} --json").stdout)["fields"]["lid"]
        rows = re.findall(r"out +\d+: (.*)", lab.run(f"smpquery sl2vl {lid} {port}").stdout)
        assert [row["vls"] for row in ours("sl2vl")["tables"]] == [list(map(int, re.findall(r"\d+", r))) for r in rows]
        rows = re.findall(r"^(?:VL|WEIGHT) *: (.*)", lab.run(f"smpquery vlarb {lid} {port}").stdout, re.MULTILINE)
        tables = ours("vlarb")
        columns = itertools.product(("low", "high"), ("vl", "weight"))
        read = [[entry[field] for entry in tables[priority]] for priority, field in columns]
        assert read == [[int(cell, 16) for cell in re.findall(r"0x\w+", row)] for row in rows]


ROUTED = """Ca 1 "H-b00000000000b000" # "n1 mlx5_0"
[1](b00000000000b001) "S-a00000000000a001"[1] # lid 0 lmc 0 "sw" lid 0 4xEDR

rtguid=0xc000000000000102
Rt 1 "R-c000000000000102" # "east"
[1](c000000000000103) "S-a00000000000a001"[2] # lid 0 lmc 0 "sw" lid 0 4xEDR

rtguid=0xc000000000000200
Rt 1 "R-c000000000000200" # "west"
[1](c000000000000201) "S-a00000000000a001"[3] # lid 0 lmc 0 "sw" lid 0 4xEDR

Switch 4 "S-a00000000000a001" # "sw" base port 0 lid 0 lmc 0
[1] "H-b00000000000b000"[1](b00000000000b001) # "n1 mlx5_0" lid 0 4xEDR
[2] "R-c000000000000102"[1](c000000000000103) # "east" lid 0 4xEDR
[3] "R-c000000000000200"[1](c000000000000201) # "west" lid 0 4xEDR
"""


def test_paths_to_other_subnets_lead_to_the_routers_that_opensm_picks(open_lab, tmp_path):
    (tmp_path / "routed.topo").write_text("caguid=0xb00000000000b000\n" + ROUTED)
    lab = open_lab(tmp_path / "routed.topo")
    routes = {1: "c000000000000103", 2: "0xc000000000000201", 3: "*", 4: "0xb00000000000b001", 5: "0x77"}
    (lab.dir / "routes").write_text("".join(f"fec000000000000{n} {router}\n" for n, router in routes.items()))
    (lab.dir / "policy").write_text(
        "qos-ulps\ndefault : 0\nany, target-port-guid 0xc000000000000201 : 3\nend-qos-ulps\n")
    me = LINK_LOCAL | 0xB00000000000B001
    requests = [Request(PATH, (2, 3), {8: (0xFEC0 << 112 | n << 64 | 0x1234, 16), 24: (me, 16)}) for n in range(1, 7)]
    flags = f"-F /dev/null --prefix_routes_file {lab.dir}/routes -Q -Y {lab.dir}/policy"
    replies = side_by_side(lab, flags, lambda _: list(zip(requests, outcomes(lab, requests), strict=True)))
    assert [reply.startswith("0x81 0000") for reply in replies] == [True] * 3 + [False] * 3


def test_the_multicast_checks_can_be_turned_off_as_in_opensm(open_lab):
    lab = open_lab("fat2 4")
    (lab.dir / "conf").write_text("mcgroup_join_validation FALSE\nipoib_mcgroup_creation_validation FALSE\n")
    me = LINK_LOCAL | int(re.findall(r"Port GUID: (0x\w+)", lab.run("ibstat").stdout)[0], 16)
    create = (0, 1, 2, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 16)
    requests = []
    for mgid, mtu in [(BROADCAST, 0x84), (BROADCAST, 0x83), (BROADCAST - 1, 0x83), (0xFF221234 << 96 | 1, 0x84)]:
        fields = {0: (mgid, 16), 16: (me, 16), 32: (7, 4), 38: (mtu, 1), 40: (0xFFFF, 2), 42: (0x83, 1),
                  43: (0x92, 1), 44: (0x20, 1), 48: (0x21, 1)}
        requests += [Request(MEMBER, create, fields, SET), Request(MEMBER, (0,), {0: (mgid, 16)}, GET)]
    replies = side_by_side(lab, f"-F {lab.dir}/conf",
                           lambda _: list(zip(requests, outcomes(lab, requests), strict=True)))
    assert [reply.startswith("0x81 0000") for reply in replies[::2]] == [True, False, True, True]
