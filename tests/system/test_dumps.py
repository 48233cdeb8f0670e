"""The dump files, judged by OpenSM, ibdmchk and dump_fts."""
import json
import re
import subprocess
from pathlib import Path

from ibdm import join_broadcast, multicast_tables
from rig import RSM, RSMCTL, bring_up, log_of, node_ids, topogen, until_logged, until_role, until_sound, wait_for

MANAGER = f"{RSM} -F /dev/null -s 0 --no-perfmgr"
LIST, LFTS, FDBS, MCFDBS = "opensm-subnet.lst", "opensm-lfts.dump", "opensm.fdbs", "opensm.mcfdbs"
SL2VL, ORDER = "opensm-sl2vl.dump", "opensm-ftree-ca-order.dump"


def texts(folder):
    return {path.name: path.read_text() for path in folder.glob("opensm*")}


def dump(lab, name="now", host="", status=0):
    done = lab.run(f"{RSMCTL} --json dump {name}", host)
    assert done.returncode == status, done.stdout + done.stderr
    assert sorted(Path(path).name for path in json.loads(done.stdout)["files"]) == sorted(texts(lab.dir / name))
    return texts(lab.dir / name)


def ibdmchk(folder):
    """Its verdicts. It crashes after the last, so its exit status means nothing."""
    command = ["stdbuf", "-oL", "ibdmchk", "-s", LIST, "-f", FDBS, "-m", MCFDBS]
    report = subprocess.run(command, cwd=folder, text=True, capture_output=True, check=False).stdout
    assert "no credit loops found" in report and not re.search("^-[EW]-", report, re.M), report
    return report


def routes_by_name(net):
    return {(switch, host.name): table[host.lid] for switch, table in net.lft.items() for host in net.hosts}


def worst_shift(lab, order):
    net = lab.subnet()
    by_lid = {host.lid: host for host in net.hosts}
    hosts = [by_lid[int(lid, 16)] for lid, _ in (line.split("\t") for line in order.splitlines())]
    assert [host.name for host in hosts] == [line.split("\t")[1] for line in order.splitlines()]
    assert len({host.lid for host in hosts}) == len(net.hosts)
    return max(net.crowding(list(zip(hosts, hosts[k:] + hosts[:k], strict=True))) for k in range(1, len(hosts)))


def test_opensm_loads_the_tables_unchanged_and_then_writes_the_same_files(open_lab):
    lab, ours = open_lab("fat3 4 --cut 4"), "-Q -D 0x43 -l 1"
    assert lab.run(f"{MANAGER} -o {ours} --dump_files_dir ours").returncode == 0
    ours_written, routes = texts(lab.dir / "ours"), lab.subnet()
    assert sorted(ours_written) == sorted([LIST, LFTS, FDBS, MCFDBS, SL2VL])
    opensm = f"opensm -F /dev/null -o -f {lab.dir}/log {ours} -R file -U {lab.dir}/ours/{LFTS}"

    assert lab.run(opensm).returncode == 0
    assert "file tables configured on all switches" in (lab.dir / "log").read_text()
    assert lab.subnet().lft == routes.lft
    theirs = texts(lab.home())
    for name in (LIST, LFTS, SL2VL):
        assert ours_written[name].splitlines() == theirs[name].splitlines(), name
    # Of several shorter ways, each names its own.
    assert re.sub(r"port \d+!", "", ours_written[FDBS]) == re.sub(r"port \d+!", "", theirs[FDBS])

    # On a fresh fabric OpenSM gives out other LIDs, and the routes follow the GUIDs.
    fresh = open_lab("fat3 4 --cut 4")
    assert fresh.run(opensm).returncode == 0
    assert routes_by_name(fresh.subnet()) == routes_by_name(routes)


