"""The SA's rate of PathRecords beside OpenSM's, on a quiet fabric and while cables are pulled."""
import re
import statistics
import subprocess
import tempfile
import threading
from pathlib import Path

from rig import ROOT, RSM, bring_up, node_ids, topogen
from simlab import Lab
from tables import duration, is_quick, ratio, row, table

WINDOW = 64
# Seconds between cuts.
PAUSE = 1.0
MANAGERS = {"OpenSM with `-A`": "opensm -d 2 -A", "rsm": f"{RSM} --no-perfmgr"}


def pull_cables(lab: Lab, leaves: list[str], uplink: int, stop: threading.Event) -> None:
    for leaf in leaves:
        lab.console(f'Unlink "{leaf}"[{uplink}]')
        if stop.wait(PAUSE):
            return


def load(lab: Lab, host: str, count: int, last_lid: int) -> dict[str, int]:
    output = lab.run(f"{lab.dir}/saload {count} {WINDOW} 1 {last_lid}", host).stdout
    return {name: int(value) for name, value in re.findall(r"(\w+)=(\d+)", output)}


def measure(topology: Path, radix: int, count: int, command: str) -> dict[str, dict[str, int]]:
    """Gives saload's figures for each state of the fabric."""
    nodes = node_ids(topology)
    with Lab(topology) as lab:
        subprocess.run(["cc", "-O2", "-o", lab.dir / "saload", ROOT / "tests/tools/saload.c", "-libumad"], check=True)
        manager = bring_up(lab, f"{command} -F /dev/null -s 0 -n 64", limit=900)
        lab.settle(manager)
        # The cables are far from both the manager and the client, so that no request is lost with one.
        leaves = [node for name, node in sorted(nodes.items(), reverse=True) if name.startswith("leaf")][:-radix]
        quiet = load(lab, nodes["node00001"], count, len(nodes))
        stop = threading.Event()
        puller = threading.Timer(0.05, pull_cables, (lab, leaves, radix, stop))
        puller.start()
        busy = load(lab, nodes["node00001"], count, len(nodes))
        stop.set()
        puller.join()
        return {"quiet": quiet, "cables pulled": busy}


def main() -> None:
    radix, count, rounds = (6, 20_000, 1) if is_quick(__doc__) else (24, 150_000, 3)
    table("PathRecord queries", f"`saload` on `fat3 {radix}` on ibsim: {count:,} queries between all kinds of port, "
          f"{WINDOW} at a time. In the second run a leaf loses an uplink every {PAUSE:g} s. "
          "`saload` gives up after 2 s without a reply, and counts what is left as failed. "
          f"The managers take turns, and each figure is the median of {rounds}.",
          "Manager", "Fabric", "Queries a second", "Median wait", "99th percentile", "Longest", "Failed")
    with tempfile.TemporaryDirectory() as folder:
        topology = topogen(f"fat3 {radix}", Path(folder))
        runs = [{name: measure(topology, radix, count, command) for name, command in MANAGERS.items()}
                for _ in range(rounds)]

    def median(name: str, state: str, figure: str) -> int:
        return statistics.median_low(run[name][state][figure] for run in runs)

    for name in MANAGERS:
        for state in "quiet", "cables pulled":
            waits = [duration(median(name, state, wait) / 1e6) for wait in ("p50_us", "p99_us", "max_us")]
            row(name, state, median(name, state, "qps"), *waits, median(name, state, "failures"))
    theirs, ours = MANAGERS
    rates = ratio(median(ours, "quiet", "qps"), median(theirs, "quiet", "qps"))
    longest = ratio(median(theirs, "cables pulled", "max_us"), median(ours, "cables pulled", "max_us"))
    print(f"\nrsm's quiet rate is {rates} times OpenSM's. "
          f"While cables are pulled, OpenSM's longest wait is {longest} times rsm's.")


if __name__ == "__main__":
    main()
