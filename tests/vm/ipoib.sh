#!/bin/bash
# The kernel's IPoIB works under rsm, in partitions too. Its packets bypass the switches here, so the trees are checked
# in their tables.
# shellcheck source-path=SCRIPTDIR source-path=SCRIPTDIR/../tools/ibvm/tests
root=$(dirname "$0")/../..
SM="$(realpath -m "${RSM:-${CARGO_TARGET_DIR:-$root/target}/release/rsm}") -F /dev/null"
. "$(dirname "$0")/../tools/ibvm/tests/ipoib.sh"

trees() {
    ibnetdiscover -C sim1 > "$logs/cables"
    dump_fts -C sim1 -M > "$logs/tables"
    saquery -C sim1 --smkey 1 MCMR > "$logs/members"
    python3 -S "$tests/../../trees.py" "$logs/cables" "$logs/tables" "$logs/members"
}
ctl() { "$RSMCTL" --socket /run/rsm/sim0:1.sock "$@"; }

eventually 'each receiver gets one copy from each member' prints '^0xc000 has 4 members' trees
eventually "the partition's tree has only its members" prints '^0xc001 has 3 members' trees
ibsim-console "Unlink $(trees | sed -n 's/^0xc000 .* uses //p')" > /dev/null
eventually 'the trees go round a pulled cable' prints '^0xc000 has 4 members' trees
check 'rsmctl lists the groups' prints 'ff12:401b:8002::ffff:ffff' ctl groups
ip -n host2 link set ib2 down
eventually 'a host that leaves is taken out of the tree' prints '^0xc000 has 3 members' trees
finish
