"""Two managers on one fabric, each rsm or OpenSM. The times are in the failover benchmark."""
import signal

import pytest

from rig import RSM, RSMCTL, bring_up, node_ids, until_role, until_sound, until_standby_known, wait_for
from witness import faults, follows, role

MANAGER = f"{RSM} -F /dev/null"


class Pair:
    def __init__(self, lab):
        ids = node_ids(lab.topology)
        self.lab, self.first, self.second, self.bystander = lab, ids["node00000"], ids["node00015"], ids["node00007"]
        # With its own polling times, OpenSM takes a minute to miss a master.
        (lab.dir / "opensm.conf").write_text("sminfo_polling_timeout 1000\npolling_retry_number 3\n")
        self.opensm = f"opensm -F {lab.dir}/opensm.conf -d 2"

    def start(self, master, standby):
        self.master = bring_up(self.lab, f"{master} -p 5", self.first)
        self.standby = self.lab.start(f"{standby} -p 1", self.second)
        until_role(self.lab, self.second, "STANDBY")
        if master == MANAGER:
            until_standby_known(self.lab, self.first)
        self.before, self.lft_sets = self.lab.subnet(), self.lab.tap().lft_sets

    def led_by(self, host):
        until_role(self.lab, host, "MASTER")
        wait_for("the hosts to know the master", lambda: follows(self.lab, self.bystander, host))
        until_sound(self.lab)

    def assert_no_lid_changed(self):
        now = self.lab.subnet()
        assert (now.hosts, now.switch_lid) == (self.before.hosts, self.before.switch_lid)

    def assert_nothing_changed(self):
        assert self.lab.subnet() == self.before and self.lab.tap().lft_sets == self.lft_sets


@pytest.fixture
def pair(open_lab):
    return Pair(open_lab("fat3 4"))


@pytest.mark.parametrize("how, status", [(signal.SIGTERM, 0), (signal.SIGKILL, -9)])
def test_the_standby_takes_over_and_changes_no_lid_or_route(pair, how, status):
    pair.start(MANAGER, MANAGER)
    pair.master.send_signal(how)
    assert pair.master.wait(60) == status
    pair.led_by(pair.second)
    pair.assert_nothing_changed()

    pair.lab.console(f'Unlink "{node_ids(pair.lab.topology)["leaf01-00"]}"[4]')
    until_sound(pair.lab)


def test_a_clean_stop_hands_over_to_a_standby_that_would_not_miss_the_master(pair):
    (pair.lab.dir / "slow.conf").write_text("sminfo_polling_timeout 50000\npolling_retry_number 20\n")
    pair.start(MANAGER, f"{RSM} -F {pair.lab.dir}/slow.conf")
    pair.master.terminate()
    assert pair.master.wait(60) == 0
    pair.led_by(pair.second)


def test_rsmctl_handover_swaps_the_roles_and_back(pair):
    pair.start(MANAGER, MANAGER)
    for old, new in [(pair.first, pair.second), (pair.second, pair.first)]:
        until_standby_known(pair.lab, old)
        done = pair.lab.run(f"{RSMCTL} handover", old)
        assert done.returncode == 0, done.stderr
        pair.led_by(new)
        until_role(pair.lab, old, "STANDBY")
    pair.assert_nothing_changed()


def test_a_frozen_master_wakes_and_there_is_one_master_again(pair):
    pair.start(MANAGER, MANAGER)
    pair.master.send_signal(signal.SIGSTOP)
    pair.led_by(pair.second)
    pair.master.send_signal(signal.SIGCONT)
    until_role(pair.lab, pair.second, "STANDBY")
    pair.led_by(pair.first)
    pair.assert_nothing_changed()


def test_rsm_takes_over_from_a_dead_opensm_with_its_lids(pair):
    pair.start(pair.opensm, MANAGER)
    pair.master.kill()
    pair.led_by(pair.second)
    pair.assert_no_lid_changed()


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_opensm_takes_over_from_rsm(pair, how):
    pair.start(MANAGER, pair.opensm)
    pair.master.send_signal(how)
    pair.led_by(pair.second)
    pair.assert_no_lid_changed()


def test_opensm_hands_over_to_an_rsm_of_higher_priority(pair):
    bring_up(pair.lab, f"{pair.opensm} -p 1", pair.first)
    pair.before = pair.lab.subnet()
    pair.lab.start(f"{MANAGER} -p 9", pair.second)
    until_role(pair.lab, pair.first, "STANDBY")
    pair.led_by(pair.second)
    pair.assert_no_lid_changed()


def test_rsm_hands_over_to_an_opensm_of_higher_priority(pair):
    """OpenSM then waits for ever for a TrapRepress, which ibsim drops. tests/vm/failover.sh sees the rest."""
    bring_up(pair.lab, f"{MANAGER} -p 1", pair.first)
    pair.lab.start(f"{pair.opensm} -p 9", pair.second)
    until_role(pair.lab, pair.first, "STANDBY")
    until_role(pair.lab, pair.second, "MASTER")


def test_watching_beside_opensm_sends_no_set(pair):
    lab = pair.lab
    lab.settle(bring_up(lab, f"{pair.opensm} -s 0", pair.first))
    sets = lab.tap().sets
    watcher = lab.start(f"{MANAGER} --watch -p 15", pair.second)
    wait_for("the watcher's list", lambda: "node00007" in lab.run(f"{RSMCTL} nodes", pair.second).stdout)
    watcher.terminate()
    assert watcher.wait(60) == 0
    assert lab.tap().sets == sets and role(lab, pair.first) == "MASTER" and faults(lab) == []
    # It keeps its own records, and stays out of the folder that a master on this port would have.
    assert [path.suffix for path in lab.home(pair.second).iterdir() if path.is_dir()] == [".watch"]
