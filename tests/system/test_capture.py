"""A capture of ibsim under OpenSM, and its twin. The stock tools read both, the twin through its ibsim socket."""
import gzip
import json
import re
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ibdm import join_broadcast
from rig import RSM, RSMCTL, bring_up, node_ids, wait_for
from simlab import Lab
from witness import faults, port_info

OpenLab = Callable[[Path | str], Lab]
Held = dict[str, Any]

THEIRS = """qos TRUE
sm_key 0x1122334455667788
subnet_prefix 0xfec0000000000005
qos_sl2vl 0,1,2,3,0,1,2,3,0,1,2,3,0,1,2,3
qos_vlarb_low 0:7,1:9
"""
OURS = "qos TRUE\nlmc 1\nqos_sl2vl 3,2,1,0,0,1,2,3,0,1,2,3,0,1,2,3\nqos_vlarb_low 0:5,1:9\n"
# ibsim forgets what is set in the other fields.
KEPT_FIELDS = "Lid", "SMLid", "LMC", "GidPrefix", "LinkState", "OperVLs", "LinkWidthActive", "LinkSpeedExtActive"


def held(lab: Lab, host: str, fields: tuple[str, ...] | None = None) -> Held:
    """What the devices hold, by node GUID. With `fields`, only those of PortInfo."""
    def printed(command: str) -> list[str]:
        done = lab.run(command, host)
        assert done.returncode == 0, done.stderr
        return [line for line in done.stdout.splitlines() if not line.startswith("#")]

    net = lab.subnet(host)
    masks = lab.run("dump_fts -M", host).stdout
    found: Held = {"cables": net.cables, "lft": net.lft, "mft": re.findall(r"guid \w+|^0x.*", masks, re.M)}
    ports = {f"{guid:#x}/{port}": (lid, port) for guid, lid in net.switch_lid.items() for port in (0, 1, 4)}
    for name, (lid, port) in (ports | {end.name: (end.lid, 1) for end in net.hosts}).items():
        info = port_info(lab, f"{lid} {port}", host)
        # LocalPort should be the one by which the SMP came in, and on ibsim is not.
        found |= {f"{name} {field} info": info[field] for field in fields or info.keys() - {"LocalPort"}}
        for table in ("pkeys", "sl2vl", "vlarb") if port else ("pkeys",):
            found[f"{name} {table}"] = printed(f"smpquery {table} {lid} {port}")
    return found


def start_twin(lab: Lab, file: Path, flags: str) -> subprocess.Popen[bytes]:
    """In the place of the lab's ibsim. Its control socket is that of the lab's first host."""
    lab.sim.kill()
    lab.sim.wait()
    output = lab.home() / "output"
    output.write_text("")
    twin = lab.start(f"env -u LD_PRELOAD {RSM} --simulate {file} --ibsim-socket {lab.dir.name} {flags}")
    wait_for("the twin", lambda: twin.poll() is not None or "Ctrl-C" in output.read_text())
    assert twin.poll() is None and "It does not reproduce" in output.read_text()
    return twin


def preview(lab: Lab, host: str) -> Any:
    wait_for("the watcher", lambda: "UP" in lab.run(f"{RSMCTL} status", host).stdout)
    plan = json.loads(lab.run(f"{RSMCTL} --json plan", host).stdout)
    # The twin has no SA, and says so.
    of_the_sa = {"groups", "path_sls"}
    settings = [it for it in plan["changes"]["settings"] if it["ports"] and it["subject"] not in of_the_sa]
    assert settings and plan["takeover"]["pkeys"] and plan["takeover"]["lids"]
    return {"settings": settings} | {key: plan[key] for key in ("takeover", "routes_moved", "blocks_written", "engine")}


def test_a_twin_has_the_same_tables_and_its_takeover_makes_the_same_changes(open_lab: OpenLab) -> None:
    real, rehearsal = open_lab("fat2 4"), open_lab("fat2 4")
    ids, folder = node_ids(real.topology), real.dir
    ours, file = ids["node00005"], folder / "site.capture"
    tenant = f"{int(ids['node00003'][2:], 16) + 1:#x}=full"
    for name, settings, partitions in ("theirs", THEIRS, "old=0x3 : ALL=full"), ("ours", OURS, f"new=0x5 : {tenant}"):
        (folder / f"{name}.partitions").write_text(f"Default=0x7fff, ipoib : ALL=full ;\n{partitions} ;\n")
        (folder / f"{name}.conf").write_text(f"{settings}partition_config_file {folder}/{name}.partitions\n")
    opensm = bring_up(real, f"opensm -F {folder}/theirs.conf -d 2 -s 0")
    join_broadcast(real, [ids["node00001"], ids["node00006"]])
    wait_for("the tree", lambda: re.search(r"^0xc000", real.run("dump_fts -M").stdout, re.M))
    real.settle(opensm, quiet=0.3)

    sets = real.tap().sets
    done = real.run(f"{RSMCTL} capture {file}", ours)
    assert done.returncode == 0 and real.tap().sets == sets, done.stdout + done.stderr
    text = gzip.decompress(file.read_bytes()).decode()
    assert re.search(r"^get 1 81 0020 .* ok ", text, re.M) and "1122334455667788" not in text

    flags = f"-F {folder}/ours.conf --no-perfmgr"
    watcher, twin = real.start(f"{RSM} {flags} --watch", ours), start_twin(rehearsal, file, f"{flags} --watch")
    before = held(real, ours)
    assert held(rehearsal, ours) == before
    assert preview(rehearsal, "") == preview(real, ours)
    for process in watcher, twin, opensm:
        process.terminate()
        process.wait()

    bring_up(real, f"{RSM} {flags}", ours)
    start_twin(rehearsal, file, flags)
    after = held(real, ours, KEPT_FIELDS)
    assert faults(rehearsal) == [] and held(rehearsal, ours, KEPT_FIELDS) == after
    # The multicast trees stay for a while, in which hosts may join again.
    changed = {name.rpartition(" ")[2] for name in after if before[name] != after[name]}
    assert changed == {"lft", "info", "pkeys", "sl2vl", "vlarb"}


def test_a_shared_capture_has_no_guid_or_name_that_ibnetdiscover_shows(open_lab: OpenLab) -> None:
    lab = open_lab("rails 1 4 2")
    bring_up(lab, "opensm -F /dev/null -d 2 -s 0")
    found = lab.run("ibnetdiscover").stdout
    guids = {guid.zfill(16).rstrip("0") for guid in re.findall(r'(?:guid=0x|\(|"[SH]-)([0-9a-f]{12,})', found)}
    names = {name.encode().hex() for name in re.findall(r'# "([^ "]+)', found)}
    for flags, is_kept in ("", True), ("--anonymize", False):
        lab.run(f"{RSMCTL} capture site {flags}").check_returncode()
        text = gzip.decompress((lab.dir / "site").read_bytes()).decode()
        assert len(names) > 4 and {original in text for original in guids | names} == {is_kept}
