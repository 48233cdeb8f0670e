"""Fat trees up to the limit of the LID space and past it, in rsm's own simulator."""
import os
import subprocess
import tempfile
import time
from pathlib import Path

from rig import RSM, RSMCTL, wait_for
from simlab import cpu_seconds, peak_mib
from tables import duration, is_quick, row, table

RADIXES = 24, 36, 54
TOO_LARGE = 58


def hosts_and_switches(radix: int) -> tuple[int, int]:
    return radix**3 // 4, 5 * radix**2 // 4


def simulate(radix: int, folder: Path, *flags: str) -> subprocess.Popen[bytes]:
    (folder / "log").touch()
    return subprocess.Popen([RSM, "--simulate", f"fat-tree:{radix}", "--socket", folder / "sock", "-f", folder / "log",
                             "--http", "off", "--no-perfmgr", *flags],
                            stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def measure(radix: int, folder: Path) -> None:
    log, began = folder / "log", time.monotonic()
    rsm = simulate(radix, folder, "-s", "0")

    def times_up() -> int:
        return log.read_text().count("SUBNET UP")

    def wait_until_up(earlier: int) -> None:
        wait_for("SUBNET UP", lambda: rsm.poll() is not None or times_up() > earlier, 900, 0.005)
        if rsm.returncode is not None:
            raise RuntimeError(f"rsm exited with status {rsm.returncode}: {log.read_text()[-500:]}")

    def heal(verb: str) -> str:
        time.sleep(1)  # What follows a sweep is not part of the next one.
        began, earlier = time.monotonic(), times_up()
        subprocess.run([RSMCTL, "sim", verb, f"leaf01-01/{radix}"], capture_output=True, check=True,
                       env=os.environ | {"RSM_SOCKET": str(folder / "sock")})
        wait_until_up(earlier)
        return duration(time.monotonic() - began)

    try:
        wait_until_up(0)
        seconds, cpu, (hosts, switches) = time.monotonic() - began, cpu_seconds(rsm), hosts_and_switches(radix)
        millions = switches * (hosts + switches) / 1e6
        row(f"`fat-tree:{radix}`", hosts, f"{millions:.3g}", duration(seconds), duration(seconds / millions),
            duration(cpu), duration(cpu / millions), heal("cut"), heal("mend"), f"{peak_mib(rsm):,} MiB")
    finally:
        rsm.kill()
        rsm.wait()


def check_refusal(radix: int, folder: Path) -> None:
    began, rsm = time.monotonic(), simulate(radix, folder, "-o")
    try:
        status = rsm.wait(900)
    finally:
        rsm.kill()
    log = (folder / "log").read_text()
    if status != 1 or f"needs {sum(hosts_and_switches(radix)):,} LIDs" not in log:
        raise RuntimeError(f"fat-tree:{radix} should exit with 1 for want of LIDs, and gave {status}: {log[-500:]}")
    print(f"\n`fat-tree:{radix}` has more ports than a subnet has LIDs. With `-o`, rsm says so and exits with 1 after "
          f"{duration(time.monotonic() - began)}.", flush=True)


def main() -> None:
    radixes = (8, 12) if is_quick(__doc__) else RADIXES
    table("Scale", "`rsm --simulate`. Time, CPU and memory include the simulator's own, and each step runs until the "
          "log says `SUBNET UP`. The table entries are switches times LIDs.",
          "Fabric", "Hosts", "Million entries", "Cold start", "For a million", "CPU", "For a million", "Cable cut",
          "Cable mended", "Peak memory")
    for radix in radixes:
        with tempfile.TemporaryDirectory() as folder:
            measure(radix, Path(folder))
    with tempfile.TemporaryDirectory() as folder:
        check_refusal(TOO_LARGE, Path(folder))


if __name__ == "__main__":
    main()
