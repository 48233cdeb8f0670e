"""`rsmctl partitions isolation` on ibsim, beside the tables that smpquery reads."""
import itertools
import json
import random
import re
import subprocess

from rig import ROOT, RSM, RSMCTL, bring_up, node_ids, wait_for
from simlab import ids_by_description

TENANTS = {1: [1, 2, 3], 2: [4, 5, 6], 3: [7, 8, 9], 4: [10, 11]}
CLOSED = "Default=0x7fff : ALL=limited, SELF=full ;\n"


def name(number):
    return f"node{number:05}"


def write_policy(lab, default=CLOSED):
    ids = node_ids(lab.topology)
    guids = {pkey: ", ".join(f"{int(ids[name(n)][2:], 16) + 1:#x}" for n in hosts) for pkey, hosts in TENANTS.items()}
    rules = [f"t{pkey}={pkey}, defmember=full : {members} ;\n" for pkey, members in guids.items()]
    (lab.dir / "p.conf").write_text(default + "".join(rules))
    return f"-F /dev/null -s 0 -P {lab.dir}/p.conf"


def managed(open_lab, default=CLOSED):
    lab = open_lab("fat3 4")
    bring_up(lab, f"{RSM} --no-perfmgr {write_policy(lab, default)}")
    return lab


def audit(lab, status, names="", host=""):
    done = lab.run(f"{RSMCTL} --json partitions isolation {names}", host)
    assert done.returncode == status, done.stdout + done.stderr
    return json.loads(done.stdout)


def errors(report):
    found = [finding for finding in report["findings"] if finding["severity"] == "error"]
    return {(finding["kind"], port["node"].split()[0]) for finding in found for port in finding["ports"]}


def open_pairs(report):
    assert report["open_pair_count"] == len(report["open_pairs"])
    return {tuple(sorted(int(pkey, 16) for pkey in pair["tenants"])) for pair in report["open_pairs"]}


def hosts_of(lab):
    return {int(host.name.split()[0][4:]): host for host in lab.subnet().hosts}


def set_pkeys(lab, lid, port, *keys):
    program = lab.dir / "setpkeys"
    if not program.exists():
        subprocess.run(["cc", "-O2", "-o", program, ROOT / "tests/tools/setpkeys.c", "-libumad"], check=True)
    lab.run(f"{program} {lid} {port} {' '.join(map(str, keys))}").check_returncode()


def held(lab, lid):
    rows = re.findall(r"^ *\d+:(.*)$", lab.run(f"smpquery pkeys {lid}").stdout, re.M)
    assert rows
    return {key for row in rows for word in row.split() if (key := int(word, 16)) & 0x7FFF}


def open_by_smpquery(lab, hosts):
    """ibsim's switches enforce nothing, so the hosts' own tables decide."""
    keys = {pkey: set().union(*(held(lab, hosts[n].lid) for n in members)) for pkey, members in TENANTS.items()}
    return {(a, b) for a, b in itertools.combinations(TENANTS, 2)
            if any(x & 0x7FFF == y & 0x7FFF and (x | y) & 0x8000 for x in keys[a] for y in keys[b])}


def test_tenants_that_are_apart_pass_with_no_set_and_what_ibsim_lacks_is_a_warning(open_lab):
    lab = managed(open_lab)
    sets = lab.tap().sets
    report = audit(lab, 0)
    assert lab.tap().sets == sets
    assert (report["pair_count"], report["open_pairs"], report["unread"]) == (6, [], [])
    assert open_by_smpquery(lab, hosts_of(lab)) == set()
    assert [tenant["ports_read"] for tenant in report["tenants"]] == [3, 3, 3, 2]
    assert [port["node"].split()[0] for port in report["default_partition"]["full"]] == [name(0)]
    assert {finding["kind"] for finding in report["findings"]} == {"not_enforced", "no_m_key", "common_peer"}
    assert audit(lab, 1, "--strict")["isolated"]
    assert "no partition is called" in audit(lab, 2, "t1 t9")["error"]


def test_an_open_default_partition_opens_every_pair(open_lab):
    lab = managed(open_lab, "Default=0x7fff : ALL=full ;\n")
    assert open_pairs(audit(lab, 1)) == open_by_smpquery(lab, hosts_of(lab)) == set(itertools.combinations(TENANTS, 2))
    assert open_pairs(audit(lab, 1, "t2")) == {(1, 2), (2, 3), (2, 4)}
    assert open_pairs(audit(lab, 1, "t2 0x0004")) == {(2, 4)}


def test_tables_that_were_changed_behind_the_managers_back_are_found(open_lab):
    lab = managed(open_lab)
    hosts = hosts_of(lab)
    set_pkeys(lab, hosts[2].lid, 0, 0x7FFF, 0x8001, 0x0002)
    report = audit(lab, 1)
    assert open_pairs(report) == {(1, 2)}
    assert errors(report) == {("tenants_can_talk", name(2)), ("stray_key", name(2))}
    audit(lab, 0, "t3 t4")
    assert "NOT ISOLATED" in lab.run(f"{RSMCTL} partitions isolation").stdout
    lab.run(f"{RSMCTL} sweep").check_returncode()
    audit(lab, 0)

    # A host that is in no tenant is in no pair.
    set_pkeys(lab, hosts[15].lid, 0, 0x7FFF, 0x8003)
    set_pkeys(lab, lab.subnet().switch_lid[hosts[4].switch], hosts[4].port, 0x7FFF, 0x8002, 0x8001)
    assert errors(audit(lab, 1)) == {("stray_key", name(15)), ("stray_key", "leaf01-00")}
    lab.run(f"{RSMCTL} sweep").check_returncode()
    audit(lab, 0)

    rng, outcomes = random.Random(1), set()
    for _ in range(6):
        lab.run(f"{RSMCTL} sweep").check_returncode()
        for number in rng.sample(range(1, 12), 3):
            extra = rng.choice([1, 2, 3, 4, 0x77, 0x77, 0x7FFF]) | rng.choice([0, 0x8000])
            set_pkeys(lab, hosts[number].lid, 0, *held(lab, hosts[number].lid), extra)
        expected = open_by_smpquery(lab, hosts)
        assert open_pairs(json.loads(lab.run(f"{RSMCTL} --json partitions isolation").stdout)) == expected
        outcomes.add(frozenset(expected))
    assert len(outcomes) > 3


