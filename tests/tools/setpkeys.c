/* setpkeys: writes the first block of a P_Key table on ibsim, as a second manager would, so that a test can see it found.
 * cc -O2 -Wall -o setpkeys setpkeys.c -libumad
 *   setpkeys LID PORT KEY...    PORT is a switch's port, or 0. Entries past the last KEY are emptied.
 * Exit: 0, 1 if the Set failed, or 2 for bad input or set-up. */
#include <endian.h>
#include <infiniband/umad.h>
#include <infiniband/umad_sm.h>
#include <stdlib.h>

enum { MAD = 256, BLOCK = 32, WAIT_MS = 20000 };

int main(int argc, char **argv)
{
	/* It is not for a real fabric. */
	if (argc < 3 || argc > 3 + BLOCK || !getenv("IBSIM_SOCKNAME") || umad_init() < 0)
		return 2;
	int fd = umad_open_port(NULL, 0);
	int agent = fd < 0 ? -1 : umad_register(fd, UMAD_CLASS_SUBN_LID_ROUTED, 1, 0, NULL);
	void *buf = calloc(1, umad_size() + MAD);
	if (agent < 0 || !buf)
		return 2;

	struct umad_smp *smp = umad_get_mad(buf);
	*smp = (struct umad_smp){ .base_version = 1, .mgmt_class = UMAD_CLASS_SUBN_LID_ROUTED, .class_version = 1,
		.method = UMAD_METHOD_SET, .tid = htobe64(1), .attr_id = htobe16(UMAD_SM_ATTR_PKEY_TABLE),
		.attr_mod = htobe32(strtoul(argv[2], NULL, 0) << 16) };
	for (int at = 0; at < argc - 3; at++) {
		unsigned long key = strtoul(argv[3 + at], NULL, 0);
		smp->data[2 * at] = key >> 8;
		smp->data[2 * at + 1] = key;
	}
	umad_set_addr(buf, strtoul(argv[1], NULL, 0), 0, 0, 0);
	int length = MAD;
	int failed = umad_send(fd, agent, buf, MAD, WAIT_MS, 0) < 0 || umad_recv(fd, buf, &length, WAIT_MS) < 0 ||
		     umad_status(buf) || smp->status;
	umad_close_port(fd);
	return failed;
}
