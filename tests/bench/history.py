"""With a week of history: its size, each command beside a counter pass, and repairs and memory with and without it."""
import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from repairs import repairs
from rig import ROOT, RSM, RSMCTL, bring_up, node_ids, topogen
from simlab import Lab, peak_mib, resident_mib
from tables import duration, is_quick, row, table

LIMIT_MIB = 1024
SMALL_LIMIT_MIB = 128
# The two managers take turns so many times, since the speed of a shared machine drifts.
ROUNDS = 3
# A step of the history, which is its largest write, then falls among the repairs.
BUSY = '[history]\nstep = "1s"\n[counters]\ninterval = "5s"\n'
WITHOUT = '[history]\nenabled = false\n[counters]\ninterval = "5s"\n'


def writer() -> str:
    """The program of sm/daemon/examples/week.rs, from beside rsm."""
    if "RSM" not in os.environ:
        subprocess.run(["cargo", "build", "--locked", "--release", "--workspace", "--example", "week"], cwd=ROOT,
                       check=True)
    return str(Path(RSM).parent / "examples/week")


def write_days(links: str, file: Path, days: int, limit_mib: int) -> None:
    began = time.monotonic()
    done = subprocess.run([writer(), file, str(days), str(limit_mib)], input=links, text=True, stdout=subprocess.PIPE,
                          check=True)
    made = json.loads(done.stdout)
    row(days, made["ports"], f"{limit_mib:,} MiB", f"{made['most_bytes'] / 2**20:,.0f} MiB", f"{made['kept_days']:.1f}",
        duration(time.monotonic() - began))
    if made["most_bytes"] > limit_mib << 20:
        raise RuntimeError(f"the history took {made['most_bytes']:,} bytes, with a limit of {limit_mib} MiB")


def seconds(lab: Lab, command: str) -> float:
    began = time.monotonic()
    done = lab.run(f"{RSMCTL} {command}")
    if done.returncode not in ((0, 1) if command.startswith("doctor") else (0,)) or "error: " in done.stderr:
        raise RuntimeError(f"`{command}` ended with {done.returncode}: {done.stderr[-500:]}")
    return time.monotonic() - began


def start(lab: Lab, config: str, file: Path) -> subprocess.Popen[bytes]:
    (lab.dir / "rsm.toml").write_text(config)
    manager = bring_up(lab, f"{RSM} -F {lab.dir}/rsm.toml -s 0 --history-file {file}", limit=600)
    seconds(lab, "doctor")
    return manager


def stop(manager: subprocess.Popen[bytes]) -> None:
    manager.terminate()
    manager.wait()


def time_repairs(lab: Lab, file: Path, radix: int, cuts: int) -> None:
    leaf = node_ids(lab.topology)["leaf01-01"]
    configs = {"Without a history": WITHOUT, "With the week": BUSY}
    times: dict[str, list[float]] = {name: [] for name in configs}
    memory = {}
    for _ in range(ROUNDS):
        for name, config in configs.items():
            manager = start(lab, config, file)
            times[name] += repairs(lab, leaf, radix, cuts)
            memory[name] = f"{int(resident_mib(manager))} MiB", f"{peak_mib(manager)} MiB"
            stop(manager)
    table("Repairs and memory", f"On ibsim, from each of {ROUNDS * cuts} cuts of a cable to the last Set of a "
          f"forwarding table. The two managers take {ROUNDS} turns each. The counters are read each 5 s, and the "
          "history writes a step each 10 s. The memory is that after a restart, a `doctor` and the cuts.",
          "Manager", "Median", "Slowest", "Resident", "Peak")
    for name in configs:
        row(name, duration(statistics.median(times[name])), duration(max(times[name])), *memory[name])


def time_commands(lab: Lab, radix: int) -> None:
    job = f"node[00000-{min(radix**3 // 4, 512) - 1:05}]"
    commands = ["counters --errors", "status", "servers", "events", "events --since 7d --node node00007",
                "events --since 12h --kind link_down", "history node00007", "history leaf01-01",
                "history leaf01-01 --json", "doctor", "doctor --since 12h", "doctor --since 7d",
                f"doctor --hosts {job}", f"top --hosts {job}"]
    past = json.loads(lab.run(f"{RSMCTL} history node00007 --json").stdout)
    if past["traffic"]["ports"][0]["total"]["seconds_read"] < 6.9 * 86_400:
        raise RuntimeError(f"the daemon does not have the week: {past['unrecorded']}")
    runs = [{command: seconds(lab, command) for command in commands} for _ in range(3)]
    table("Commands with a week of history", "Whole commands, taking turns. The first is one pass over every port's "
          "counters, which each `doctor` also makes.", "Command", "Median of 3", "In counter passes")
    medians = {command: statistics.median(run[command] for run in runs) for command in commands}
    for command, median in medians.items():
        row(f"`rsmctl {command}`", duration(median), f"{median / medians[commands[0]]:.2f}")


def main() -> None:
    radix, cuts = (4, 2) if is_quick(__doc__) else (36, 8)
    with tempfile.TemporaryDirectory() as folder, Lab(topogen(f"fat3 {radix}", Path(folder))) as lab:
        file = Path(folder) / "week.sqlite"
        first = start(lab, WITHOUT, file)
        links = lab.run(f"{RSMCTL} links --json").stdout
        stop(first)
        table("The size of the history", f"On `fat3 {radix}`, written by `sm/daemon/examples/week.rs` through the "
              "daemon's own code. Every port has traffic. In each five minutes 1% of the ports have errors, and ten "
              "cables flap, each with a finding.", "Days", "Ports", "Limit", "Most on disk", "Days kept", "Written in")
        write_days(links, Path(folder) / "small.sqlite", 3, SMALL_LIMIT_MIB)
        write_days(links, file, 7, LIMIT_MIB)

        time_repairs(lab, file, radix, cuts)
        start(lab, "version = 1\n", file)
        time_commands(lab, radix)


if __name__ == "__main__":
    main()
