"""rsm as a process: starting, refusing to, signals, and the files that it keeps."""
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from needs import need, need_program
from rig import RSM, RSMCTL, bring_up, log_of, wait_for
from witness import faults

MANAGER = f"{RSM} -F /dev/null"
# Named, so that these tests cannot open the adapter of a machine that has one.
NO_PORT = "-g absent0:1"


class Sandbox:
    """Runs commands with no ibsim, in a folder of their own."""

    def __init__(self, folder):
        self.dir, self.started = folder, []
        self.env = os.environ | {"RSM_STATE_DIR": f"{folder}/state", "RSM_SOCKET": f"{folder}/sock"}

    def run(self, command):
        return subprocess.run(shlex.split(command), env=self.env, cwd=self.dir, text=True, capture_output=True,
                              timeout=120)

    def start(self, command):
        with (self.dir / "output").open("a") as out:
            self.started.append(subprocess.Popen(shlex.split(command), env=self.env, cwd=self.dir, stdout=out,
                                                 stderr=out))
        return self.started[-1]

    def read(self, name="output"):
        return (self.dir / name).read_text() if (self.dir / name).exists() else ""


@pytest.fixture
def sandbox(tmp_path_factory):
    sandbox = Sandbox(tmp_path_factory.mktemp("sandbox"))
    yield sandbox
    for process in sandbox.started:
        process.kill()
        process.wait()
    print(sandbox.read())


def test_a_simulation_suggests_commands_that_work_and_saves_nothing(sandbox):
    rsm = sandbox.start(f"{RSM} --simulate")
    wait_for("the summary", lambda: "Ctrl-C" in sandbox.read() and "SUBNET UP" in sandbox.read())
    assert "128 adapters, 80 switches, 384 links" in sandbox.read()
    commands = re.findall(r"^  \S*rsmctl (.*?) *#", sandbox.read(), re.M)
    assert len(commands) == 5
    for command in commands:
        done = sandbox.run(f"{RSMCTL} {command}")
        assert done.returncode in ((0, 1) if command.endswith("doctor") else (0,)), (command, done.stderr)
    rsm.send_signal(signal.SIGINT)
    assert rsm.wait(60) == 0
    assert [path.name for path in sandbox.dir.iterdir()] == ["output"]


@pytest.mark.parametrize("arguments, status, message", [
    ("--simulate fat-tree:4 -o", 0, "SUBNET UP"),
    ("--simulate fat-tree:3", 1, "an even number"),
    ("--simulate -P missing.conf", 1, "missing.conf"),
    ("--simulate -f no/such/log", 1, "cannot open the log file"),
    ("--simulate -J no/such/pid", 1, "cannot write the pid file"),
    ("--simulate -p 16", 2, "15"),
    ("--simulate --watch -o", 2, "--watch"),
    (f"-F /dev/null -o {NO_PORT}", 3, "InfiniBand"),
    (f"-B -f log -P missing.conf {NO_PORT}", 1, "missing.conf"),
])
def test_the_exit_status_and_the_message_say_what_happened(sandbox, arguments, status, message):
    done = sandbox.run(f"{RSM} {arguments}")
    assert (done.returncode, done.stderr.count(message) > 0) == (status, True), done.stderr


def test_without_its_port_it_waits_says_so_once_and_stops_cleanly(sandbox):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"{sandbox.dir}/notify")
        systemd.settimeout(60)
        sandbox.env |= {"NOTIFY_SOCKET": f"{sandbox.dir}/notify"}
        rsm = sandbox.start(f"env WATCHDOG_USEC=2000000 sh -c 'WATCHDOG_PID=$$ exec {MANAGER} {NO_PORT}'")
        heard = ""
        while heard.count("WATCHDOG=1") < 4:
            heard += systemd.recv(4096).decode()
        assert heard.count("STATUS=Waiting for a port") == 1 and "READY=1" in heard
        for command in "status", "links", "reload", "status -g absent0:1":
            done = sandbox.run(f"{RSMCTL} {command}")
            assert done.returncode == 3 and "rsm is running, but waits for a port: no InfiniBand" in done.stderr
        rsm.terminate()
        assert rsm.wait(60) == 0
    assert sandbox.read().count("waiting for a port") == 1 and not (sandbox.dir / "sock").exists()


