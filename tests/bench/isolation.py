"""`rsmctl partitions isolation` among many partitions, beside a heavy sweep of the same manager."""
import json
import statistics
import tempfile
import time
from pathlib import Path

from rig import RSM, RSMCTL, bring_up, node_ids, topogen
from simlab import Lab
from tables import duration, is_quick, row, table

RUNS = 3


def timed(lab: Lab, command: str, status: int = 0) -> tuple[float, int, str]:
    """The median time of a command, and the SMPs and the output of its last run."""
    times = []
    for _ in range(RUNS):
        smps, began = lab.tap().smps, time.monotonic()
        done = lab.run(f"{RSMCTL} --json {command}")
        times.append(time.monotonic() - began)
        if done.returncode != status:
            raise RuntimeError(f"`{command}` exited with {done.returncode}: {done.stdout[-300:]}")
    return statistics.median(times), lab.tap().smps - smps, done.stdout


def main() -> None:
    shape, partitions = ("fat3 6", 20) if is_quick(__doc__) else ("fat3 24", 1000)
    table("Reading whether tenants are apart", f"`{shape}` on ibsim with {partitions:,} partitions. Each time is that "
          f"of the whole command, as the median of {RUNS}.", "Command", "Time", "SMPs", "Times a sweep", "Open pairs")
    with tempfile.TemporaryDirectory() as folder, Lab(topogen(shape, Path(folder))) as lab:
        hosts = [node for host, node in node_ids(lab.topology).items() if host.startswith("node")]
        # The first host runs the manager.
        guids = [f"{int(node[2:], 16) + 1:#x}" for node in hosts[1:]]
        rules = [f"t{n}={n + 1:#x}, defmember=full : {', '.join(guids[n::partitions])} ;\n" for n in range(partitions)]
        policy = lab.dir / "partitions.conf"
        policy.write_text("".join(["Default=0x7fff : ALL=limited, SELF=full ;\n", *rules]))
        lab.settle(bring_up(lab, f"{RSM} --no-perfmgr -F /dev/null -s 0 -n 64 -P {policy}", limit=900))
        sweep, smps, _ = timed(lab, "sweep")
        row("`rsmctl sweep`", duration(sweep), smps, "1.00", "")

        def audit(title: str, status: int) -> None:
            seconds, smps, output = timed(lab, "partitions isolation", status)
            row(title, duration(seconds), smps, f"{seconds / sweep:.2f}", json.loads(output)["open_pair_count"])

        audit("`rsmctl partitions isolation`", 0)
        policy.write_text("".join(["Default=0x7fff : ALL=full ;\n", *rules]))
        lab.run(f"{RSMCTL} reload").check_returncode()
        audit("The same, with the default partition open", 1)


if __name__ == "__main__":
    main()
