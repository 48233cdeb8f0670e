"""The same requests to OpenSM's SA and to rsm's, on one fabric. docs/sa.md lists each difference that is let pass.

ibsim's shim carries no RMPP, so these are requests for one record. tests/vm/osmtest.sh compares whole tables.
"""
import ipaddress
import itertools
import re
import sys
from typing import NamedTuple

import pytest

from rig import ROOT, RSM, bring_up, node_ids

GET, SET, DELETE = 0x01, 0x02, 0x15
INFORM, NODE, PORT, SWITCH, LFT, SM_INFO, LINK = 0x03, 0x11, 0x12, 0x14, 0x15, 0x18, 0x20
GUIDS, SERVICE, PKEYS, PATH, MEMBER = 0x30, 0x31, 0x33, 0x35, 0x38
# The shim delivers 168 bytes of a record.
SIZES = {INFORM: 36, NODE: 108, PORT: 68, SWITCH: 24, LFT: 72, SM_INFO: 25, LINK: 6, GUIDS: 72,
         SERVICE: 168, PKEYS: 72, PATH: 58, MEMBER: 50}
# The bytes of a record that may differ: ActCount, LinearFDBTop, and the MLID in the reply to a leave.
EXCUSED = {(GET, SM_INFO): range(20, 24), (GET, SWITCH): range(10, 12), (DELETE, MEMBER): range(36, 38)}
# In a switch's PortInfo, LocalPortNum is the port by which the manager's SMP came in, so it follows the directed route.
LOCAL_PORT_NUM = 32
LINK_LOCAL = 0xFE80 << 112


class Request(NamedTuple):
    attribute: int
    components: tuple[int, ...]
    # For each byte offset, a value and its width in bytes.
    fields: dict[int, tuple[int, int]]
    method: int = GET
    key: int = 0

    def encode(self):
        mad = bytearray(256)
        mad[:4] = bytes([1, 3, 2, self.method])
        mad[16:18], mad[36:44] = self.attribute.to_bytes(2), self.key.to_bytes(8)
        mad[48:56] = sum(1 << bit for bit in self.components).to_bytes(8)
        for offset, (value, width) in self.fields.items():
            mad[56 + offset:56 + offset + width] = value.to_bytes(width)
        return mad.hex()

    def outcome(self, reply, switches=()):
        """The reply's method and status, and the record that came with a success."""
        if reply == "silent":
            return reply
        mad = bytes.fromhex(reply)
        record = bytearray(mad[56:56 + SIZES[self.attribute]] if mad[4:6] == bytes(2) else b"")
        for offset in EXCUSED.get((self.method, self.attribute), []) if record else []:
            record[offset] = 0
        if self.attribute == PORT and int.from_bytes(record[:2]) in switches:
            record[LOCAL_PORT_NUM] = 0
        return f"{mad[3]:#x} {mad[4:6].hex()} {record.hex(' ', -4)}"


def fabric_requests(lids, sees_all):
    """What a limited member sees of a switch's ports, and what the key shows it, differ on purpose."""
    for lid in [*lids, max(lids) + 9]:
        about = {0: (lid, 2)}
        yield from (Request(attribute, (0,), about) for attribute in (NODE, SWITCH, SM_INFO))
        yield from (Request(attribute, (0, 1), about) for attribute in (LFT, GUIDS, PORT))
        if sees_all:
            yield from (Request(attribute, (0,), about) for attribute in (PORT, LINK))
            for attribute, port in itertools.product((PORT, LINK), (1, 4)):
                yield Request(attribute, (0, 1), about | {2: (port, 1)})
            yield from (Request(PKEYS, (0, 1, 2), about, key=key) for key in (0, 1))
    yield from (Request(attribute, (), {}) for attribute in (NODE, PORT, SWITCH))


def path_requests(lids, me, peer):
    for slid, dlid in itertools.product(lids, repeat=2):
        yield Request(PATH, (4, 5), {40: (dlid, 2), 42: (slid, 2)})
    ends = {8: (LINK_LOCAL | peer, 16), 24: (LINK_LOCAL | me, 16)}
    for pkey in (0xFFFF, 0x7FFF, 0x8002, 0x8003):
        yield Request(PATH, (2, 3, 10, 12, 13), ends | {49: (1, 1), 50: (pkey, 2)})
    for selector in range(4):
        for component, offset, codes in [(16, 54, range(7)), (20, 56, (5, 18, 19))]:
            for code in codes:
                yield Request(PATH, (2, 3, component, component + 1), ends | {offset: (selector << 6 | code, 1)})
        # OpenSM takes 120 Gb/s to be the rate below 100, and has no path with exactly a lower rate than the links'.
        for code in {1: (0, 2, 3, 17), 2: (0, 16, 17)}.get(selector, (0, 2, 3, 16, 17)):
            yield Request(PATH, (2, 3, 18, 19), ends | {55: (selector << 6 | code, 1)})
    yield Request(PATH, (2, 3, 15), ends | {53: (5, 1)})
    yield Request(PATH, (0, 2, 3), ends)
    yield Request(PATH, (2, 3), ends | {8: (LINK_LOCAL | 1, 16)})