@pytest.mark.parametrize(("flags", "is_kept"), [("", True), ("-L 2", True), ("-L 1", False), ("-e", False)])
def test_the_log_file_is_emptied_as_opensm_empties_it(sandbox, flags, is_kept):
    (sandbox.dir / "log").write_text("earlier\n" * 2**17)
    assert sandbox.run(f"{RSM} --simulate fat-tree:4 -o -f log {flags}").returncode == 0
    assert ("earlier" in sandbox.read("log"), "SUBNET UP" in sandbox.read("log")) == (is_kept, True)


def test_the_log_file_is_reopened_for_logrotate(sandbox):
    rsm = sandbox.start(f"{RSM} --simulate fat-tree:4 -f log")
    wait_for("SUBNET UP", lambda: "SUBNET UP" in sandbox.read("log"))
    for how in signal.SIGUSR1, signal.SIGHUP:
        (sandbox.dir / "log").rename(sandbox.dir / "log.1")
        rsm.send_signal(how)
        wait_for("a new log", (sandbox.dir / "log").exists)
    wait_for("the reload", lambda: "read again" in sandbox.read("log"))
    assert re.match(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z \w", sandbox.read("log"))


def test_in_the_background_it_is_ready_when_the_command_returns(sandbox):
    assert sandbox.run(f"{RSM} --simulate fat-tree:4 -B -J pid -f log").returncode == 0
    pid = int(sandbox.read("pid"))
    try:
        assert os.getsid(pid) == pid and "SUBNET UP" in sandbox.read("log")
        assert "State: MASTER" in sandbox.run(f"{RSMCTL} smquery state").stdout
    finally:
        os.kill(pid, signal.SIGTERM)
    wait_for("the pid file to go", lambda: not (sandbox.dir / "pid").exists())


def test_check_lists_the_unset_keys_and_finds_an_error_in_a_named_file(sandbox):
    (sandbox.dir / "opensm.conf").write_text(f"max_wire_smps 4\npartition_config_file {sandbox.dir}/parts\n")
    (sandbox.dir / "parts").write_text("Default=0x7fff : ALL=full ;\n")
    done = sandbox.run(f"{RSM} --check -F opensm.conf")
    assert done.returncode == 0 and "max_wire_smps 4" in done.stdout and "1 partition" in done.stdout
    (sandbox.dir / "parts").write_text("Default=0x7fff : ALL=ful1 ;\n")
    done = sandbox.run(f"{RSM} --check -F opensm.conf")
    assert done.returncode == 1 and "parts:1:" in done.stderr


def test_a_created_configuration_is_good_and_never_replaces_a_file(sandbox):
    assert sandbox.run(f"{RSM} -c rsm.toml").returncode == sandbox.run(f"{RSM} -c new/rsm.toml").returncode == 0
    assert sandbox.run(f"{RSM} --check --simulate -F new/rsm.toml").returncode == 0
    assert sandbox.run(f"{RSM} -c rsm.toml").returncode == 0
    assert sandbox.run(f"{RSM} -c /dev/stdout").stdout == sandbox.read("rsm.toml") != ""
    (sandbox.dir / "mine").write_text("sm_priority 3\n")
    assert sandbox.run(f"{RSM} -c mine").returncode == 1 and sandbox.read("mine") == "sm_priority 3\n"


@pytest.mark.parametrize("pid_file", ["pid", "other"])
def test_a_second_manager_names_the_first_and_leaves_its_files_alone(open_lab, pid_file):
    lab = open_lab("fat2 4")
    first = bring_up(lab, f"{MANAGER} -s 0 --no-perfmgr -J {lab.dir}/pid")
    wait_for("saved state", lambda: list(lab.home().glob("0x*/last-good-config.json")))
    # The first goes on saving its history and records, so it is stopped while its files are compared.
    first.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, first.pid, os.WSTOPPED)

    def files():
        return {path: path.read_bytes() for path in [lab.dir / "pid", *lab.home().glob("0x*/*")]}

    before = files()
    (lab.dir / "parts").write_text("Default=0x7fff : ALL=limited ;\n")
    second = lab.run(f"{MANAGER} -P parts -J {pid_file}")
    assert second.returncode == 1 and f"rsm (process {first.pid})" in second.stderr
    assert files() == before and int(before[lab.dir / "pid"]) == first.pid and not (lab.dir / "other").exists()
    first.send_signal(signal.SIGCONT)
    wait_for("the first to answer", lambda: "State: MASTER" in lab.run(f"{RSMCTL} smquery state").stdout)