def test_the_files_follow_joins_and_cuts_and_ibdmchk_accepts_them(open_lab):
    lab = open_lab("fat3 4")
    ids, home = node_ids(lab.topology), lab.home()
    bring_up(lab, f"{MANAGER} -V -Q -R ftree")
    wait_for("the files", lambda: len(texts(home)) == 6)
    assert worst_shift(lab, texts(home)[ORDER]) == 1
    assert "Scanned:240 CA to CA paths" in ibdmchk(home)

    join_broadcast(lab, [ids[f"node{n:05}"] for n in (1, 6, 13)])

    def groups(text):
        return sorted(" ".join(part.split()) for part in text.split("Switch ") if " : 0x" in part)

    def shows_the_tree():
        tree = groups("\n".join(multicast_tables(lab.run("dump_fts -M").stdout)))
        return len(tree) >= 7 and groups(texts(home)[MCFDBS]) == tree

    wait_for("the multicast tree", shows_the_tree)
    assert "has:7 switches and:3 HCAs" in ibdmchk(home)

    before, held_open = texts(home), (home / LIST).open()
    lab.console(f'Unlink "{ids["leaf02-00"]}"[3]')
    wait_for("the cut", lambda: texts(home)[LIST].count("\n") == before[LIST].count("\n") - 2)
    until_sound(lab)
    wait_for("the files to be those of now", lambda: texts(home) == dump(lab))
    assert texts(home)[LFTS] != before[LFTS] and held_open.read() == before[LIST]
    ibdmchk(home)
    wait_for("no temporary file to be left", lambda: not list(home.glob(".*")))


def test_only_the_master_writes_and_by_default_only_the_subnet_list(open_lab):
    lab = open_lab("fat2 4")
    ids = node_ids(lab.topology)
    standby = ids["node00003"]
    master = bring_up(lab, f"{MANAGER} -p 5 -Q")
    lab.start(f"{MANAGER} -Q", standby)
    until_role(lab, standby, "STANDBY")
    wait_for("the subnet list", lambda: list(texts(lab.home())) == [LIST])

    # The standby has to read the tables that the master knows.
    of_master = dump(lab)
    del of_master[ORDER]
    assert dump(lab, "standby", standby) == of_master and texts(lab.home(standby)) == {}
    assert dump(lab, "direct", ids["node00005"])[LFTS] == of_master[LFTS]
    master.terminate()
    listed = wait_for("the new master's list", lambda: texts(lab.home(standby)).get(LIST))
    assert {name for name in re.findall(r"CA-SM .*?\{(\S+)", listed)} == {"node00003"}

    # 27 is the multicast forwarding table.
    lab.console(f'Error "{ids["spine001"]}" 100 27')
    said = wait_for("the gap", lambda: re.search("Incomplete: .*", lab.run(f"{RSMCTL} dump now", standby).stdout))
    assert "spine001" in said[0] and lab.run(f"{RSMCTL} dump now", standby).returncode == 1


def test_the_host_order_fits_the_routes_that_were_adopted_from_opensm(open_lab):
    lab = open_lab("fat3 6")
    assert lab.run(f"opensm -F /dev/null -o -f {lab.dir}/log -R ftree").returncode == 0
    (lab.home() / ORDER).unlink()
    bring_up(lab, f"{MANAGER} -R ftree")
    until_logged(lab, "adopted")
    assert worst_shift(lab, wait_for("the order", lambda: texts(lab.home()).get(ORDER))) == 1


def test_a_folder_that_cannot_be_written_is_reported_and_a_name_cannot_forge_a_line(open_lab, tmp_path):
    topology = topogen("fat2 4", tmp_path)
    topology.write_text(topology.read_text().replace("node00002 mlx5_0", "x} LID:0001 PN:01 } portguid 0x1: 'y"))
    lab = open_lab(topology)
    (lab.dir / "blocked").write_text("a file")
    (lab.dir / "opensm.conf").write_text(f"dump_files_dir {lab.dir}/blocked/dumps\nlog_flags 0x43\n")
    bring_up(lab, f"{RSM} -F {lab.dir}/opensm.conf")
    wait_for("the warning", lambda: "the dump files are not up to date: cannot write" in log_of(lab))
    assert lab.run(f"{RSMCTL} dump blocked/dumps").returncode == 1

    (lab.dir / "blocked").unlink()
    lab.run(f"{RSMCTL} sweep").check_returncode()
    wait_for("the files", lambda: "up to date again" in log_of(lab))
    assert "Scanned:56 CA to CA paths" in ibdmchk(lab.dir / "blocked/dumps")
    assert all(line.count("}") == 4 for line in texts(lab.dir / "blocked/dumps")[LIST].splitlines())
