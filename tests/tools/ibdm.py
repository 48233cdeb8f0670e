"""Deadlock as Mellanox's ibdmchk sees it: on every VL, with multicast, from what the devices and the SA say.

    with Lab(topology) as lab:
        lab.settle(lab.start("rsm"))
        join_broadcast(lab, hosts)
        print(judge(lab, multicast=True))

It needs Debian's ibutils. ibdmchk prints its verdict and then crashes, so its exit status means nothing.
"""
import re
import subprocess
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from routes import Subnet
from simlab import Lab

CABLE = re.compile(r"^(SW|CA) +(\d+) +(\d+) 0x(\w+) .*? - (SW|CA) +(\d+) +(\d+) 0x(\w+) ", re.MULTILINE)


class Answer(NamedTuple):
    status: int
    sl: int
    mtu: int
    rate: int


class Verdict(NamedTuple):
    credit_loop: bool
    vls: int
    groups: int
    errors: list[str]


def ask_sa(lab: Lab, requests: Iterable[str], host: str = "") -> list[Answer]:
    """The SA's answers to requests as saask.c spells them."""
    program = lab.dir / "saask"
    if not program.exists():
        subprocess.run(["cc", "-O2", "-o", program, Path(__file__).with_name("saask.c"), "-libumad"], check=True)
    text = "".join(f"{request}\n" for request in requests)
    done = subprocess.run([program], input=text, env=lab.env(host), cwd=lab.dir, text=True, capture_output=True,
                          check=True)
    return [Answer(*map(int, line.split())) for line in done.stdout.splitlines()]


def join_broadcast(lab: Lab, hosts: Iterable[str], pkey: int = 0x7FFF) -> None:
    for host in hosts:
        if (answer := ask_sa(lab, [f"join {pkey}"], host)[0]).status:
            raise RuntimeError(f"{host} could not join: status {answer.status:#x}")


def subnet_list(cables: list[tuple[str, ...]]) -> Iterator[str]:
    """Each host port stands as a node of its own, since only the routes matter."""
    top = max(int(cable[2]) for cable in cables)

    def end(kind: str, lid: str, port: str, guid: str) -> str:
        ports, number = (top, int(port)) if kind == "SW" else (1, 1)
        return (f"{{ {kind} Ports:{ports:02X} SystemGUID:{guid} NodeGUID:{guid} PortGUID:{guid} VenID:000002C9 "
                f"DevID:0000 Rev:000000A1 {{n{guid}}} LID:{int(lid):04X} PN:{number:02X} }}")

    for cable in cables:
        yield f"{end(*cable[:4])} {end(*cable[4:])} PHY=4x LOG=ACT SPD=10"


def unicast_tables(net: Subnet) -> Iterator[str]:
    for guid, table in net.lft.items():
        yield f"dump_ucast_routes: Switch 0x{guid:016x}\nLID    : Port : Hops : Optimal"
        yield from (f"0x{lid:04X} : {table[lid]:03d}  : 00   : yes" for lid in sorted(net.lids) if lid in table)


def multicast_tables(dump_fts: str) -> Iterator[str]:
    for line in dump_fts.splitlines():
        if m := re.match(r"Multicast mlids .* guid (0x\w+)", line):
            yield f"\nSwitch {m[1]}\nLID    : Out Port(s)"
        elif line.startswith("0x"):
            ports = (f"0x{(column - 12) // 2:03X}" for column, mark in enumerate(line) if column > 6 and mark == "x")
            yield f"0x{line[2:6].upper()} : {'  '.join(ports)} "


def sl_to_vl_tables(lab: Lab, net: Subnet, cables: list[tuple[str, ...]]) -> Iterator[str]:
    for kind, lid, port, guid, *_ in cables:
        if kind == "CA":
            rows = [("0", "1", row) for row in re.findall(r"out +\d+: (.*)", lab.run(f"smpquery sl2vl {lid}").stdout)]
        else:
            rows = re.findall(r"in +(\d+), out +(\d+): (.*)", lab.run(f"smpquery sl2vl {lid} {port}").stdout)
        for inport, outport, row in rows:
            vls = "".join(f"{int(vl):x}" for vl in re.findall(r"\d+", row))
            yield f"0x{guid} {inport} {outport} " + " ".join(f"0x{vls[i:i + 2]}" for i in range(0, 16, 2))


def judge(lab: Lab, multicast: bool = False, path_sls: bool = False) -> Verdict:
    """With `path_sls` it asks for every pair's SL and reads every SL-to-VL table, which suits a few hundred hosts."""
    net, cables = lab.subnet(), CABLE.findall(lab.run("ibnetdiscover -p").stdout)
    sharp = {str(node.lid) for node in net.aggregators}  # they carry no host traffic
    cables = [cable for cable in cables if not sharp & {cable[1], cable[5]}]
    groups = lab.run("dump_fts -M").stdout if multicast else ""
    files = {"-s": subnet_list(cables), "-f": unicast_tables(net), "-m": multicast_tables(groups)}
    if path_sls:
        hosts = [(guid, int(lid)) for kind, lid, _, guid, *_ in cables if kind == "CA"]
        pairs = [(guid, slid, dlid) for guid, slid in hosts for _, dlid in hosts]
        answers = ask_sa(lab, (f"path {slid} {dlid} 0 0 0" for _, slid, dlid in pairs))
        if any(answer.status for answer in answers):
            raise RuntimeError("the SA refused a path between two hosts")
        files["-c"] = (f"0x{guid} {dlid} {answer.sl}" for (guid, _, dlid), answer in zip(pairs, answers, strict=True))
        files["-d"] = sl_to_vl_tables(lab, net, cables)
    command: list[str | Path] = ["stdbuf", "-oL", "ibdmchk", *["-M"] * multicast]
    for flag, lines in files.items():
        (path := lab.dir / f"ibdm{flag}").write_text("".join(f"{line}\n" for line in lines))
        command += [flag, path]
    report = subprocess.run(command, cwd=lab.dir, text=True, capture_output=True, check=False).stdout
    used = re.search(r"Credit Loops \d+ SLs, (\d+) VLs", report)
    if not used or not re.search("no credit loops found|credit loops in routing", report):
        raise RuntimeError(f"ibdmchk gave no verdict: {report[-300:]}")
    errors = [line for line in report.splitlines() if line.startswith("-E-") and "credit loops" not in line]
    mlids = set(re.findall(r"^0x\w+", groups, re.MULTILINE))
    return Verdict("no credit loops found" not in report, int(used[1]), len(mlids), errors)
