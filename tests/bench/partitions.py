"""Adding one member to one of many partitions, beside OpenSM's reload."""
import signal
import tempfile
import time
from pathlib import Path

from rig import RSM, RSMCTL, bring_up, node_ids, topogen
from simlab import Lab
from tables import duration, is_quick, row, table


def measure(topology: Path, partitions: int, name: str, command: str, by_rsmctl: bool = False) -> None:
    hosts = [node for host, node in node_ids(topology).items() if host.startswith("node")]
    guids = [f"{int(node[2:], 16) + 1:#x}" for node in hosts]
    tenants = [guids[:-1][n::partitions] for n in range(partitions)]
    with Lab(topology) as lab:
        policy = lab.dir / "partitions.conf"

        def write_policy() -> None:
            rules = [f"t{n}={n:#x}, defmember=full : {', '.join(members)} ;\n" for n, members in enumerate(tenants, 1)]
            policy.write_text("".join(["Default=0x7fff : ALL=limited, SELF=full ;\n", *rules]))

        write_policy()
        manager = bring_up(lab, f"{command} -F /dev/null -s 0 -n 64 -P {policy}", limit=900)
        lab.settle(manager)
        if not by_rsmctl:
            tenants[0].append(guids[-1])
            write_policy()
        before, began = lab.tap(), time.monotonic_ns()
        if by_rsmctl:
            lab.run(f"{RSMCTL} partitions add t1 {guids[-1]}").check_returncode()
        else:
            manager.send_signal(signal.SIGHUP)
        lab.settle(manager)
        after = lab.tap()
        if not any(key in lab.run("smpquery -D pkeys 0", hosts[-1]).stdout for key in ("0x8001", "0x0001")):
            raise RuntimeError(f"{name} did not give the port its P_Key")
        row(name, duration((after.last_smp_ns - began) / 1e9), after.smps - before.smps, after.sets - before.sets)


def main() -> None:
    shape, partitions = ("fat3 6", 20) if is_quick(__doc__) else ("fat3 24", 1000)
    table("One more member of a partition", f"`{shape}` on ibsim with {partitions:,} partitions. The time runs from "
          "the signal or command to the last SMP, and the P_Key is read back.", "Manager", "Time", "SMPs", "Sets")
    with tempfile.TemporaryDirectory() as folder:
        topology = topogen(shape, Path(folder))
        measure(topology, partitions, "OpenSM with `-A`, SIGHUP", "opensm -d 2 -A")
        measure(topology, partitions, "rsm, SIGHUP", f"{RSM} --no-perfmgr")
        measure(topology, partitions, "`rsmctl partitions add`", f"{RSM} --no-perfmgr", by_rsmctl=True)


if __name__ == "__main__":
    main()
