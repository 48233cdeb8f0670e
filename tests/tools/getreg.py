"""Reads a register of a Mellanox device with mstflint's own code, and decodes it by mstflint's register database.

Debian's mstreg reads no register in-band, but the library for the same package's Python tools can.
usage, under ibsim's shim: getreg.py LID REGISTER_ID HEX_OF_ITS_FIRST_BYTES
"""
import ctypes
import re
import sys
import sysconfig
from functools import cache
from pathlib import Path

LIBRARY = Path("/usr/lib", str(sysconfig.get_config_var("MULTIARCH")), "mstflint/python_tools/cmtcr.so")
DATABASE = Path("/usr/share/mstflint/prm_dbs/switch/ext/register_access_table.adb")
SIZE = 256
GET = 1


def bits(text: str) -> int:
    """The database writes bytes, a dot and bits."""
    whole, _, rest = text.partition(".")
    return int(whole or "0", 16) * 8 + int(rest or "0")


@cache
def layout(node: str) -> dict[str, tuple[int, int]]:
    """Each field's offset from the most significant bit of the first byte, and its width."""
    table = re.search(rf'<node name="{node}".*?</node>', DATABASE.read_text(errors="replace"), re.S)
    assert table, f"the database has no {node}"
    fields = {}
    for name, rest in re.findall(r'<field name="(\w+)"(.*?)/>', table[0], re.S):
        attributes = dict(re.findall(r' (\w+)="([^"]*)"', rest))
        offset, width = bits(attributes["offset"]), bits(attributes["size"])
        # Within a word, the database counts from the least significant bit.
        fields[name] = (offset // 32 * 32 + 32 - offset % 32 - width if width < 32 else offset, width)
    return fields


def encode(node: str, **values: int) -> bytes:
    number = sum(value << SIZE * 8 - sum(layout(node)[name]) for name, value in values.items())
    return number.to_bytes(SIZE, "big")


def decode(node: str, data: bytes) -> dict[str, int]:
    number = int.from_bytes(data.ljust(SIZE, b"\0"), "big")
    return {name: (number >> (SIZE * 8 - at - width)) % (1 << width) for name, (at, width) in layout(node).items()}


def read(lid: int, register: int, start: bytes) -> bytes:
    library = ctypes.CDLL(str(LIBRARY))
    library.mopen.restype = ctypes.c_void_p
    device = ctypes.c_void_p(library.mopen(f"lid-{lid}".encode()))
    assert device, f"cannot open LID {lid}"
    data, status = ctypes.create_string_buffer(start, SIZE + 1), ctypes.c_int()
    failed = library.mib_send_gmp_access_reg_mad(device, data, SIZE, register, GET, ctypes.byref(status))
    assert (failed, status.value) == (0, 0), (failed, status.value)
    return data.raw[:SIZE]


if __name__ == "__main__":
    print(read(int(sys.argv[1]), int(sys.argv[2], 0), bytes.fromhex(sys.argv[3])).hex())