def test_what_cannot_be_read_is_listed_and_is_no_proof(open_lab):
    lab = managed(open_lab)
    ids = node_ids(lab.topology)

    def until(status):
        def ask():
            done = lab.run(f"{RSMCTL} --json partitions isolation")
            return json.loads(done.stdout) if done.returncode == status else None
        return wait_for(f"exit status {status}", ask)

    # 22 is the P_Key table. A host that answers nothing is known only by its switch port.
    for node, attribute, listed in [(name(5), 22, name(5)), (name(5), 0, "leaf01-00"), ("leaf02-00", 22, "leaf02-00")]:
        lab.console(f'Error "{ids[node]}" 100 {attribute}')
        report = until(1)
        assert listed in {port["node"].split()[0] for port in report["unread"]}
        assert (report["isolated"], errors(report)) == (False, set())
        assert "CANNOT TELL" in lab.run(f"{RSMCTL} partitions isolation").stdout
        lab.console(f'Error "{ids[node]}" 0')
        until(0)

    lab.console(f'Unlink "{ids[name(5)]}"[1]')
    absent = wait_for("the host to go", lambda: until(0)["tenants"][1]["absent"])
    assert [int(guid, 16) for guid in absent] == [int(ids[name(5)][2:], 16) + 1]


def test_a_watcher_audits_the_tables_that_opensm_wrote(open_lab):
    lab = open_lab("fat3 4")
    flags, watcher = write_policy(lab), node_ids(lab.topology)[name(14)]
    bring_up(lab, f"opensm -d 2 {flags}")
    lab.start(f"{RSM} --watch --no-perfmgr {flags}", watcher)
    wait_for("the watcher", lambda: lab.run(f"{RSMCTL} partitions", watcher).returncode == 0)
    assert audit(lab, 0, host=watcher)["pair_count"] == 6
    set_pkeys(lab, hosts_of(lab)[7].lid, 0, 0xFFFF, 0x8003)
    assert open_pairs(audit(lab, 1, host=watcher)) == {(1, 3), (2, 3), (3, 4)}


def test_why_and_path_take_whole_servers(open_lab):
    lab = open_lab("rails 1 4 3")
    (lab.dir / "p.conf").write_text(CLOSED)
    bring_up(lab, f"{RSM} --no-perfmgr -F /dev/null -s 0 -P {lab.dir}/p.conf")
    adapters = {host.name: host for host in lab.subnet().hosts}
    _, a, b, c = sorted({adapter.split()[0] for adapter in adapters})

    def ask(command, status):
        done = lab.run(f"{RSMCTL} --json {command}")
        assert done.returncode == status, done.stdout + done.stderr
        return json.loads(done.stdout)

    ask(f"partitions add red {a} {b}", 0)
    ask(f"partitions add blue {c}", 0)
    assert [pair["can_talk"] for pair in ask(f"partitions why {a} {b}", 0)["pairs"]] == [True] * 9
    assert not ask(f"partitions why {a} {c}", 1)["can_talk"]
    assert "the same holds for 8 more pairs" in lab.run(f"{RSMCTL} partitions why {a} {c}").stdout
    paths = ask(f"path {a} {b}", 0)["paths"]
    assert [(path["from"]["node"], path["to"]["node"], len(path["hops"])) for path in paths] == [
        (f"{a} mlx5_{rail}", f"{b} mlx5_{rail}", 2) for rail in range(3)]
    assert len(ask(f"path '{a} mlx5_1' {b}", 0)["paths"]) == 3
    ask(f"path {a} nobody", 2)

    # One adapter is enough for two servers to talk, and one that cannot is enough to fail a job.
    set_pkeys(lab, adapters[f"{c} mlx5_2"].lid, 0, 0x7FFF, 0x8001)
    pairs = ask(f"partitions why {a} {c}", 0)["pairs"]
    assert [pair["to"]["node"] for pair in pairs if pair["can_talk"]] == [f"{c} mlx5_2"] * 3
    assert [bool(path["partitions"]) for path in ask(f"path {a} {c}", 1)["paths"]] == [False, False, True]

    lab.run(f"{RSMCTL} sweep").check_returncode()
    ask(f"partitions remove blue '{c} mlx5_2'", 0)
    ask(f"partitions add red '{c} mlx5_2'", 0)
    assert "shared_server" in {finding["kind"] for finding in audit(lab, 0)["findings"]}

    ids = ids_by_description(lab.topology)
    lab.console(f'Unlink "{ids[f"{b} mlx5_1"]}"[1]')
    wait_for("the adapter to go", lambda: "Left out" in lab.run(f"{RSMCTL} partitions why {a} {b}").stdout)
    assert ask(f"path {a} {b}", 1)["absent"] == [f"{b} mlx5_1/1"]
    lab.console(f'Unlink "{ids[f"{b} mlx5_2"]}"[1]')
    wait_for("the note", lambda: f"{b} mlx5_2/1" in lab.run(f"{RSMCTL} path '{a} mlx5_0' {b}").stderr)
