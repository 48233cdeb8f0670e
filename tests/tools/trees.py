"""trees.py CABLES TABLES MEMBERS: follow a packet from each member of each multicast group through the switches.

The files hold the output of ibnetdiscover, `dump_fts -M` and `saquery --smkey KEY MCMR`. The exit status is 0 if each
receiver gets exactly one copy and no other port gets any.
"""
import re
import sys
from collections import Counter, defaultdict

# A node's id and a port's number.
Port = tuple[str, int]
RECEIVES = 0x3


def read_cables(text: str) -> tuple[dict[Port, Port], dict[int, Port]]:
    """The far end of each port, and each host's port by its GUID."""
    peers, hosts, node = {}, {}, ""
    for line in text.splitlines():
        if header := re.match(r'(?:Switch|Ca)\s+\d+ "(.+?)"', line):
            node = header[1]
        elif cable := re.match(r'\[(\d+)\](?:\((\w+)\))?\s+"(.+?)"\[(\d+)\]', line):
            peers[node, int(cable[1])] = (cable[3], int(cable[4]))
            if cable[2]:
                hosts[int(cable[2], 16)] = (node, int(cable[1]))
    return peers, hosts


def read_tables(text: str) -> dict[tuple[str, int], list[int]]:
    """The ports by switch and MLID. Each port is a column of two characters, after a label of twelve."""
    tables, switch = {}, ""
    for line in text.splitlines():
        if header := re.search(r"of switch .* guid 0x(\w+)", line):
            switch = f"S-{header[1]}"
        elif re.match(r"0x[c-f]\w{3} ", line):
            tables[switch, int(line[:6], 16)] = [port for port, mark in enumerate(line[12::2]) if mark == "x"]
    return tables


def read_members(text: str) -> dict[int, dict[int, int]]:
    """By MLID, the join states of each port GUID."""
    members: dict[int, dict[int, int]] = defaultdict(lambda: defaultdict(int))
    for gid, mlid, state in re.findall(r"PortGid\.+fe80::(\S+).*?mlid\.+(\S+).*?JoinState\.+(\S+)", text, re.S):
        members[int(mlid, 16)][int("".join(part.zfill(4) for part in gid.split(":")), 16)] |= int(state, 16)
    return members


def main() -> None:
    cables, dump, records = (open(name, errors="replace").read() for name in sys.argv[1:4])  # noqa: SIM115
    (peers, hosts), tables = read_cables(cables), read_tables(dump)
    for mlid, members in sorted(read_members(records).items()):
        trunks: set[Port] = set()
        for sender in members:
            copies: Counter[Port] = Counter()
            arrivals = [peers[hosts[sender]]]
            for node, entry in arrivals:
                if len(arrivals) > len(peers):
                    sys.exit(f"{mlid:#x} has a loop")
                if node.startswith("H-"):
                    copies[node, entry] += 1
                exits = [(node, port) for port in tables.get((node, mlid), []) if port != entry]
                arrivals.extend(peers[port] for port in exits if port in peers)
                trunks.update(port for port in exits if peers.get(port, ("", 0))[0].startswith("S-"))
            wanted = Counter(hosts[guid] for guid, state in members.items() if guid != sender and state & RECEIVES)
            if copies != wanted:
                sys.exit(f"{mlid:#x} from {sender:#x} reaches {dict(copies)}, not {dict(wanted)}")
        print(f"{mlid:#x} has {len(members)} members" + (' and uses "{}"[{}]'.format(*max(trunks)) if trunks else ""))


if __name__ == "__main__":
    main()
