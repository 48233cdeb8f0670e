"""Judges a doctor's findings about servers by a topology file alone. It shares no code and no method with rsm.

  rsmctl doctor --json | railcheck.py FILE
"""
import json
import re
import sys
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

NAMELESS = re.compile(r"Mellanox Technologies|^localhost|^$")


class Cabling:
    def __init__(self, topology: Path) -> None:
        self.switches: set[str] = set()
        self.nameless = 0
        # The leaf and the link of each adapter of each server.
        self.leaves: dict[str, dict[str, str]] = defaultdict(dict)
        self.links: dict[str, str] = {}
        for record in topology.read_text(errors="replace").split("\n\n"):
            head = re.search(r'^(Switch|Ca)\s+\d+ "[^"]+"\s+# "([^"]*)"', record, re.M)
            if not head or "Aggregation Node" in head[2]:
                continue
            if head[1] == "Switch":
                self.switches.add(short(head[2]))
            elif NAMELESS.search(head[2]):
                self.nameless += 1
            elif cable := re.search(r'^\[\d+\].*# .*"([^"]*)".* (\S+)$', record, re.M):
                server, _, adapter = head[2].strip().partition(" ")
                self.leaves[server][adapter] = short(cable[1])
                self.links[head[2]] = cable[2]

    def neighbours(self, server: str) -> list[dict[str, str]]:
        """The other servers that share more than half of this one's leaves, or one of its two."""
        own = set(self.leaves[server].values())
        return [theirs for other, theirs in self.leaves.items()
                if other != server and 2 * len(own & set(theirs.values())) > len(own) - (len(own) == 2)]

    def is_misplaced(self, server: str, adapter: str) -> bool:
        votes = Counter(theirs[adapter] for theirs in self.neighbours(server) if adapter in theirs)
        return bool(votes) and max(votes.values()) > votes[self.leaves[server][adapter]] + 1

    def lacks(self, server: str, adapter: str) -> bool:
        """Whether most servers that have all of this one's adapters have that one too."""
        fuller = [theirs for theirs in self.leaves.values() if theirs.keys() >= self.leaves[server].keys()]
        return adapter not in self.leaves[server] and 2 * sum(adapter in theirs for theirs in fuller) >= len(fuller)


def short(description: str) -> str:
    return re.sub(r"^MF0;(.*):.*", r"\1", description)


def false_claims(topology: Path, findings: list[dict[str, Any]]) -> list[str]:
    """The messages that the file does not bear out."""
    cabling, wrong = Cabling(topology), []
    for finding in findings:
        message = finding["message"]
        adapters = [end["node"].split()[:2] for end in finding["ports"] if short(end["node"]) not in cabling.switches]
        match finding["kind"]:
            case "crossed_rails":
                holds = bool(adapters) and all(cabling.is_misplaced(*adapter) for adapter in adapters)
            case "missing_rail":
                names = re.findall(r"have no (\S+) on|(\S+) is on \S+ in", message)
                holds = bool(names) and all(cabling.lacks(server, a or b) for server, _ in adapters for a, b in names)
                if leaf := re.search(r"by the names of the others is (\S+):", message):
                    holds = holds and leaf[1] not in cabling.switches
            case "unnamed_adapters":
                holds = int(message.split()[0].replace(",", "")) == cabling.nameless == len(adapters)
            case "slow_link" if "similar server" in message:
                holds = all(len({cabling.links[f"{server} {it}"] for it in cabling.leaves[server]}) > 1
                            for server, _ in adapters)
            case _:
                holds = True
        if not holds:
            wrong.append(message)
    return wrong


if __name__ == "__main__":
    sys.exit("\n".join(false_claims(Path(sys.argv[1]), json.load(sys.stdin)["findings"])) or 0)
