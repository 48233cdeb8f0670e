"""Timing a manager's repairs on ibsim."""
import time

from rig import RSMCTL, log_of, wait_for
from simlab import Lab


def repairs(lab: Lab, switch: str, port: int, cuts: int) -> list[float]:
    """From each cut to the last Set of a forwarding table."""
    times = []
    for _ in range(cuts):
        for verb in "Unlink", "ReLink":
            sweeps, began = log_of(lab).count("SUBNET UP"), time.monotonic_ns()
            lab.console(f'{verb} "{switch}"[{port}]')
            wait_for("the repair", lambda: log_of(lab).count("SUBNET UP") > sweeps, pause=0.02)  # noqa: B023
            if verb == "Unlink":
                # That line may have been for a change of the partitions, and the repair still to come.
                wait_for("the routes to move", lambda: lab.tap().last_lft_ns > began, pause=0.02)  # noqa: B023
            time.sleep(0.7)
            if verb == "Unlink":
                times.append((lab.tap().last_lft_ns - began) / 1e9)
        # A cable that goes down again and again would be held out of routing.
        lab.run(f"{RSMCTL} port release 0x{switch[2:]}/{port}")
    return times
