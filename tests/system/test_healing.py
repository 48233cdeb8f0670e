"""Faults on a running fabric. Periodic sweeps are off unless a test says so, so a trap has to do the work."""
import pytest

from rig import RSM, RSMCTL, bring_up, log_of, node_ids, until_sound, wait_for
from routes import Subnet
from witness import faults, port_info

MANAGER = f"{RSM} -F /dev/null -s 0 --no-perfmgr"


class Running:
    """A three-level tree of 54 hosts that rsm has brought up.

    Improvement is off, because it would move routes 5 s after a repair, while a slow machine is still reading them.
    """

    def __init__(self, lab):
        self.lab, self.ids = lab, node_ids(lab.topology)
        (lab.dir / "rsm.toml").write_text("routing.improve = false\n")
        self.manager = bring_up(lab, MANAGER.replace("/dev/null", f"{lab.dir}/rsm.toml"))
        self.before = lab.subnet()

    def console(self, verb, node, rest=""):
        self.lab.console(f'{verb} "{self.ids[node]}"{rest}')

    def guid(self, node):
        return int(self.ids[node][2:], 16)

    def healed(self):
        until_sound(self.lab)
        self.lab.settle(self.manager, quiet=0.5)
        return self.lab.subnet()


@pytest.fixture
def fabric(open_lab):
    return Running(open_lab("fat3 6"))


def test_a_cut_moves_little_more_than_it_must_and_a_repair_gives_the_cable_its_share_back(fabric):
    leaf, before = fabric.guid("leaf05-02"), fabric.before
    fabric.console("Unlink", "leaf05-02", "[6]")
    cut = fabric.healed()
    must_move = Subnet(hosts=before.hosts, cables=cut.cables, lft=before.lft).moved(before)
    assert 0 < must_move <= cut.moved(before) <= 1.25 * must_move
    assert not cut.grade()["credit_loop"]

    def share(net):
        return sum(net.lft[leaf][host.lid] == 6 for host in net.hosts)

    fabric.console("ReLink", "leaf05-02", "[6]")
    wait_for("routes over the repaired cable", lambda: share(fabric.healed()) >= share(before) - 1)
    repaired = fabric.healed().grade()
    assert not repaired["credit_loop"] and repaired["busiest_link"] <= 1.1 * before.grade()["busiest_link"]


def test_a_lost_switch_is_routed_round_and_used_again_after_its_reboot(fabric):
    fabric.console("Clear", "spine03-01")
    assert len(fabric.healed().cables) == len(fabric.before.cables) - 1
    fabric.console("ReLink", "spine03-01")
    spine = fabric.guid("spine03-01")

    def carries_routes():
        net = fabric.healed()
        return any(at == spine for host in net.hosts for at, _ in net.path(fabric.guid("leaf03-00"), host))

    wait_for("routes through the switch", carries_routes)
    assert fabric.lab.subnet().switch_lid == fabric.before.switch_lid


@pytest.mark.parametrize("state", ["kept", "lost"])
def test_a_restart_writes_no_forwarding_block(fabric, state):
    lab = fabric.lab
    fabric.console("Unlink", "leaf05-02", "[6]")
    fabric.healed()
    fabric.manager.kill()
    fabric.manager.wait()
    before = lab.subnet()
    written = lab.tap().lft_sets
    lab.settle(bring_up(lab, MANAGER + (f" --state-dir {lab.dir}/new" if state == "lost" else "")), quiet=0.5)
    assert lab.tap().lft_sets == written
    assert lab.subnet() == before and faults(lab) == []


def test_a_rebooted_host_gets_its_lid_back_and_moves_no_other_route(fabric):
    fabric.console("Clear", "node00030")
    wait_for("the manager to miss the host", lambda: "node00030" not in fabric.lab.run(f"{RSMCTL} nodes").stdout)
    away = fabric.healed()
    assert len(away.hosts) == 53 and away.moved(fabric.before) == 0
    fabric.console("ReLink", "node00030")
    back = fabric.healed()
    assert back.hosts == fabric.before.hosts and away.moved(back) == 0


def test_a_duplicate_guid_stays_in_init_and_the_rest_is_still_managed(fabric):
    lab, original = fabric.lab, fabric.guid("node00010")
    fabric.console("Clear", "node00040")
    fabric.console("Guid", "node00040", f" {original:#x}")
    fabric.console("Guid", "node00040", f"[1] {original + 1:#x}")
    fabric.console("ReLink", "node00040")
    line = wait_for("the report", lambda: [x for x in log_of(lab).splitlines() if f"{original:016x}" in x])[-1]
    assert "leaf01-00" in line and "leaf04-01" in line
    assert port_info(lab, "-D 0", fabric.ids["node00040"])["LinkState"] == "Initialize"
    assert port_info(lab, "-D 0", fabric.ids["node00010"])["LinkState"] == "Active"

    fabric.console("Unlink", "leaf05-02", "[6]")
    fabric.console("Unlink", "node00040")
    first = next(host for host in fabric.before.hosts if host.name.startswith("node00010"))
    assert first in fabric.healed().hosts


@pytest.mark.parametrize("percent", [5, 20])
def test_smp_loss_on_a_switch_drops_no_port_and_no_route(fabric, percent):
    lab = fabric.lab
    fabric.console("Error", "leaf02-01", f" {percent}")
    for _ in range(3):
        assert lab.run(f"{RSMCTL} sweep").returncode in (0, 1)
    fabric.manager.kill()
    fabric.console("Error", "leaf02-01", " 0")
    assert lab.subnet() == fabric.before and faults(lab) == []


def test_a_cold_start_gets_through_smp_loss(open_lab):
    lab = open_lab("fat3 4")
    lossy = node_ids(lab.topology)["spine00-00"]
    lab.console(f'Error "{lossy}" 10')
    manager = bring_up(lab, f"{MANAGER} -s 1")
    manager.kill()
    lab.console(f'Error "{lossy}" 0')
    assert faults(lab) == []


def test_the_managers_own_cable_is_pulled_and_put_back(fabric):
    fabric.console("Unlink", "node00000")
    fabric.console("Unlink", "leaf05-02", "[6]")
    assert fabric.lab.run(f"{RSMCTL} sweep").returncode == 1
    fabric.console("ReLink", "node00000")
    assert fabric.healed().hosts == fabric.before.hosts
