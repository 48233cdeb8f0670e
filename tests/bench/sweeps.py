"""Cold start, a cut cable, its mending, a restart and memory, beside OpenSM's best settings."""
import subprocess
import tempfile
from pathlib import Path

from rig import ROOT, RSM, smbench, topogen
from simlab import Lab
from tables import duration, is_quick, ratio, row, table

OPENSM = ["opensm -F /dev/null -s 0 -n 64 -A", "opensm -F /dev/null -s 0 -n 64 -R ftree"]
OURS = f"{RSM} -F /dev/null -s 0 --no-perfmgr"
PHASES = {"cold": "Cold start", "cut": "Cable cut", "mend": "Cable mended", "restart": "Restart"}


def smps_per_second(topology: Path, count: int) -> int:
    """What ibsim and its shim carry for a program that does nothing else, with 64 SMPs in flight."""
    with Lab(topology) as lab:
        program = lab.dir / "smpflood"
        subprocess.run(["cc", "-O2", "-o", program, ROOT / "tests/tools/smpflood.c", "-libumad"], check=True)
        done = lab.run(f"{program} {count} 64")
        done.check_returncode()
        return int(done.stdout.partition("smps_per_second=")[2])


def main() -> None:
    quick = is_quick(__doc__)
    shapes = ["fat3 6"] if quick else ["fat3 24", "fat3 36"]
    table("Bring-up and healing", "`smbench` on ibsim. OpenSM's figure is the better of `-s 0 -n 64 -A` and "
          "`-s 0 -n 64 -R ftree` in each row; rsm runs with `-s 0 --no-perfmgr`.",
          "Fabric", "Measure", "OpenSM", "rsm", "Factor", "SMPs, OpenSM", "SMPs, rsm", "LFT Sets, OpenSM",
          "LFT Sets, rsm")
    remarks = []
    for shape in shapes:
        with tempfile.TemporaryDirectory() as folder:
            topology = topogen(shape, Path(folder))
            theirs = [smbench(topology, command) for command in OPENSM]
            ours = smbench(topology, OURS)
            remarks.append(f"In rsm's cold start on `{shape}`, ibsim takes {duration(ours['cold']['sim_cpu'])} of CPU "
                           f"and rsm {duration(ours['cold']['cpu'])}.")
            rate, smps = smps_per_second(topology, 10_000 if quick else 200_000), ours["cold"]["smps"]
            remarks.append(f"`smpflood` gets {rate:,} SMPs a second through ibsim there, so the floor for rsm's "
                           f"{smps:,} is {duration(smps / rate)}.")
            if shape == shapes[0]:
                cut = smbench(topology, OURS, "--routes")["cut"]
                remarks.append(f"The cut moves {cut['moved']:,} routes, and {cut['must_move']:,} crossed the cable.")
        for phase, name in PHASES.items():
            best, own = min((run[phase] for run in theirs), key=lambda r: r["seconds"] or float("inf")), ours[phase]
            row(f"`{shape}`", name, duration(best["seconds"]), duration(own["seconds"]),
                ratio(best["seconds"], own["seconds"]), best["smps"], own["smps"], best["lft_sets"], own["lft_sets"])
        for name, phases in ("Peak memory, cold start", ["cold"]), ("Peak memory, all phases", list(PHASES)):
            least = min(max(run[phase]["peak_mib"] for phase in phases) for run in theirs)
            used = max(ours[phase]["peak_mib"] for phase in phases)
            row(f"`{shape}`", name, f"{least} MiB", f"{used} MiB", ratio(least, used), "", "", "", "")
    print("\n" + "\n".join(remarks))


if __name__ == "__main__":
    main()
