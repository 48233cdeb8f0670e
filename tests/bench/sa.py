"""The SA's rate of PathRecords beside OpenSM's, on a quiet fabric and while cables are pulled."""
import re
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


def pull_cables(lab: Lab, leaves: list[str], uplink: int, stop: threading.Event) -> None:
    for leaf in leaves:
        lab.console(f'Unlink "{leaf}"[{uplink}]')
        if stop.wait(PAUSE):
            return


def load(lab: Lab, host: str, count: int, last_lid: int) -> dict[str, int]:
    output = lab.run(f"{lab.dir}/saload {count} {WINDOW} 1 {last_lid}", host).stdout
    return {name: int(value) for name, value in re.findall(r"(\w+)=(\d+)", output)}


def measure(topology: Path, radix: int, count: int, name: str, command: str) -> tuple[int, int]:
    """Gives the quiet rate, and the longest wait during the cuts."""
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
        for state, run in (("quiet", quiet), ("cables pulled", busy)):
            waits = (duration(run[key] / 1e6) for key in ("p50_us", "p99_us", "max_us"))
            row(name, state, run["qps"], *waits, run["failures"])
        return quiet["qps"], busy["max_us"]


def main() -> None:
    radix, count = (6, 20_000) if is_quick(__doc__) else (24, 150_000)
    table("PathRecord queries", f"`saload` on `fat3 {radix}` on ibsim: {count:,} queries between all kinds of port, "
          f"{WINDOW} at a time. In the second run a leaf loses an uplink every {PAUSE:g} s. "
          "`saload` gives up after 2 s without a reply, and counts what is left as failed.",
          "Manager", "Fabric", "Queries a second", "Median wait", "99th percentile", "Longest", "Failed")
    with tempfile.TemporaryDirectory() as folder:
        topology = topogen(f"fat3 {radix}", Path(folder))
        theirs = measure(topology, radix, count, "OpenSM with `-A`", "opensm -d 2 -A")
        ours = measure(topology, radix, count, "rsm", f"{RSM} --no-perfmgr")
    print(f"\nrsm's quiet rate is {ratio(ours[0], theirs[0])} times OpenSM's. "
          f"While cables are pulled, OpenSM's longest wait is {ratio(theirs[1], ours[1])} times rsm's.")


if __name__ == "__main__":
    main()
