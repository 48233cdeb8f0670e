#!/usr/bin/env python3
"""Compare rsmctl perf with perftest, in alternating runs in one Soft-RoCE guest.

Soft-RoCE under emulation shows that the two tools agree. It says nothing of any hardware.
The guest needs both of its CPUs, so run this on an idle machine.
Exits with 1 unless each median bandwidth is at least 0.95 of perftest's and each latency at most 1.05.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SERVER = "192.0.2.2"
# Each lasts about a second.
ITERATIONS = {
    "write-bw": 500,
    "read-bw": 500,
    "send-bw": 500,
    "atomic-bw": 5000,
    "write-lat": 2000,
    "read-lat": 2000,
    "send-lat": 2000,
    "atomic-lat": 2000,
}


def await_listener(port: int, server: "subprocess.Popen[bytes]") -> None:
    tables = [Path("/proc/net/tcp"), Path("/proc/net/tcp6")]
    while server.poll() is None:
        rows = [line.split() for table in tables for line in table.read_text().splitlines()]
        if any(row[1].endswith(f":{port:04X}") and row[3] == "0A" for row in rows):
            return
        time.sleep(0.05)
    sys.exit(f"{server.args!r} ended early")


def perftest(test: str) -> float:
    """Millions of messages a second, which has more digits than the bandwidth, or the typical microseconds."""
    command = ["ib_" + test.replace("-", "_"), "-F", "-x", "1", "-n", str(ITERATIONS[test]), "-p", "18600"]
    with subprocess.Popen([*command, "-d", "rxe1"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        await_listener(18600, server)
        output = subprocess.check_output([*command, "-d", "rxe0", SERVER], text=True, stderr=subprocess.STDOUT)
    rows = [line.split() for line in output.splitlines()]
    return next(float(row[4]) for row in rows if row and row[0].isdigit())


def rsm(rsmctl: str, test: str) -> float:
    command = [rsmctl, "--json", "perf", test, SERVER, "-d", "rxe0", "-x", "1", "-n", str(ITERATIONS[test])]
    row = json.loads(subprocess.check_output(command))["rows"][0]
    return float(row["msg_rate_mpps" if test.endswith("bw") else "lat_typical_us"])


def compare(rsmctl: str, test: str, runs: int) -> bool:
    turns = [(rsm(rsmctl, test), perftest(test)) for _ in range(runs)]
    ours, theirs = [turn[0] for turn in turns], [turn[1] for turn in turns]
    ratio = statistics.median(ours) / statistics.median(theirs)
    bandwidth = test.endswith("bw")
    passed = ratio >= 0.95 if bandwidth else ratio <= 1.05
    scale, unit = (1e6, "msg/s") if bandwidth else (1, "us")
    cells = [
        f"{statistics.median(side) * scale:.0f} {unit} ({min(side) * scale:.0f}-{max(side) * scale:.0f})"
        for side in (ours, theirs)
    ]
    print(f"| `{test}` | {cells[0]} | {cells[1]} | {ratio:.2f}{'' if passed else ', missed'} |", flush=True)
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=9, help="of each tool for each test")
    parser.add_argument("tests", nargs="*", metavar="TEST", help="such as write-bw; all eight by default")
    parser.add_argument("--quick", action="store_true", help="one run of one test, only to see that it works")
    arguments = parser.parse_args()
    if arguments.quick:
        arguments.runs, arguments.tests = 1, ["write-bw"]
    if not set(arguments.tests) <= set(ITERATIONS):
        parser.error("the tests are " + ", ".join(ITERATIONS))
    rsmctl = str(Path(os.environ.get("RSMCTL", ROOT / "target/release/rsmctl")).resolve())
    if not Path("/run/ibvm").is_dir():
        guest = [str(ROOT / "tests/tools/ibvm/ibvm"), "--roce", "--timeout", "3600", "--"]
        return subprocess.call([*guest, "env", f"RSMCTL={rsmctl}", sys.executable, __file__, *sys.argv[1:]])

    rsmctl = shutil.copy(rsmctl, "/run/rsmctl")
    serve = [rsmctl, "perf", "serve", "-d", "rxe1", "--bind", SERVER]
    with subprocess.Popen(serve, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            await_listener(18515, server)
            print("\n## Verbs measurements\n\nOn Soft-RoCE in an emulated guest: the median and range of the runs.\n")
            print("| Test | `rsmctl perf` | perftest | Ratio |\n|---|---|---|---|", flush=True)
            results = [compare(rsmctl, test, arguments.runs) for test in arguments.tests or ITERATIONS]
        finally:
            server.terminate()
    return 0 if all(results) or arguments.quick else 1


if __name__ == "__main__":
    sys.exit(main())
