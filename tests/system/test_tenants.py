"""Tenants through down links, takeovers and upgrades, read back from ibsim with smpquery."""
import json
import os
import pty
import re
import shlex
import shutil
import signal
import subprocess

import pytest

from needs import need, need_program, need_released_programs
from rig import RELEASED, RSM, RSMCTL, bring_up, ids_of_adapters, log_of, until_role, until_standby_known, wait_for
from witness import follows

A, B = 0x8001, 0x8002


class Site:
    """Eight servers with two adapters each. Tenant A has gpu006, B has gpu007, and two others run managers."""

    def __init__(self, lab):
        self.lab, self.ids = lab, ids_of_adapters(lab.topology)
        self.first, self.second = self.ids["gpu000"][0], self.ids["gpu001"][0]
        a, b = (", ".join(f"{int(node[2:], 16) + 1:#x}" for node in self.ids[name]) for name in ("gpu006", "gpu007"))
        self.policy = f"Default=0x7fff : ALL=limited, SELF=full ;\nA=1, defmember=full : {a} ;\n"
        self.policy += f"B=2, defmember=full : {b} ;\n"
        for host in self.first, self.second:
            self.file(host).write_text(self.policy)

    def file(self, host):
        return self.lab.home(host) / "partitions.conf"

    def command(self, host, program=RSM):
        return f"{program} -F /dev/null --no-perfmgr -P {self.file(host)} -p {5 if host == self.first else 1}"

    def lead(self, host, program=RSM):
        return bring_up(self.lab, self.command(host, program), host)

    def stand_by(self, host, program=RSM):
        manager = self.lab.start(self.command(host, program), host)
        until_role(self.lab, host, "STANDBY")
        until_standby_known(self.lab, self.first if host == self.second else self.second)
        return manager

    def ask(self, host, command, status=0, program=RSMCTL):
        done = self.lab.run(f"{program} --json {command}", host)
        assert done.returncode == status, done.stdout + done.stderr
        return json.loads(done.stdout)

    def problems(self, host):
        """ibsim's switches forget that they are to enforce P_Keys, which rsm always reports."""
        return [problem["kind"] for problem in self.ask(host, "status")["problems"] if problem["kind"] != "unenforced"]

    def led_by(self, host):
        until_role(self.lab, host, "MASTER")
        wait_for("the hosts to know the master", lambda: follows(self.lab, self.ids["gpu003"][0], host))
        wait_for("its sweep", lambda: self.lab.run(f"{RSMCTL} sweep", host).returncode == 0)

    def keys(self, adapter, address="-D 0"):
        rows = re.findall(r"^ *\d+:(.*)$", self.lab.run(f"smpquery pkeys {address}", adapter).stdout, re.M)
        assert rows, f"smpquery read no table from {adapter}"
        return {int(key, 16) for row in rows for key in row.split()} - {0, 0x7FFF, 0xFFFF}

    def switch_port_keys(self, adapter):
        port = re.search(r"LocalPort:\.*(\d+)", self.lab.run("smpquery -D nodeinfo 0,1", adapter).stdout)[1]
        return self.keys(adapter, f"-D 0,1 {port}")

    def tenants(self, server):
        """The keys of each adapter, which the switch port that faces it must have too."""
        held = [self.keys(adapter) for adapter in self.ids[server]]
        assert [self.switch_port_keys(adapter) for adapter in self.ids[server]] == held
        return held


@pytest.fixture
def site(open_lab):
    return Site(open_lab("rails 2 4 2"))


@pytest.fixture
def released():
    need_released_programs()
    return RELEASED / "rsm"


def test_a_server_that_is_removed_with_a_link_down_is_out_when_the_link_returns(site):
    lab, down = site.lab, site.ids["gpu007"][1]
    manager = site.lead(site.first)
    assert site.tenants("gpu007") == [{B}, {B}]
    lab.console(f'Unlink "{down}"[1]')
    wait_for("the link to fall", lambda: "gpu007 mlx5_1" not in lab.run(f"{RSMCTL} nodes", site.first).stdout)
    manager.terminate()
    assert manager.wait(60) == 0
    site.lead(site.first)
    assert len(site.ask(site.first, "partitions remove B gpu007")["unreached"]) == 1
    lab.console(f'ReLink "{down}"[1]')
    wait_for("the link", lambda: "Active" in lab.run("smpquery -D portinfo 0", down).stdout)
    assert site.tenants("gpu007") == [set(), set()]


def test_a_server_that_was_moved_stays_through_a_handover_and_a_failover(site):
    site.lead(site.first)
    second = site.stand_by(site.second)
    assert site.ask(site.first, "partitions move B A gpu007")["standbys"][0]["has_policy"]
    assert "gpu000" in site.ask(site.second, "partitions move A B gpu007", status=1)["error"]
    assert site.ask(site.first, "handover")["notes"] == []
    site.led_by(site.second)
    assert site.tenants("gpu007") == [{A}, {A}]
    until_role(site.lab, site.first, "STANDBY")
    until_standby_known(site.lab, site.second)
    site.ask(site.second, "partitions move A B gpu006")
    second.kill()
    site.led_by(site.first)
    assert (site.tenants("gpu006"), site.tenants("gpu007")) == ([{B}, {B}], [{A}, {A}])
    commands = [change["command"] for change in site.ask(site.first, "partitions history")["changes"]]
    assert commands == [None, "partitions move B A gpu007", "partitions move A B gpu006"]


