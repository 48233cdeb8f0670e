"""rsm's resident memory while cables are pulled and put back for ten minutes."""
import random
import tempfile
import time
from collections import deque
from pathlib import Path

from rig import RSM, bring_up, topogen, until_sound
from routes import Subnet
from simlab import Lab, peak_mib, resident_mib
from tables import is_quick, row, table

SAMPLES = 10
PAUSE = 0.05
MOST_PULLED = 4


def cables(net: Subnet) -> list[str]:
    """One end of each cable, as ibsim's console names it. The manager's own is left out."""
    ends = [(switch, port) for switch, peers in net.cables.items() for port, peer in peers.items() if switch < peer]
    ends += [(host.switch, host.port) for host in net.hosts[1:]]
    return [f'"S-{switch:016x}"[{port}]' for switch, port in ends]


class Churn:
    """Pulls cables at random, and puts back the one that has been out for longest."""

    def __init__(self, lab: Lab) -> None:
        self.lab = lab
        self.plugged = cables(Subnet.parse(lab.topology.read_text()))
        self.pulled: deque[str] = deque()
        self.random = random.Random(1)
        self.changes = 0

    def step(self) -> None:
        if len(self.pulled) < MOST_PULLED:
            self.pulled.append(self.plugged.pop(self.random.randrange(len(self.plugged))))
            self.lab.console(f"Unlink {self.pulled[-1]}")
        else:
            self.put_back()
        self.changes += 1

    def put_back(self) -> None:
        self.plugged.append(self.pulled.popleft())
        self.lab.console(f"ReLink {self.plugged[-1]}")


def main() -> None:
    shape, seconds = ("fat3 6", 10) if is_quick(__doc__) else ("fat3 12", 600)
    table("Memory under link churn", f"`{shape}` on ibsim, default settings. Every {PAUSE * 1000:.0f} ms a cable is "
          f"pulled or put back, and at most {MOST_PULLED} are out at once.",
          "Time", "Link changes", "LFT Sets", "Resident memory")
    with tempfile.TemporaryDirectory() as folder, Lab(topogen(shape, Path(folder))) as lab:
        manager = bring_up(lab, f"{RSM} -F /dev/null")
        churn = Churn(lab)
        began, first_sets = time.monotonic(), lab.tap().lft_sets
        memory = []
        for sample in range(SAMPLES + 1):
            due = seconds * sample / SAMPLES
            while time.monotonic() - began < due:
                churn.step()
                time.sleep(PAUSE)
            if manager.poll() is not None:
                raise RuntimeError(f"rsm exited with status {manager.returncode}")
            memory.append(resident_mib(manager))
            row(f"{due:.0f} s", churn.changes, lab.tap().lft_sets - first_sets, f"{memory[-1]:.1f} MiB")
        while churn.pulled:
            churn.put_back()
        lab.settle(manager)
        until_sound(lab)
        print(f"\nIn the second half, memory changed by {memory[-1] - memory[SAMPLES // 2]:+.1f} MiB. Its peak was "
              f"{peak_mib(manager)} MiB. With all cables back, the stock tools find no fault.")


if __name__ == "__main__":
    main()
