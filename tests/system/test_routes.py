"""The routes as outside judges see them: Mellanox's ibdmchk for deadlock, and OpenSM's engines for the worst link."""
import random
import re
from collections.abc import Callable
from pathlib import Path

import pytest

from ibdm import join_broadcast, judge
from needs import need_program
from rig import RSM, bring_up, until_logged, until_sound, wait_for
from simlab import Lab, ids_by_description

OpenLab = Callable[[Path | str], Lab]

MANAGER = f"{RSM} -F /dev/null -s 0 --no-perfmgr"


def host_ids(lab: Lab) -> list[str]:
    """In the order of the topology file, so the manager's host is the first."""
    return [node for node in ids_by_description(lab.topology).values() if node.startswith("H-")]


def multicast_links(lab: Lab) -> list[tuple[int, int]]:
    """The switches and ports by which the broadcast group leaves for another switch."""
    cables, links, switch = lab.subnet().cables, [], 0
    for line in lab.run("dump_fts -M").stdout.splitlines():
        if title := re.match(r"Multicast mlids .* guid (0x\w+)", line):
            switch = int(title[1], 16)
        elif line.startswith("0x"):
            ports = [(column - 12) // 2 for column, mark in enumerate(line) if column > 6 and mark == "x"]
            links += [(switch, port) for port in ports if port in cables[switch]]
    return sorted(links)


@pytest.mark.parametrize("shape", [
    "fat3 8 --cut 20 --seed 3", "dfplus 4 3 2", "dragonfly 4 2 2", "torus 4 4 3 1", "random 32 4 2"])
def test_a_broadcast_group_of_all_hosts_has_no_credit_loop_before_and_after_cuts(open_lab: OpenLab, shape: str) -> None:
    need_program("ibdmchk")
    lab = open_lab(shape)
    manager = bring_up(lab, MANAGER)
    join_broadcast(lab, host_ids(lab))
    leaves = {host.switch for host in lab.subnet().hosts}
    rng = random.Random(1)
    for cuts in range(3):
        if cuts:
            switch, port = rng.choice(multicast_links(lab))
            lab.console(f'Unlink "S-{switch:016x}"[{port}]')
        lab.settle(manager, quiet=0.5)
        until_sound(lab)
        wait_for("the tree to reach every leaf", lambda: leaves <= {switch for switch, _ in multicast_links(lab)})
        verdict = judge(lab, multicast=True)
        assert (verdict.credit_loop, verdict.groups) == (False, 1), f"after {cuts} cuts: {verdict}"


@pytest.mark.parametrize("shape", ["fat2 16 --cut 3", "fat3 8 --cut 3", "rails 2 8 4 --cut 5"])
def test_the_worst_link_of_a_damaged_tree_is_no_more_crowded_than_under_opensm(open_lab: OpenLab, shape: str) -> None:
    def shift_worst(command: str) -> float:
        lab = open_lab(shape)
        bring_up(lab, command)
        return lab.subnet().grade()["shift_worst"]

    theirs = [shift_worst(f"opensm -d 2 -F /dev/null -s 0 -R {engine}") for engine in ("minhop", "dfsssp")]
    assert shift_worst(MANAGER) <= min(theirs)


@pytest.mark.parametrize("shape", ["fat2 12", "fat3 6"])
def test_hosts_that_boot_after_the_manager_in_any_order_never_share_a_link_in_a_shift(
        open_lab: OpenLab, shape: str) -> None:
    lab = open_lab(shape)
    late = host_ids(lab)[1:]
    for host in late:
        lab.console(f'Unlink "{host}"')
    wait_for("the hosts to be off", lambda: lab.run("ibnetdiscover").stdout.count("\nCa\t") == 1)
    manager = bring_up(lab, MANAGER)
    random.Random(1).shuffle(late)
    for host in late:
        lab.console(f'ReLink "{host}"')
        lab.settle(manager, quiet=0.05)
    until_sound(lab)
    grade = lab.subnet().grade()
    assert (grade["hosts"], grade["shift_worst"]) == (len(late) + 1, 1)


def test_a_leaf_whose_cables_return_in_random_order_ends_with_routes_as_good_as_before(open_lab: OpenLab) -> None:
    lab = open_lab("fat2 36")
    manager = bring_up(lab, MANAGER)
    whole = lab.subnet()
    before = whole.grade()
    leaf = whole.hosts[-1].switch
    ports = [*whole.cables[leaf], *(host.port for host in whole.hosts if host.switch == leaf)]
    lab.console(f'Unlink "S-{leaf:016x}"')
    lab.settle(manager, quiet=0.5)
    random.Random(1).shuffle(ports)
    for port in ports:
        lab.console(f'ReLink "S-{leaf:016x}"[{port}]')
        lab.settle(manager, quiet=0.05)
    until_logged(lab, "improved the routes")

    # That line may be from a pause between two cables, in which case another improvement is still to come.
    def is_as_good() -> bool:
        until_sound(lab)
        after = lab.subnet().grade()
        print(after)
        return bool(after["hosts"] == before["hosts"] and after["shift_worst"] <= 1.05 * before["shift_worst"])

    wait_for("routes as good as before", is_as_good)
