"""A host that is in a bad way: full and read-only disks, kills in mid-save, a log that nobody reads, and clients that
stall or flood. The fabric stays managed throughout."""
import fcntl
import http.client
import json
import os
import shlex
import signal
import socket
import subprocess
import threading
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest

from needs import need, need_program
from rig import RSM, RSMCTL, bring_up, log_of, node_ids, until_logged, until_sound, wait_for
from witness import port_info

MANAGER = f"{RSM} -F /dev/null"


def settled_routing(state_folder):
    """routing.json after a start's last save, which adds the checksums of the tables that were written."""
    saved = wait_for("saved routing", lambda: next(state_folder.glob("0x*/routing.json"), None))
    wait_for("the tables' checksums", lambda: json.loads(saved.read_text())["data"]["own_tables"])
    return saved


def heals(lab, leaf="leaf001"):
    """A cable is pulled and put back, and each time the stock tools find the fabric sound again."""
    for command in "Unlink", "ReLink":
        sets = lab.tap().lft_sets
        lab.console(f'{command} "{node_ids(lab.topology)[leaf]}"[4]')
        wait_for("new routes", lambda sets=sets: lab.tap().lft_sets > sets)
        until_sound(lab)


def problems(lab):
    return [problem["kind"] for problem in json.loads(lab.run(f"{RSMCTL} status --json").stdout)["problems"]]


class SmallDisk:
    """A real file system of 256 KiB. It is mounted only for a shell, and reached through that shell's root."""

    def __init__(self, shell, folder):
        self.shell, self.folder = shell, folder
        need(self.run(f"mount -t tmpfs -o size=256k small {folder}"), "`unshare -rm` to mount a tmpfs")
        self.path = Path(f"/proc/{shell.pid}/root{folder}")

    def run(self, command):
        with suppress(BrokenPipeError):
            print(f"{command}; echo $?", file=self.shell.stdin, flush=True)
        return self.shell.stdout.readline() == "0\n"

    def fill(self):
        with pytest.raises(OSError, match="No space left"):
            (self.path / "ballast").write_bytes(bytes(1 << 20))