def multicast_requests(me):
    join, create = (0, 1, 7, 16), (0, 1, 2, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 16)

    def member(method, components, mgid, state, pkey=0xFFFF, changed=None):
        fields = {0: (int(ipaddress.IPv6Address(mgid)), 16), 16: (LINK_LOCAL | me, 16), 32: (0xB1B, 4), 38: (0x84, 1),
                  40: (pkey, 2), 42: (0x83, 1), 43: (0x92, 1), 48: (0x20 | state, 1)}
        return Request(MEMBER, components, fields | (changed or {}), method)

    for pkey in (0xFFFF, 0x8002, 0x8003, 0x8004):
        broadcast, group = f"ff12:401b:{pkey:x}::ffff:ffff", f"ff12:401b:{pkey:x}::1"
        yield member(SET, join, broadcast, 1, pkey)
        yield member(GET, (0,), broadcast, 0)
        yield member(GET, (0, 1), broadcast, 0)._replace(key=int(pkey != 0x8003))
        yield Request(PATH, (2, 3), {8: (int(ipaddress.IPv6Address(broadcast)), 16), 24: (LINK_LOCAL | me, 16)})
        for method, states in [(SET, (4, 8, 3)), (DELETE, (4, 9, 2)), (SET, (1,)), (DELETE, (1,))]:
            yield from (member(method, create, group, state, pkey) for state in states)
    for changed in [{32: (7, 4)}, {38: (0x83, 1)}, {38: (0x04, 1)}, {42: (0x86, 1)}, {44: (0x10, 1)}, {39: (1, 1)},
                    {16: (1 << 120 | me, 16)}, {16: (LINK_LOCAL | 1, 16)}, {48: (0x20, 1)}, {38: (0x45, 1)}]:
        yield member(SET, create, "ff12:401b:ffff::ffff:ffff", 1, changed=changed)
    for mgid in ("fe12::1", "ff22::1", "ff12:a01b::1", "ff12:1234::1"):
        yield member(SET, join, mgid, 1)
        yield member(SET, create, mgid, 1)


def registration_requests(me):
    service = {0: (7, 8), 8: (LINK_LOCAL | me, 16), 24: (0xFFFF, 2), 28: (600, 4), 32: (9, 16), 48: (0x41, 1)}
    for method, components in [(GET, (0,)), (SET, (0,)), (SET, (0, 1, 2, 4, 5, 6)), (GET, (6,)), (GET, (5,)),
                               (DELETE, (0, 1, 2)), (DELETE, (0, 1, 2))]:
        yield Request(SERVICE, components, service, method)
    for subscribe, trap in [(0, 64), (1, 64), (1, 64), (2, 64), (0, 64), (0, 64), (1, 257)]:
        yield Request(INFORM, (), {16: (0xFFFF, 2), 22: (1, 1), 23: (subscribe, 1), 26: (trap, 2), 28: (1, 3)}, SET)


@pytest.mark.parametrize(("default", "lmc"), [("ALL=full", 0), ("ALL=limited, ALL_SWITCHES=full, SELF=full", 1)])
def test_the_replies_are_those_of_opensm(open_lab, default, lmc):
    lab = open_lab("fat2 4")
    hosts = [node for name, node in sorted(node_ids(lab.topology).items()) if name.startswith("node")]
    me, peer, stranger = (int(hosts[n][2:], 16) + 1 for n in (2, 5, 7))
    policy = lab.dir / "partitions.conf"
    policy.write_text(f"Default=0x7fff, ipoib : {default} ;\nOurs=2, ipoib : {me:#x}=limited, {peer:#x}=full ;\n"
                      f"Theirs=3, ipoib : {stranger:#x}=limited ;\n")
    outcomes, requests = [], []
    for command in ("opensm -d 2", f"{RSM} --no-perfmgr"):
        manager = bring_up(lab, f"{command} -F /dev/null -s 0 -l {lmc} -P {policy}")
        lab.settle(manager, quiet=0.5)
        if not requests:
            fabric = lab.run("ibnetdiscover").stdout
            lids = sorted({int(lid) for lid in re.findall(r"lid (\d+)", fabric)})
            switches = {int(lid) for lid in re.findall(r"^Switch.* lid (\d+)", fabric, re.MULTILINE)}
            requests = [*fabric_requests(lids, default == "ALL=full"), *path_requests(lids, me, peer),
                        *multicast_requests(me), *registration_requests(me)]
            (lab.dir / "requests").write_text("\n".join(request.encode() for request in requests))
        sm_lid = re.findall(r"sm lid (\d+)", lab.run("sminfo", hosts[2]).stdout)[0]
        replies = lab.run(f"{sys.executable} {ROOT}/tests/tools/saprobe.py requests {sm_lid}", hosts[2]).stdout.split()
        outcomes.append([request.outcome(reply, switches)
                         for request, reply in zip(requests, replies, strict=True)])
        manager.terminate()
        manager.wait()

    differences = [f"{request}\n  OpenSM {theirs}\n  rsm    {ours}"
                   for request, theirs, ours in zip(requests, *outcomes, strict=True) if theirs != ours]
    assert not differences, "\n".join(differences)
    answered = {request.attribute for request, ours in zip(requests, outcomes[1], strict=True) if " 0000 " in ours}
    assert answered == {request.attribute for request in requests}
