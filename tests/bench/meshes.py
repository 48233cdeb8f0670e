"""Large dragonflies and tori beside OpenSM's minhop: a cold start, and the loss of a switch."""
import tempfile
import time
from pathlib import Path

from rig import RSM, topogen
from routes import Subnet
from simlab import Lab
from tables import duration, is_quick, ratio, row, table

FABRICS = "dragonfly 16 4 3", "torus 8 8 8 4"
MANAGERS = "opensm -F /dev/null -s 0 -n 64 -R minhop", f"{RSM} -F /dev/null -s 0 --no-perfmgr"


def measure(topology: Path, command: str) -> tuple[float, float]:
    """The seconds to the last Set of a cold start, and to the last forwarding-table Set after a switch is lost."""
    victim = Subnet.parse(topology.read_text()).hosts[-1].switch
    with Lab(topology) as lab:
        began = time.monotonic_ns()
        manager = lab.start(command)
        lab.settle(manager)
        cold = (lab.tap().last_set_ns - began) / 1e9
        began = time.monotonic_ns()
        lab.console(f'Unlink "S-{victim:016x}"')
        lab.settle(manager)
        lost = (lab.tap().last_lft_ns - began) / 1e9
        if lost <= 0 or lab.inactive_ports():
            raise RuntimeError(f"`{command}` did not route round the switch, or left ports that are not Active")
    return cold, lost


def main() -> None:
    fabrics = ("torus 4 4 4 1",) if is_quick(__doc__) else FABRICS
    table("Large meshes", "The time to the last Set on ibsim. OpenSM's `minhop` has credit loops on these fabrics.",
          "Fabric", "Event", "OpenSM", "rsm", "Times as fast")
    for fabric in fabrics:
        with tempfile.TemporaryDirectory() as folder:
            topology = topogen(fabric, Path(folder))
            theirs, ours = (measure(topology, command) for command in MANAGERS)
        for event, their_time, our_time in zip(("Cold start", "A switch is lost"), theirs, ours, strict=True):
            row(f"`{fabric}`", event, duration(their_time), duration(our_time), ratio(their_time, our_time))


if __name__ == "__main__":
    main()
