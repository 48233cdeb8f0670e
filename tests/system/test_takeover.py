"""Beside OpenSM, `rsmctl plan` states exactly what the takeover then changes, as the stock tools read it back."""
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import pytest

from ibdm import join_broadcast
from rig import RSM, RSMCTL, bring_up, node_ids, wait_for
from routes import Channel
from simlab import Lab
from witness import faults

T = TypeVar("T")
Port = tuple[int, int]  # node GUID, port number
OpenLab = Callable[[str], Lab]

PARTITIONS = "Default=0x7fff, ipoib : ALL=full ;\n"


@dataclass
class Programmed:
    """What the devices hold."""

    routes: dict[tuple[int, str], list[Channel] | None]  # by leaf and host
    lids: dict[Port, int]
    pkeys: dict[Port, list[int]]


def pkey_table(lab: Lab, lid: int, port: int) -> list[int]:
    done = lab.run(f"smpquery pkeys {lid} {port}")
    assert done.returncode == 0, done.stderr
    keys = [int(key, 16) for key in re.findall(r"0x[0-9a-f]{4}", done.stdout)]
    while keys and not keys[-1]:
        keys.pop()
    return keys


def read_back(lab: Lab) -> Programmed:
    net, ids = lab.subnet(), node_ids(lab.topology)
    leaves = {host.switch for host in net.hosts}
    routes = {(leaf, host.name): net.path(leaf, host) for leaf in leaves for host in net.hosts}
    assert None not in routes.values()
    lids = {(guid, 0): lid for guid, lid in net.switch_lid.items()}
    lids |= {(int(ids[host.name.split()[0]][2:], 16), 1): host.lid for host in net.hosts}
    return Programmed(routes, lids, {port: pkey_table(lab, lid, port[1]) for port, lid in lids.items()})


def changes(before: dict[Port, T], after: dict[Port, T]) -> dict[Port, tuple[T, T]]:
    assert before.keys() == after.keys()
    return {port: (before[port], after[port]) for port in before if before[port] != after[port]}


def foretold(listed: list[dict[str, Any]], parse: Callable[[Any], T]) -> dict[Port, tuple[T, T]]:
    return {(int(row["guid"], 16), row["port"]): (parse(row["before"]), parse(row["after"])) for row in listed}


def preview(lab: Lab, command: str, host: str) -> Any:
    """The plan of an rsm that only watches. It has ended when this returns."""
    sets = lab.tap().sets
    watcher = lab.start(f"{command} --watch", host)

    def is_watching() -> bool:
        status = lab.run(f"{RSMCTL} status", host).stdout
        return "WATCHING" in status and "UP" in status

    wait_for("the watcher", is_watching)
    done = lab.run(f"{RSMCTL} --json plan", host)
    assert done.returncode == 0, done.stdout + done.stderr
    watcher.terminate()
    watcher.wait()
    assert lab.tap().sets == sets
    return json.loads(done.stdout)


def take_over(lab: Lab, engine: str, settings: str) -> Any:
    """Has rsm replace OpenSM with one more partition, compares the outcome with the plan, and gives the plan."""
    ids = node_ids(lab.topology)
    theirs, ours = ids["node00000"], ids["node00020"]
    folder = lab.dir
    # OpenSM's updn finds no roots by itself in every tree, and its ftree needs none.
    (folder / "roots").write_text("".join(f"0x{node[2:]}\n" for name, node in ids.items() if name.startswith("core")))
    roots = f"-a {folder}/roots" if engine == "updn" else ""
    (folder / "theirs.conf").write_text(PARTITIONS)
    opensm = bring_up(lab, f"opensm -F /dev/null -d 2 -s 0 -R {engine},no_fallback {roots} -P {folder}/theirs.conf",
                      theirs)
    assert f"{engine} tables configured on all switches" in (lab.home(theirs) / "log").read_text()

    members = ", ".join(f"{int(ids[name][2:], 16) + 1:#x}=full" for name in ("node00003", "node00030"))
    (folder / "ours.conf").write_text(f"{PARTITIONS}tenant=0x5 : {members} ;\n")
    (folder / "opensm.conf").write_text(f"partition_config_file {folder}/ours.conf\n{settings}\n")
    rsm = f"{RSM} -F {folder}/opensm.conf"
    before = read_back(lab)
    plan = preview(lab, rsm, ours)

    opensm.terminate()
    opensm.wait()
    lft_sets = lab.tap().lft_sets
    bring_up(lab, rsm, ours)
    assert faults(lab) == []
    after = read_back(lab)

    moved = sum(after.routes[route] != cables for route, cables in before.routes.items())
    assert plan["routes_moved"] == moved and not plan["routes_improved_later"]
    assert (plan["blocks_written"] == 0) == (lab.tap().lft_sets == lft_sets)
    assert foretold(plan["takeover"]["lids"], int) == changes(before.lids, after.lids)
    pkeys = foretold(plan["takeover"]["pkeys"], lambda keys: [int(key, 16) for key in keys])
    assert pkeys == changes(before.pkeys, after.pkeys) and len(pkeys) == 2
    # What OpenSM's SA shows of the broadcast group was compared, and so was all that the devices hold.
    unknown = plan["changes"]["not_compared"]
    assert [gap["subjects"] for gap in unknown] == [["path_sls", "mtus", "other"], ["groups"]], unknown
    return plan


@pytest.mark.parametrize("engine", ["minhop", "updn", "ftree"])
def test_with_no_engine_configured_the_live_routes_stay_as_foretold(open_lab: OpenLab, engine: str) -> None:
    plan = take_over(open_lab("fat3 6"), engine, "")
    assert (plan["routes_moved"], plan["takeover"]["lids"]) == (0, [])


@pytest.mark.parametrize("engine", ["minhop", "updn", "ftree"])
def test_with_engines_configured_the_live_routes_stay_as_foretold(open_lab: OpenLab, engine: str) -> None:
    plan = take_over(open_lab("fat3 6"), engine, "routing_engine ftree,updn")
    assert (plan["routes_moved"], plan["takeover"]["lids"]) == (0, [])


def test_new_lids_and_the_routes_that_move_with_them_are_foretold(open_lab: OpenLab) -> None:
    plan = take_over(open_lab("fat3 6"), "minhop", "reassign_lids TRUE")
    assert plan["takeover"]["lids"]


def test_the_groups_that_only_opensm_has_and_the_trees_are_named(open_lab: OpenLab) -> None:
    lab = open_lab("fat2 4")
    ids = node_ids(lab.topology)
    # More groups than ibsim carries in one table.
    (lab.dir / "theirs.conf").write_text(PARTITIONS + "".join(f"p{n}={n}, ipoib : ALL=full ;\n" for n in range(1, 6)))
    bring_up(lab, f"opensm -F /dev/null -d 2 -P {lab.dir}/theirs.conf")
    join_broadcast(lab, [ids["node00001"], ids["node00006"]])
    wait_for("the tree", lambda: "0xc000" in lab.run("dump_fts -M").stdout.replace("[0xc000", ""))
    for host in "", ids["node00003"]:
        settings = preview(lab, f"{RSM} -F /dev/null", host)["changes"]["settings"]
        groups = {it["setting"]: it["after"] or "" for it in settings if it["subject"] == "groups"}
        deleted = {name for name, after in groups.items() if after.startswith("deleted")}
        assert deleted == {f"group ff12:401b:800{n}::ffff:ffff" for n in range(1, 6)}
        assert groups["the tree of MLID 0xc000"].startswith("cleared")
        assert all(it["before"] and it["after"] for it in settings if it["subject"] == "other")