@pytest.mark.parametrize("damage", [lambda path: path.write_text("[manager\n"), Path.unlink], ids=["broken", "gone"])
def test_the_last_good_file_still_names_the_port_and_the_log(open_lab, damage):
    lab = open_lab("fat2 4")
    config, log = lab.dir / "rsm.toml", lab.dir / "named.log"
    (lab.dir / "parts").write_text("Default=0x7fff : ALL=full ;\n")
    config.write_text(f'version = 1\n[manager]\nport = "ibsim0:1"\nlog_file = "{log}"\n')
    command = f"{RSM} -F {config} -P parts -o"
    assert lab.run(command).returncode == 0
    log.unlink()
    damage(config)
    assert lab.run(command).returncode == 0
    assert "rsm.toml" in log.read_text() and "last good configuration" in log.read_text() and faults(lab) == []
    assert lab.run(f"{command} --state-dir {lab.dir}/new").returncode == 1


def test_a_state_folder_that_cannot_be_made_does_not_stop_the_manager(open_lab):
    lab = open_lab("fat2 4")
    (lab.dir / "file").write_text("in the way")
    manager = bring_up(lab, f"{MANAGER} --state-dir {lab.dir}/file/state")
    wait_for("the warning", lambda: "cannot save state" in log_of(lab))
    manager.terminate()
    assert manager.wait(60) == 0 and faults(lab) == []


SIMULATED = f"{MANAGER} --simulate leaf-spine:4"
SCRAPE = """import http.client
prometheus = http.client.HTTPConnection("192.0.2.1", 9315)
prometheus.request("GET", "/metrics")
print(prometheus.getresponse().read().decode())"""


def test_a_metrics_address_that_comes_later_is_waited_for(sandbox: Sandbox) -> None:
    for program in "ip", "nsenter", "unshare":
        need_program(program)
    need(sandbox.run("unshare -rn true").returncode == 0, "a network namespace from `unshare -rn`")
    # While its loopback interface is down, a new namespace lets any address be bound.
    command = f"{SIMULATED} --metrics 192.0.2.1:9315 -f log"
    manager = sandbox.start(f"unshare -rn sh -c 'ip link set lo up && exec {command}'")
    wait_for("the subnet, or an exit", lambda: "SUBNET UP" in sandbox.read("log") or manager.poll() is not None)
    assert manager.poll() is None and "no interface has the address 192.0.2.1 yet" in sandbox.read("log")

    inside = f"nsenter --target {manager.pid} --user --net --preserve-credentials"
    assert sandbox.run(f"{inside} ip address add 192.0.2.1/32 dev lo").returncode == 0
    wait_for("the listener", lambda: "serving metrics on 192.0.2.1:9315" in sandbox.read("log"))
    assert "\nrsm_sweeps_total " in sandbox.run(f"{inside} {sys.executable} -c '{SCRAPE}'").stdout


def test_a_metrics_address_that_is_in_use_or_malformed_is_an_error(sandbox: Sandbox) -> None:
    with socket.create_server(("127.0.0.1", 0)) as holder:
        taken = sandbox.run(f"{SIMULATED} --metrics 127.0.0.1:{holder.getsockname()[1]}")
    assert taken.returncode == 1 and "cannot serve metrics on 127.0.0.1" in taken.stderr
    malformed = sandbox.run(f"{SIMULATED} --metrics 127.0.0:x")
    assert malformed.returncode == 2 and "write an IP address and a port" in malformed.stderr