def test_an_upgrade_keeps_a_change_that_only_the_released_master_has(site, released):
    lab, old_rsmctl = site.lab, released.with_name("rsmctl")
    old = site.lead(site.first, released)
    site.stand_by(site.second)
    site.ask(site.first, "partitions remove B gpu007", program=old_rsmctl)
    site.ask(site.first, "partitions add A gpu007")
    old.terminate()
    assert old.wait(60) == 0
    site.led_by(site.second)
    assert site.tenants("gpu007") == [{A}, {A}] and site.problems(site.second) == ["policy_in_doubt"]
    assert "no copy" not in log_of(lab, site.first)

    lab.start(site.command(site.first), site.first)
    site.led_by(site.first)
    assert site.tenants("gpu007") == [{A}, {A}] and site.problems(site.first) == []
    wait_for("the file", lambda: site.file(site.second).read_text() == site.file(site.first).read_text() != site.policy)


def test_a_released_standby_is_named_by_an_edit_and_a_handover_and_takes_over(site, released):
    lab, old_rsmctl = site.lab, released.with_name("rsmctl")
    new = site.lead(site.first)
    site.stand_by(site.second, released)
    edited = site.ask(site.first, "partitions remove B gpu007", program=old_rsmctl)
    assert "not on gpu001" in edited["message"] and "earlier rsm" in edited["notes"][0]["message"]
    wait_for("the finding", lambda: site.problems(site.first) == ["policy_differs"])
    assert typed(lab, site.first, "handover", "n") == 1
    shutil.copy(site.file(site.first), site.file(site.second))
    site.ask(site.second, "reload")
    wait_for("the finding to go", lambda: site.problems(site.first) == [])

    done = lab.run(f"{RSMCTL} handover", site.first)
    assert done.returncode == 0 and "cannot take this manager's partitions" in done.stderr
    site.led_by(site.second)
    assert site.tenants("gpu007") == [set(), set()] and "no copy" not in log_of(lab, site.first)
    until_role(lab, site.first, "STANDBY")
    until_standby_known(lab, site.second)
    site.ask(site.second, "handover")
    site.led_by(site.first)
    new.kill()
    site.led_by(site.second)
    assert (site.tenants("gpu006"), site.tenants("gpu007")) == ([{A}, {A}], [set(), set()])


def test_opensm_reads_an_exclusive_partition_and_a_handover_to_it_warns(site):
    lab = site.lab
    site.lead(site.first)
    site.ask(site.first, "partitions exclusive A")
    shutil.copy(site.file(site.first), site.file(site.second))
    lab.start(f"opensm -F /dev/null -d 2 -p 1 -P {site.file(site.second)}", site.second)
    until_role(lab, site.second, "STANDBY")
    until_standby_known(lab, site.first)
    assert "it is not rsm" in site.ask(site.first, "partitions move B A gpu007")["standbys"][0]["reason"]
    assert "it is not rsm" in site.ask(site.first, "handover")["notes"][0]["message"]
    for manager in lab.managers:
        manager.kill()
        manager.wait()
    assert lab.run(f"opensm -F /dev/null -o -f {lab.dir}/log -P {site.file(site.second)}").returncode == 0
    assert (site.tenants("gpu006"), site.tenants("gpu007")) == ([{A}, {A}], [{B}, {B}])


def typed(lab, host, command, answer):
    """The exit status of a command on a terminal, where `answer` is typed."""
    keyboard, terminal = pty.openpty()
    try:
        os.write(keyboard, f"{answer}\n".encode())
        return subprocess.run([RSMCTL, *command.split()], env=lab.env(host), stdin=terminal, stdout=terminal,
                              stderr=terminal, timeout=60, check=False).returncode
    finally:
        os.close(keyboard)
        os.close(terminal)


def test_on_a_terminal_a_partition_with_members_is_removed_only_after_a_yes(site):
    site.lead(site.first)
    assert typed(site.lab, site.first, "partitions remove A", "") == 1 and site.tenants("gpu006") == [{A}, {A}]
    assert typed(site.lab, site.first, "partitions remove A", "y") == 0 and site.tenants("gpu006") == [set(), set()]
    assert typed(site.lab, site.first, "partitions remove B --yes", "n") == 0


@pytest.mark.parametrize("step, tenant", [("the file", B), ("the record", A)])
def test_a_kill_in_the_middle_of_a_move_leaves_all_of_it_or_none(site, step, tenant):
    need_program("strace")
    manager = site.lead(site.first)
    record = wait_for("the saved policy", lambda: next(site.lab.home(site.first).glob("0x*/policy.json"), None))
    path = site.file(site.first) if step == "the file" else f"{record}.new"
    trace = f"strace -f -p {manager.pid} -P {path} -e trace=/^rename -e inject=/^rename:signal=KILL"
    with subprocess.Popen(shlex.split(trace), stderr=subprocess.PIPE, text=True) as tracer:
        need("attached" in tracer.stderr.readline(), "leave to trace a process")
        assert "may or may not" in site.ask(site.first, "partitions move B A gpu007", status=3)["error"]
        assert manager.wait(60) == -signal.SIGKILL
    site.lead(site.first)
    assert site.tenants("gpu007") == [{tenant}, {tenant}]
    assert len(site.ask(site.first, "partitions history")["changes"]) == (1 if tenant == B else 2)