@pytest.fixture
def disk(tmp_path):
    (tmp_path / "disk").mkdir()
    with subprocess.Popen(["unshare", "-rm", "sh"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as shell:
        yield SmallDisk(shell, tmp_path / "disk")


def test_a_full_disk_is_reported_loses_no_saved_state_and_is_caught_up_with(open_lab, disk):
    lab = open_lab("fat2 4")
    bring_up(lab, f"{MANAGER} --state-dir {disk.path}")
    saved = settled_routing(disk.path)
    wait_for("saved groups", saved.with_name("registry.json").exists)
    disk.fill()
    before = saved.read_bytes()
    assert lab.run(f"{RSMCTL} port drain leaf002/4").returncode == 0
    wait_for("the warning", lambda: "No space left on device" in log_of(lab))
    heals(lab)
    assert "state_not_saved" in problems(lab) and saved.read_bytes() == before
    (disk.path / "ballast").unlink()
    wait_for("the state on disk", lambda: "state_not_saved" not in problems(lab))
    assert len(json.loads(saved.read_bytes())["data"]["drained"]) == 2


def test_on_a_full_disk_an_edit_of_the_partitions_changes_neither_the_file_nor_the_fabric(open_lab, disk):
    lab, policy = open_lab("fat2 4"), disk.path / "partitions.conf"
    policy.write_text("Default=0x7fff : ALL=full ;\n")
    bring_up(lab, f"{MANAGER} -P {policy}")
    disk.fill()
    done = lab.run(f"{RSMCTL} partitions add tenant node00001")
    assert done.returncode == 1 and "No space left on device" in done.stderr
    assert policy.read_text() == "Default=0x7fff : ALL=full ;\n"
    assert "tenant" not in lab.run(f"{RSMCTL} partitions").stdout
    assert sorted(path.name for path in disk.path.iterdir()) == ["ballast", "partitions.conf"]


def test_a_read_only_state_folder_is_read_and_the_m_key_is_not_changed(open_lab, disk):
    lab, config = open_lab("fat2 4"), disk.folder.parent / "rsm.toml"
    config.write_text('version = 1\n[keys]\nm_key = "0xa"\n')
    command = f"{RSM} -F {config} --state-dir {disk.path}"
    first = bring_up(lab, command)
    assert lab.run(f"{RSMCTL} port drain leaf002/4").returncode == 0
    first.terminate()
    assert first.wait(60) == 0 and disk.run(f"mount -o remount,ro {disk.folder}")
    config.write_text('version = 1\n[keys]\nm_key = "0xb"\n')
    second = bring_up(lab, command)
    until_logged(lab, "Read-only file system")
    until_logged(lab, "the M_Key was not changed")
    assert "drained" in lab.run(f"{RSMCTL} links").stdout
    heals(lab)
    second.terminate()
    assert second.wait(60) == 0


@pytest.mark.parametrize("call", ["openat", "write", "fsync", "rename"])
def test_a_kill_at_any_step_of_a_save_leaves_state_that_opens(open_lab, call):
    need_program("strace")
    lab = open_lab("fat2 4")
    manager = bring_up(lab, MANAGER)
    saved = settled_routing(lab.home())
    before, lid = saved.read_bytes(), port_info(lab, "-D 0")["Lid"]
    calls = "/^rename" if call == "rename" else call
    trace = f"strace -f -p {manager.pid} -P {saved}.new -e trace={calls} -e inject={calls}:signal=KILL"
    with subprocess.Popen(shlex.split(trace), stderr=subprocess.PIPE, text=True) as tracer:
        need("attached" in tracer.stderr.readline(), "leave to trace a process")
        lab.run(f"{RSMCTL} port drain leaf002/4")
        assert manager.wait(60) == -signal.SIGKILL
    assert saved.read_bytes() == before
    bring_up(lab, MANAGER)
    until_logged(lab, "adopted the tables")
    assert "cannot use" not in log_of(lab)
    assert lab.run(f"{RSMCTL} port drain leaf002/4").returncode == 0 and port_info(lab, "-D 0")["Lid"] == lid
    wait_for("the next save", lambda: saved.read_bytes() != before)


def test_a_log_that_nobody_reads_holds_nothing_up_and_loses_nothing_short_of_its_backlog(open_lab):
    lab = open_lab("fat2 4")
    os.mkfifo(log := lab.home() / "log")
    with ExitStack() as stack:
        stack.callback(log.unlink)
        pipe = stack.enter_context(open(os.open(log, os.O_RDWR | os.O_NONBLOCK), "r+b", buffering=0))
        pipe.write(b"\n" * fcntl.fcntl(pipe, fcntl.F_GETPIPE_SZ))
        lab.start(MANAGER)
        wait_for("the subnet", lambda: lab.run(f"{RSMCTL} status").returncode == 0)
        until_sound(lab)
        heals(lab)
        text = bytearray()
        wait_for("the whole log", lambda: text.extend(pipe.read() or b"") or b"link up" in text)
    assert text.index(b"starts on") < text.index(b"SUBNET UP") < text.index(b"link down")


def test_a_log_on_a_full_disk_says_afterwards_how_much_it_lost(open_lab, disk):
    lab = open_lab("fat2 4")
    (lab.home() / "log").symlink_to(disk.path / "log")
    disk.fill()
    lab.start(MANAGER)
    wait_for("the subnet", lambda: lab.run(f"{RSMCTL} status").returncode == 0)
    heals(lab)
    (disk.path / "ballast").unlink()
    assert lab.run(f"{RSMCTL} reload").returncode == 0
    wait_for("the count", lambda: "the log was full or too slow, and has lost" in log_of(lab))


@contextmanager
def stalling_and_flooding(connect, request):
    """Clients that say nothing, stop half-way or never read the answer, and one that asks without pause."""
    stalled, over = [], threading.Event()

    def flood():
        while not over.wait(0.001):
            with suppress(OSError), connect() as client:
                client.sendall(request)
                client.recv(1 << 16)

    for number in range(300):
        stalled.append(connect())
        with suppress(OSError):
            stalled[-1].sendall([b"", request[:5], request][number % 3])
    threads = [threading.Thread(target=flood) for _ in range(2)]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        over.set()
        for thread in threads:
            thread.join()
        for client in stalled:
            client.close()


def test_clients_that_stall_and_flood_the_socket_keep_out_neither_rsmctl_nor_healing(open_lab):
    lab = open_lab("fat2 4")
    manager = bring_up(lab, MANAGER)

    def connect():
        client = socket.socket(socket.AF_UNIX)
        client.connect(str(lab.home() / "rsm.sock"))
        return client

    request = b'{"version":1,"request":"status"}\n'
    with connect() as client:
        client.sendall(request)
        assert b"subnet_up" in client.recv(1 << 16)
    with stalling_and_flooding(connect, request):
        heals(lab)
        assert lab.run(f"{RSMCTL} status").returncode == 0
        assert len(os.listdir(f"/proc/{manager.pid}/fd")) < 200


def test_a_host_that_stalls_and_floods_the_metrics_keeps_out_neither_prometheus_nor_healing(open_lab):
    lab = open_lab("fat2 4")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = probe.getsockname()
    manager = bring_up(lab, f"{MANAGER} --metrics {address[0]}:{address[1]}")

    def connect():
        return socket.create_connection(address, timeout=60, source_address=("127.0.0.2", 0))

    with stalling_and_flooding(connect, b"GET /metrics HTTP/1.1\r\nHost: rsm\r\n\r\n"):
        heals(lab)
        prometheus = http.client.HTTPConnection(*address, timeout=60)
        prometheus.request("GET", "/metrics")
        assert b"\nrsm_subnet_up 1\n" in prometheus.getresponse().read()
        assert len(os.listdir(f"/proc/{manager.pid}/fd")) < 100
