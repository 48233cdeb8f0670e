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
          "Time, CPU and memory include the simulator's own. Each step runs until the log says `SUBNET UP`.",
          "Step", "Time", "CPU", "Peak memory")
    with tempfile.TemporaryDirectory() as folder:
        log, env = Path(folder, "log"), os.environ | {"RSM_SOCKET": f"{folder}/sock"}
        log.touch()
        began = time.monotonic()
        rsm = subprocess.Popen([RSM, "--simulate", f"fat-tree:{radix}", "-s", "0", "--no-perfmgr", "-f", log], env=env,
                               stdout=subprocess.DEVNULL)

        def report(step: str, began: float, cpu: float, earlier: int) -> None:
            wait_for(step, lambda: rsm.poll() is not None or log.read_text().count("SUBNET UP") > earlier, 900, 0.005)
            if rsm.returncode is not None:
                raise RuntimeError(f"rsm exited with status {rsm.returncode}: {log.read_text()[-500:]}")
            row(step, duration(time.monotonic() - began), f"{cpu_seconds(rsm) - cpu:.2f} s", f"{peak_mib(rsm):,} MiB")

        try:
            report("Cold start", began, 0, 0)
            for step, verb in ("Cable cut", "cut"), ("Cable mended", "mend"):
                before = time.monotonic(), cpu_seconds(rsm), log.read_text().count("SUBNET UP")
                subprocess.run([RSMCTL, "sim", verb, f"leaf01-01/{radix}"], env=env, capture_output=True, check=True)
                report(step, *before)
        finally:
            rsm.kill()
            rsm.wait()


if __name__ == "__main__":
    main()
