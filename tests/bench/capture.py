"""`rsmctl capture` of a real cluster, beside a cold start of the same."""
import json
import statistics
import tempfile
import time
from pathlib import Path

from rig import RSM, RSMCTL, SHARED, topogen
from simlab import Lab, peak_mib
from tables import duration, is_quick, row, table

RUNS = 3
CAPTURES = {
    "`rsmctl capture`, with no daemon": "--socket absent capture site",
    "`rsmctl capture`, through the master": "capture site",
    "The same with `--anonymize`": "capture site --anonymize",
}


def measure(topology: Path) -> None:
    runs: dict[str, list[tuple[float, int]]] = {name: [] for name in ["Cold start", *CAPTURES]}
    for _ in range(RUNS):
        with Lab(topology) as lab:
            began = time.monotonic_ns()
            manager = lab.start(f"{RSM} -F /dev/null -s 0 --no-perfmgr")
            lab.settle(manager)
            runs["Cold start"].append(((lab.tap().last_set_ns - began) / 1e9, lab.tap().smps))
            idle = peak_mib(manager)
            for name, command in CAPTURES.items():
                smps, began = lab.tap().smps, time.monotonic_ns()
                done = lab.run(f"{RSMCTL} --json {command}", timeout=900)
                runs[name].append(((time.monotonic_ns() - began) / 1e9, lab.tap().smps - smps))
                done.check_returncode()
            saved, peak = json.loads(done.stdout), peak_mib(manager)
    cold = statistics.median(seconds for seconds, _ in runs["Cold start"])
    for name, results in runs.items():
        seconds = statistics.median(seconds for seconds, _ in results)
        row(name, duration(seconds), results[-1][1], f"{seconds / cold:.2f}")
    print(f"\nThe file holds {saved['requests']:,} Gets in {saved['bytes'] / 1e6:.1f} MB. The master's peak memory is "
          f"{idle} MiB before the captures and {peak} MiB after.\n")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        selene = SHARED / "data/topologies/selene-compute.topo"
        topology = topogen("fat3 6", Path(folder)) if is_quick(__doc__) else selene
        table("A capture", f"`{topology.name}` on ibsim, as the median of {RUNS}. A cold start runs to its last Set. "
              "ibsim has no cable registers, so none are read.", "What", "Time", "SMPs", "Times a cold start")
        if topology.exists():
            measure(topology)
        else:
            row("skipped: the file is absent", "", "", "")


if __name__ == "__main__":
    main()
