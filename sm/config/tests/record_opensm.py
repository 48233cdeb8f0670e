#!/usr/bin/env python3
"""Record what OpenSM programs on ibsim for each partition file given, in a .opensm file beside it.

A first line such as `# flags: -W` gives OpenSM's flags.
"""
import ipaddress
import re
import subprocess
import sys
import tempfile
from pathlib import Path

TOOLS = Path(__file__).resolve().parents[3] / "tests" / "tools"
sys.path.insert(0, str(TOOLS))
from simlab import Lab  # noqa: E402


def tables(lab: Lab) -> list[str]:
    manager = re.findall(r"sm guid (0x\w+)", lab.run("sminfo").stdout)[0]
    ports = re.findall(r"^(CA|SW) +(\d+) +\d+ (0x\w+)", lab.run("ibnetdiscover -p").stdout, re.MULTILINE)
    lines = []
    for kind, lid, guid in sorted(set(ports), key=lambda port: port[2]):
        keys = re.findall(r"0x\w{4}", lab.run(f"smpquery pkeys {lid}").stdout)
        role = "manager" if int(guid, 16) == int(manager, 16) else "-"
        held = " ".join(sorted(key for key in keys if int(key, 16) & 0x7FFF))
        lines.append(f"port {kind} {guid} {role} first={keys[0]} {held}")
    return lines


def groups(lab: Lab) -> list[str]:
    lines = []
    dump = lab.home() / "opensm-sa.dump"  # written only if there is a group
    for line in re.findall(r"MC Group .*", dump.read_text() if dump.exists() else ""):
        field = {name: int(value.replace(":0x", ""), 16) for name, value in re.findall(r"(\w+)=(\S+)", line)}
        sl, flow = field["sl_flow_hop"] >> 28, field["sl_flow_hop"] >> 8 & 0xFFFFF
        numbers = [field["qkey"], field["mtu"] & 0x3F, field["rate"] & 0x3F, sl, field["tclass"], flow]
        lines.append(f"group {ipaddress.IPv6Address(field['mgid'])} {' '.join(map(str, numbers))}")
    return sorted(lines)


def main() -> None:
    with tempfile.NamedTemporaryFile() as topology:
        subprocess.run([TOOLS / "topogen", "fat2", "8"], stdout=topology, check=True)
        for file in map(Path, sys.argv[1:]):
            flags = "".join(re.findall(r"\A# flags: (.*)", file.read_text()))
            with Lab(Path(topology.name)) as lab:
                (lab.home() / "opensm.conf").write_text("sa_db_dump TRUE\n")
                lab.settle(lab.start(f"opensm -F opensm.conf -s 0 {flags} -P {file.resolve()}"), quiet=1)
                file.with_suffix(".opensm").write_text("\n".join(tables(lab) + groups(lab)) + "\n")


if __name__ == "__main__":
    main()
