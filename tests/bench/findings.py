"""What the standing findings cost, as master and under --watch, and the size of each kind of scrape."""
import json
import re
import socket
import tempfile
import time
import urllib.request
from pathlib import Path

from rig import RSM, RSMCTL, bring_up, node_ids, topogen, wait_for
from simlab import Lab, peak_mib
from tables import duration, is_quick, row, table

SCRAPES = {"Full": ("full", ""), "Full, gzip": ("full", "gzip"), "Small": ("small", ""),
           "Small, gzip": ("small", "gzip")}


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as free:
        return f"127.0.0.1:{free.getsockname()[1]}"


def scrape(address: str, metrics: str, coding: str = "") -> bytes:
    request = urllib.request.Request(f"http://{address}/metrics?set={metrics}", headers={"Accept-Encoding": coding})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
        return bytes(reply.read())


def gauge(address: str, series: str) -> float:
    found = re.search(rf"\n{re.escape(series)} (\S+)", scrape(address, "small").decode())
    return float(found[1]) if found else 0.0


def main() -> None:
    shape = "fat3 6" if is_quick(__doc__) else "fat3 36"
    lost = 'rsm_findings{kind="missing_cable",severity="error"}'
    with tempfile.TemporaryDirectory() as folder, Lab(topogen(shape, Path(folder))) as lab:
        ids, addresses = node_ids(lab.topology), [free_address(), free_address()]
        master = bring_up(lab, f"{RSM} -F /dev/null --metrics {addresses[0]}", limit=900)
        lab.run(f"{RSMCTL} counters --errors")
        table("Scrapes", f"Of the master, on ibsim with `{shape}`.", "Set", "Size", "Time")
        for name, (metrics, coding) in SCRAPES.items():
            began = time.monotonic()
            size = len(scrape(addresses[0], metrics, coding))
            row(name, f"{size / 1e6:.3g} MB", duration(time.monotonic() - began))

        table("Standing findings", f"On ibsim with `{shape}`, from a leaf's loss until a scrape shows it.",
              "Manager", "One examination", "Until it is an error", "Peak memory")

        def lose(name: str, address: str, leaf: str) -> list[str]:
            wait_for("an examination", lambda: gauge(address, "rsm_findings_current"), 900)
            began = time.monotonic()
            lab.console(f'Unlink "{ids[leaf]}"')
            wait_for("the finding", lambda: gauge(address, lost), 900)
            return [name, duration(gauge(address, "rsm_findings_duration_seconds")), duration(time.monotonic() - began)]

        row(*lose("Master", addresses[0], "leaf01-01"), f"{peak_mib(master)} MiB")
        host = ids["node00001"]
        watcher = lab.start(f"{RSM} -F /dev/null --watch --metrics {addresses[1]}", host)
        wait_for("the watcher", lambda: "state" in json.loads(lab.run(f"{RSMCTL} --json status", host).stdout))
        row(*lose("`--watch`", addresses[1], "leaf02-01"), f"{peak_mib(watcher)} MiB")


if __name__ == "__main__":
    main()
