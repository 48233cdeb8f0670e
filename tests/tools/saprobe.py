"""saprobe.py REQUESTS SM_LID: send each line of a file, a MAD in hex, to the SA, and print its reply or `silent`."""
import ctypes
import sys
from pathlib import Path

MAD, SUBN_ADM, QKEY, WAIT_MS = 256, 3, 0x80010000, 20_000


def main() -> None:
    umad = ctypes.CDLL("libibumad.so.3")
    umad.umad_init()
    port = umad.umad_open_port(None, 0)
    agent = umad.umad_register(port, SUBN_ADM, 2, 0, None)
    if port < 0 or agent < 0:
        sys.exit("cannot open a port")
    header = umad.umad_size()
    for number, line in enumerate(Path(sys.argv[1]).read_text().split(), 1):
        mad = bytearray.fromhex(line).ljust(MAD, b"\0")
        mad[8:16] = number.to_bytes(8)
        buffer = ctypes.create_string_buffer(bytes(header) + mad)
        umad.umad_set_addr(buffer, int(sys.argv[2]), 1, 0, ctypes.c_uint(QKEY))
        umad.umad_send(port, agent, buffer, MAD, WAIT_MS, 0)
        failed = umad.umad_recv(port, buffer, ctypes.byref(ctypes.c_int(MAD)), WAIT_MS) < 0 or umad.umad_status(buffer)
        print("silent" if failed else buffer.raw[header:header + MAD].hex())
    umad.umad_close_port(port)


if __name__ == "__main__":
    main()
