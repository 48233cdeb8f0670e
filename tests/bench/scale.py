"""A fabric near the limit of the LID space, in rsm's own simulator."""
import os
import subprocess
import tempfile
import time
from pathlib import Path

from rig import RSM, RSMCTL, wait_for
from simlab import cpu_seconds, peak_mib
from tables import duration, is_quick, row, table


def main() -> None:
    radix = 8 if is_quick(__doc__) else 54
    table("Scale", f"`rsm --simulate fat-tree:{radix}`: {radix**3 // 4:,} hosts and {5 * radix**2 // 4:,} switches. "
          "Time, CPU and memory include the simulator's own. Each step runs until its command returns.",
          "Step", "Time", "CPU", "Peak memory")
    with tempfile.TemporaryDirectory() as folder:
        log, env = Path(folder, "log"), os.environ | {"RSM_SOCKET": f"{folder}/sock"}
        log.touch()
        began, cpu = time.monotonic(), 0.0
        rsm = subprocess.Popen([RSM, "--simulate", f"fat-tree:{radix}", "-s", "0", "--no-perfmgr", "-f", log], env=env,
                               stdout=subprocess.DEVNULL)
        try:
            wait_for("SUBNET UP", lambda: rsm.poll() is not None or "SUBNET UP" in log.read_text(), 1800, 0.01)
            for step in ["", "sim cut leaf01-01/{radix}", "sim mend leaf01-01/{radix}", "sweep", "status"]:
                if step := step.format(radix=radix):
                    began, cpu = time.monotonic(), cpu_seconds(rsm)
                    subprocess.run([RSMCTL, *step.split()], env=env, stdout=subprocess.DEVNULL, check=True)
                row(f"`rsmctl {step}`" if step else "Start to `SUBNET UP`", duration(time.monotonic() - began),
                    f"{cpu_seconds(rsm) - cpu:.2f} s", f"{peak_mib(rsm):,} MiB")
        finally:
            rsm.kill()
            rsm.wait()


if __name__ == "__main__":
    main()
