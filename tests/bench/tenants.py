"""Moving a server between tenants with a standby, beside OpenSM's reload; and many edits at once."""
import json
import signal
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from rig import RSM, RSMCTL, bring_up, node_ids, topogen, until_role, wait_for
from simlab import Lab
from tables import duration, is_quick, ratio, row, table

RUNS = 5


class Site:
    """A fabric whose hosts are dealt out to the tenants t0, t1 and so on. The first two hosts are for the managers."""

    def __init__(self, lab: Lab, partitions: int) -> None:
        self.lab = lab
        hosts = {name: node for name, node in node_ids(lab.topology).items() if name.startswith("node")}
        self.names, self.nodes = list(hosts)[2:], list(hosts.values())[2:]
        self.master, self.standby = list(hosts.values())[:2]
        guids = [f"{int(node[2:], 16) + 1:#x}" for node in self.nodes]
        self.tenants = [guids[n::partitions] for n in range(partitions)]

    def write_policy(self, host: str) -> Path:
        rules = [f"t{n}={n + 1:#x}, defmember=full : {', '.join(guids)} ;\n" for n, guids in enumerate(self.tenants)]
        path = self.lab.home(host) / "partitions.conf"
        path.write_text("".join(["Default=0x7fff : ALL=limited, SELF=full ;\n", *rules]))
        return path

    def start(self, command: str) -> subprocess.Popen[bytes]:
        lab, command = self.lab, f"{command} -F /dev/null -s 0 -n 64"
        master = bring_up(lab, f"{command} -p 5 -P {self.write_policy(self.master)}", self.master, limit=900)
        if command.startswith(RSM):
            lab.start(f"{command} -p 1 -P {self.write_policy(self.standby)}", self.standby)
            until_role(lab, self.standby, "STANDBY")
            wait_for("the standby", lambda: "STANDBY" in lab.run(f"{RSMCTL} status", self.master).stdout)
        time.sleep(3)
        return master

    def check(self, host: int, tenant: int) -> None:
        words = self.lab.run("smpquery -D pkeys 0", self.nodes[host]).stdout.split()
        keys = {int(word, 16) for word in words if word.startswith("0x")}
        if keys - {0, 0x7FFF} != {0x8001 + tenant}:
            raise RuntimeError(f"{self.names[host]} holds {keys}, and is not just in t{tenant}")

    def move(self, moves: list[tuple[int, int, int]]) -> float:
        """Start a command for each host, old tenant and new tenant at once, and time them together."""
        env = {"RSM_SOCKET": self.lab.env(self.master)["RSM_SOCKET"]}
        began = time.monotonic()
        commands = [subprocess.Popen([RSMCTL, "--json", "partitions", "move", f"t{old}", f"t{new}", self.names[host]],
                                     env=env, stdout=subprocess.PIPE) for host, old, new in moves]
        replies = [json.loads(command.communicate()[0]) for command in commands]
        seconds = time.monotonic() - began
        for reply, (host, _, new) in zip(replies, moves, strict=True):
            if not (reply.get("held") and reply["number"] and reply["standbys"][0]["has_policy"]):
                raise RuntimeError(f"a move was not acknowledged: {reply}")
            self.check(host, new)
        time.sleep(0.5)
        return seconds

    def median_of_moves(self, hosts: range, distance: int) -> float:
        there = [(host, host, host + distance) for host in hosts]
        back = [(host, new, old) for host, old, new in there]
        return statistics.median(self.move(back if run % 2 else there) for run in range(RUNS))


def opensm_reload(topology: Path, partitions: int) -> float:
    with Lab(topology) as lab:
        site = Site(lab, partitions)
        master = site.start("opensm -d 2 -A")
        site.tenants[partitions // 2].append(site.tenants[0].pop(0))
        site.write_policy(site.master)
        began = time.monotonic_ns()
        master.send_signal(signal.SIGHUP)
        lab.settle(master)
        seconds = (lab.tap().last_smp_ns - began) / 1e9
        site.check(0, partitions // 2)
        return seconds


def main() -> None:
    shape, few, many, edits = ("fat3 6", 20, 200, 10) if is_quick(__doc__) else ("fat3 24", 1000, 30000, 50)
    with tempfile.TemporaryDirectory() as folder:
        topology = topogen(shape, Path(folder))
        table("Moving a server to another tenant", f"`{shape}` on ibsim with {few:,} partitions. rsm has a standby, "
              f"and its time is that of the whole command, as the median of {RUNS}. OpenSM has none, and its time "
              "runs from the signal to the last SMP. The P_Keys are read back.", "Manager", "Time", "Times as fast")
        theirs = opensm_reload(topology, few)
        row("OpenSM with `-A`, SIGHUP", duration(theirs), "")
        with Lab(topology) as lab:
            site = Site(lab, few)
            site.start(f"{RSM} --no-perfmgr")
            ours = site.median_of_moves(range(1), few // 2)
        row("`rsmctl partitions move`", duration(ours), ratio(theirs, ours))

        table("Many edits at once", f"`{shape}` on ibsim with {many:,} partitions and a standby. Each edit is one "
              f"`rsmctl partitions move`, and the time runs until the last has ended, as the median of {RUNS}.",
              "Edits", "Time", "Times one edit")
        with Lab(topology) as lab:
            site = Site(lab, many)
            site.start(f"{RSM} --no-perfmgr")
            one = site.median_of_moves(range(edits, edits + 1), many // 2)
            row(1, duration(one), "1.0")
            all_at_once = site.median_of_moves(range(edits), many // 2)
            row(edits, duration(all_at_once), ratio(all_at_once, one))


if __name__ == "__main__":
    main()
