"""What the system tests and the benchmarks share: the programs under test, fabrics, and waiting."""
import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from simlab import Lab, ids_by_description
from witness import faults, role

T = TypeVar("T")

ROOT = Path(__file__).resolve().parents[2]
RELEASE = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")) / "release"
RSM = str(Path(os.environ.get("RSM", RELEASE / "rsm")).absolute())
RSMCTL = str(Path(os.environ.get("RSMCTL", RELEASE / "rsmctl")).absolute())
# Third-party inputs, which are not in the repository.
SHARED = Path(os.environ.get("RSM_SHARED", ROOT.parent / "shared"))
# The programs of the last release, which tests/setup builds from the history.
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
RELEASED = Path(os.environ.get("RSM_RELEASED", CACHE / "rsm-tests/released")).absolute()


def topogen(shape: str, folder: Path) -> Path:
    """Write the fabric that `topogen SHAPE` prints, such as `fat3 12 --cut 3`."""
    path = folder / f"{shape.replace(' ', '_')}.topo"
    with path.open("w") as out:
        subprocess.run([sys.executable, Path(__file__).with_name("topogen"), *shape.split()], stdout=out, check=True)
    return path


def node_ids(topology: Path) -> dict[str, str]:
    """ibsim's id of each node, such as H-b8cef60091b75840, by the first word of its description."""
    records = re.findall(r'^(?:Switch|Ca|Rt)\s*\d+ "(.+?)"\s*# "([^ "]*)', topology.read_text(errors="replace"), re.M)
    return {name: node for node, name in records}


def ids_of_adapters(topology: Path) -> dict[str, list[str]]:
    """ibsim's ids of each server's adapters, in the order of their descriptions."""
    servers: dict[str, list[str]] = {}
    for description, node in sorted(ids_by_description(topology).items()):
        servers.setdefault(description.split()[0], []).append(node)
    return servers


def wait_for(what: str, probe: Callable[[], T | None], limit: float = 120, pause: float = 0.1) -> T:
    """Poll until `probe` gives something true. The limit only ends a hang, so it is far above any normal time."""
    deadline = time.monotonic() + limit
    while not (found := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {limit} s for {what}")
        time.sleep(pause)
    return found


def log_of(lab: Lab, host: str = "") -> str:
    log = lab.home(host) / "log"
    return log.read_text(errors="replace") if log.exists() else ""


def until_logged(lab: Lab, text: str, host: str = "") -> None:
    """Wait for a line of the log, which a thread of its own writes and which may follow SUBNET UP."""
    wait_for(f"`{text}` in the log", lambda: text in log_of(lab, host))


def bring_up(lab: Lab, command: str, host: str = "", limit: float = 120) -> subprocess.Popen[bytes]:
    """Start a manager, and wait until it logs SUBNET UP. OpenSM needs `-d 2` to write that at once."""
    earlier = log_of(lab, host).count("SUBNET UP")
    manager = lab.start(command, host)

    def is_up() -> bool:
        ended = manager.poll() is not None
        if log_of(lab, host).count("SUBNET UP") > earlier:
            return True
        if ended:
            raise RuntimeError(f"`{command}` exited with status {manager.returncode}: {log_of(lab, host)[-500:]}")
        return False

    wait_for("SUBNET UP", is_up, limit)
    return manager


def until_sound(lab: Lab, host: str = "") -> None:
    """Wait until the stock tools find nothing wrong with the fabric."""
    try:
        wait_for("a sound fabric", lambda: not faults(lab, host))
    except TimeoutError as error:
        raise TimeoutError(f"{error}: {faults(lab, host)[:5]}") from None


def until_role(lab: Lab, host: str, wanted: str) -> None:
    wait_for(f"{wanted} on {host}", lambda: role(lab, host) == wanted)


def until_standby_known(lab: Lab, master: str) -> None:
    """Wait until the rsm on `master` lists a standby. Before that, it has nobody to hand over or copy an edit to."""
    until_role(lab, master, "MASTER")
    wait_for("the master to know its standby", lambda: "STANDBY" in lab.run(f"{RSMCTL} status", master).stdout)


def smbench(topology: Path, command: str, *flags: str) -> dict[str, dict[str, Any]]:
    """smbench's row for each phase. A manager that leaves a port short of Active has no time worth printing."""
    done = subprocess.run([sys.executable, Path(__file__).with_name("smbench"), topology, command, *flags], text=True,
                          stdout=subprocess.PIPE, check=True)
    rows = {row["phase"]: row for row in map(json.loads, done.stdout.splitlines())}
    if any(row["inactive_ports"] for row in rows.values()):
        raise RuntimeError(f"`{command}` left ports that are not Active: {rows}")
    return rows
