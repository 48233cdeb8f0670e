"""The time to route round a cut cable while something else goes on, beside OpenSM's best settings."""
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from rig import ROOT, RSM, topogen
from tables import duration, is_quick, ratio, row, table

OPENSM = "opensm -F /dev/null -s 0 -n 64 -A"
OURS = f"{RSM} -F /dev/null -s 0"
SCENARIOS = {
    "quiet": "Nothing",
    "sweep": "A heavy sweep",
    "hung-boot": "One leaf's hosts link up and stay silent",
    "hung-sweep": "They hang, and a sweep runs",
    "hung-pkey": "They hang, and a partition is added",
    "loss-sweep": "A spine loses a fifth of its packets, and a sweep runs",
    "dead-sweep": "A spine's agent is dead, and a sweep runs",
    "failover": "The hosts hang, and the master is killed",
}


def healbench(topology: Path, scenario: str) -> dict[str, float | None]:
    """The seconds of each manager that healbench runs in this scenario, by its command."""
    command = [sys.executable, str(ROOT / "tests/tools/healbench"), str(topology), OPENSM, OURS, "--only", scenario]
    done = subprocess.run(command, text=True, stdout=subprocess.PIPE, check=True)
    return {result["sm"]: result["seconds"] for result in map(json.loads, done.stdout.splitlines())}


def cell(seconds: dict[str, float | None], command: str) -> str:
    if command not in seconds:
        return ""
    return "over 60 s" if seconds[command] is None else duration(seconds[command])


def main() -> None:
    quick = is_quick(__doc__)
    shape = "fat2 8" if quick else "fat2 64"
    table("Healing on a busy fabric", f"`healbench` on `{shape}` on ibsim, where a lost packet takes as long to notice "
          "as on a kernel. OpenSM runs with `-s 0 -n 64 -A`, and rsm with `-s 0`. The time runs from the cut until "
          "`smpdump` shows another route, and about 10 ms of it are `smpdump`'s.",
          "Scenario", "Meanwhile", "OpenSM", "rsm", "Factor")
    with tempfile.TemporaryDirectory() as folder:
        topology = topogen(shape, Path(folder))
        for scenario in ["quiet", "hung-boot", "failover"] if quick else SCENARIOS:
            seconds = healbench(topology, scenario)
            row(f"`{scenario}`", SCENARIOS[scenario], cell(seconds, OPENSM), cell(seconds, OURS),
                ratio(seconds.get(OPENSM), seconds[OURS]))


if __name__ == "__main__":
    main()
