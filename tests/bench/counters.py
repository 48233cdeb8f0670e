"""Time a reading of every port's counters beside ibqueryerrors, and see what a scrape sends."""
import re
import socket
import statistics
import tempfile
import time
import urllib.request
from pathlib import Path

from rig import RSM, RSMCTL, bring_up, topogen
from simlab import Lab, peak_mib
from tables import duration, is_quick, row, table

COMMANDS = {
    "`rsmctl counters --errors`, with the daemon": f"{RSMCTL} counters --errors",
    "`rsmctl counters`, with the daemon": f"{RSMCTL} counters",
    "`rsmctl counters --errors`, with no daemon": f"{RSMCTL} --socket absent counters --errors",
    "`ibqueryerrors`, which asks a switch with no errors only for its sums": "ibqueryerrors",
    "`ibqueryerrors --counters`, which reads every port": "ibqueryerrors --counters",
}


def seconds(lab: Lab, command: str, tries: int = 3) -> float:
    began = time.monotonic()
    result = lab.run(command)
    # A stock tool now and then dies of a signal under the shim.
    if result.returncode < 0 and tries > 1 and not command.startswith(RSMCTL):
        return seconds(lab, command, tries - 1)
    if not result.stdout or (result.returncode and command.startswith(RSMCTL)):
        raise RuntimeError(f"`{command}` ended with {result.returncode}: {result.stderr[-500:]}")
    return time.monotonic() - began


def scrape(address: str) -> bytes:
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://{address}/metrics") as reply:
        return bytes(reply.read())


def main() -> None:
    shape = "fat3 8" if is_quick(__doc__) else "fat3 24"
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    with tempfile.TemporaryDirectory() as folder, Lab(topogen(shape, Path(folder))) as lab:
        manager = bring_up(lab, f"{RSM} -F /dev/null -s 0 --no-perfmgr --metrics {address}")
        lab.settle(manager)
        idle = peak_mib(manager)
        runs = [{name: seconds(lab, command) for name, command in COMMANDS.items()} for _ in range(3)]
        table("Counters", f"Whole commands on ibsim with `{shape}`, taking turns.", "Command", "Median of 3")
        for name in COMMANDS:
            row(name, duration(statistics.median(run[name] for run in runs)))
        began, first = time.monotonic(), scrape(address)
        took = time.monotonic() - began
        sent = [int(re.findall(rb"\nrsm_mads_sent_total (\d+)", text)[0]) for text in (first, scrape(address))]
        polling, doctor = peak_mib(manager), seconds(lab, f"{RSMCTL} doctor")
        print(f"\nA scrape of {len(first) / 1e6:.0f} MB takes {took:.2f} s and sends {sent[1] - sent[0]} MADs. "
              f"`rsmctl doctor` takes {doctor:.2f} s. The daemon's peak memory is {idle} MiB before, {polling} MiB "
              f"with the counters and scrapes, and {peak_mib(manager)} MiB with the doctor.\n")


if __name__ == "__main__":
    main()
