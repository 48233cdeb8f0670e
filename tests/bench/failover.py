"""How long a fabric is without a master, with each manager's default settings."""
import signal
import statistics
import tempfile
import time
from pathlib import Path

from rig import RSM, bring_up, node_ids, topogen, until_role, until_sound, wait_for
from simlab import Lab
from tables import duration, is_quick, row, table
from witness import follows, role

COMMANDS = {"rsm": f"{RSM} -F /dev/null", "OpenSM": "opensm -F /dev/null -d 2"}


def measure(topology: Path, master: str, standby: str, how: signal.Signals) -> tuple[float, float, int]:
    hosts = [node for name, node in node_ids(topology).items() if name.startswith("node")]
    first, bystander, second = hosts[0], hosts[len(hosts) // 2], hosts[-1]
    with Lab(topology) as lab:
        leader = bring_up(lab, f"{COMMANDS[master]} -p 5", first)
        lab.start(f"{COMMANDS[standby]} -p 1", second)
        until_role(lab, second, "STANDBY")
        # The standby of a real fabric has been there for a while.
        time.sleep(3)
        before, began = lab.subnet(), time.monotonic()
        leader.send_signal(how)
        wait_for("a new master", lambda: role(lab, second) == "MASTER", pause=0.01)
        elected = time.monotonic() - began
        wait_for("the hosts to know it", lambda: follows(lab, bystander, second), pause=0.01)
        known = time.monotonic() - began
        until_sound(lab)
        return elected, known, lab.subnet().moved(before)


def main() -> None:
    quick = is_quick(__doc__)
    shape = "fat3 4" if quick else "fat3 12"
    table("Failover", f"`{shape}` on ibsim, default settings. The times run from the signal until `sminfo` shows the "
          "standby as master, and until a host has its LID as SM LID. Between rsm managers, the median of three.",
          "Master", "Standby", "The master", "New master", "Known to hosts", "Routes moved")
    pairs = [("rsm", "rsm")] + ([] if quick else [("OpenSM", "OpenSM"), ("OpenSM", "rsm"), ("rsm", "OpenSM")])
    with tempfile.TemporaryDirectory() as folder:
        topology = topogen(shape, Path(folder))
        for master, standby in pairs:
            for how, name in (signal.SIGTERM, "is stopped"), (signal.SIGKILL, "is killed"):
                tries = 3 if master == standby == "rsm" and not quick else 1
                elected, known, moved = zip(*(measure(topology, master, standby, how) for _ in range(tries)),
                                            strict=True)
                row(master, standby, name, duration(statistics.median(elected)), duration(statistics.median(known)),
                    max(moved))


if __name__ == "__main__":
    main()
