"""The routes of rsm's default engine beside those of OpenSM's engines, graded from dump_fts."""
import tempfile
from collections import Counter
from pathlib import Path
from statistics import mean

from rig import RSM, SHARED, bring_up, log_of, topogen
from routes import Subnet
from simlab import Lab
from tables import is_quick, row, table

# The engines that do best on each fabric.
FABRICS = {
    "fat3 12": "minhop ftree",
    "fat3 12 --cut 3": "minhop dfsssp",
    "fat2 36": "minhop ftree",
    "fat2 36 --cut 3": "minhop dfsssp",
    "rails 4 16 8 --cut 3": "minhop dfsssp",
    "selene-compute.topo": "minhop",
    "ndr-topograph.topo": "minhop dfsssp nue",
    "dragonfly 8 4 2": "minhop nue",
    "torus 4 4 4 4": "minhop nue",
    "random 64 6 6": "minhop nue",
}
TOO_SLOW = {"selene-compute.topo": "dfsssp nue"}
NO_FIGURES = [""] * 7


def worst_on_rails(net: Subnet) -> str:
    """The mean of the worst link over all shifts by whole servers, if each server has the same several adapters."""
    hosts = net.hosts
    adapters = Counter(host.name.partition(" ")[0] for host in hosts)
    rails = max(adapters.values())
    if rails == 1 or len(adapters) == 1 or rails * len(adapters) != len(hosts):
        return ""
    shifts = range(rails, len(hosts), rails)
    return f"{mean(net.crowding(list(zip(hosts, hosts[k:] + hosts[:k], strict=True))) for k in shifts):.2f}"


def grade(topology: Path, fabric: str, engine: str) -> None:
    command = f"opensm -d 2 -R {engine}" if engine != "rsm" else f"{RSM} --no-perfmgr"
    with Lab(topology) as lab:
        bring_up(lab, f"{command} -F /dev/null -s 0 -n 64", limit=1800)
        if engine != "rsm" and f"{engine} tables configured" not in log_of(lab):
            engine += ", which gave up"
        net = lab.subnet()
    found = net.grade()
    row(f"`{fabric}`", engine, f"{found['random_bw']:.3f}", f"{found['shift_bw']:.3f}", f"{found['shift_worst']:.2f}",
        worst_on_rails(net), found["busiest_link"], "yes" if found["credit_loop"] else "no", found["unreachable"])


def main() -> None:
    fabrics = {"fat3 6 --cut 3": "ftree dfsssp", "torus 3 3 3 1": "nue"} if is_quick(__doc__) else FABRICS
    table("Route quality", "The share of line rate that a flow gets when all hosts send at once, to random partners or "
          "by a shift, and the flows on the most crowded link during a shift: of all adapters, and of the servers with "
          "each flow kept to its rail. Credit loops are judged on one VL; "
          "`dfsssp` avoids its own with several.",
          "Fabric", "Engine", "Random", "Shift", "Worst link", "On rails", "Busiest link", "Credit loop",
          "Unreachable pairs")
    for fabric, engines in fabrics.items():
        with tempfile.TemporaryDirectory() as folder:
            topology = SHARED / "data/topologies" / fabric if "." in fabric else topogen(fabric, Path(folder))
            if not topology.exists():
                row(f"`{fabric}`", "skipped: the file is absent", *NO_FIGURES)
                continue
            for engine in TOO_SLOW.get(fabric, "").split():
                row(f"`{fabric}`", f"{engine}, left out: it takes minutes here", *NO_FIGURES)
            for engine in [*engines.split(), "rsm"]:
                grade(topology, fabric, engine)


if __name__ == "__main__":
    main()
