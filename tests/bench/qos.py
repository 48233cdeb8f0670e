"""The SA's rate of PathRecords beside OpenSM's, under QoS policies of 1,000 rules."""
import re
import signal
import statistics
import subprocess
import tempfile
from pathlib import Path

from ibdm import ask_sa
from rig import ROOT, RSM, bring_up, node_ids, topogen, wait_for
from simlab import Lab
from tables import is_quick, ratio, row, table

RULES, WINDOW, RUNS = 1000, 64, 3
FIRST_SERVICE = 0x1060000
# No query of the load has it. Its SL shows which policy is in force.
MARKER = 7


def policies(guids: list[int]) -> dict[str, tuple[list[str], int]]:
    """The rules of each policy, and the service ID that its queries give. 0 is none."""
    by_port = [f"any, target-port-guid {guids[n * len(guids) // RULES]:#x}" for n in range(RULES)]
    by_service = [f"any, service-id {FIRST_SERVICE + n:#x}" for n in range(RULES)]
    return {
        "A destination each": (by_port, 0),
        "A service ID each; queries match the middle one": (by_service, FIRST_SERVICE + RULES // 2),
        "The same; queries match none": (by_service, FIRST_SERVICE + RULES),
        "The same; queries give no service ID": (by_service, 0),
    }


def measure(topology: Path, count: int, command: str) -> dict[str, int]:
    nodes = node_ids(topology)
    guids = [int(node[2:], 16) + 1 for name, node in sorted(nodes.items()) if name.startswith("node")]
    rates = {}
    with Lab(topology) as lab:
        subprocess.run(["cc", "-O2", "-o", lab.dir / "saload", ROOT / "tests/tools/saload.c", "-libumad"], check=True)
        policy = lab.dir / "policy"
        policy.write_text("# none yet\n")
        manager = bring_up(lab, f"{command} -F /dev/null -s 0 -n 64 -Q -Y {policy}", limit=900)
        for marker_sl, (name, (rules, service)) in enumerate(policies(guids).items(), 1):
            lines = [f"any, service-id {MARKER} : {marker_sl}", *(f"{rule} : {n % 8}" for n, rule in enumerate(rules))]
            policy.write_text("\n".join(["qos-ulps", "default : 0", *lines, "end-qos-ulps", ""]))
            manager.send_signal(signal.SIGHUP)

            def is_in_force(sl: int = marker_sl) -> bool:
                return ask_sa(lab, [f"path 1 2 {MARKER} 0 0"], nodes["node00001"])[0].sl == sl

            wait_for("the policy", is_in_force)
            lab.settle(manager, quiet=0.5)
            runs = []
            for _ in range(RUNS):
                done = lab.run(f"{lab.dir}/saload {count} {WINDOW} 1 {len(nodes)} {service}", nodes["node00001"])
                done.check_returncode()
                runs.append(int(re.findall(r"qps=(\d+)", done.stdout)[0]))
            rates[name] = int(statistics.median(runs))
    return rates


def main() -> None:
    shapes, count = (["fat3 6"], 5_000) if is_quick(__doc__) else (["fat3 12", "fat3 24"], 40_000)
    table("PathRecord queries under a QoS policy", f"`saload` on ibsim: queries a second, {WINDOW} at a time, as the "
          f"median of {RUNS} runs of {count:,}. Each policy has {RULES:,} rules.",
          "Fabric", "Rules", "OpenSM with `-A`", "rsm", "Ratio")
    for shape in shapes:
        with tempfile.TemporaryDirectory() as folder:
            topology = topogen(shape, Path(folder))
            theirs = measure(topology, count, "opensm -d 2 -A")
            ours = measure(topology, count, f"{RSM} --no-perfmgr")
        for name in ours:
            row(f"`{shape}`", name, theirs[name], ours[name], ratio(ours[name], theirs[name]))


if __name__ == "__main__":
    main()
