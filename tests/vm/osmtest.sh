#!/bin/bash
# rsm passes osmtest, and its whole tables, sent by the kernel's RMPP, are those of OpenSM on the same fabric.
# shellcheck source-path=SCRIPTDIR source-path=SCRIPTDIR/../tools/ibvm/tests
root=$(dirname "$0")/../..
SM="$(realpath -m "${RSM:-${CARGO_TARGET_DIR:-$root/target}/release/rsm}") -F /dev/null"
. "$(dirname "$0")/../tools/ibvm/tests/osmtest.sh"

queries=(NodeRecord LinkRecord PKeyTableRecord PathRecord)
# One line for each record, in no particular order. OpenSM reverses the bytes of a P_Key block's number.
table() {
    saquery -C sim1 --smkey 1 "$1" | tr -d '\n\t' | sed -E 's/(Block\.+)256/\11/g; s/[A-Za-z]*Record dump/\n/g' |
        grep . | sort
}

for query in "${queries[@]}"; do table "$query" > "$logs/$query.rsm"; done
kill -KILL %%
wait %% 2> /dev/null || true
rm "$logs/sm-sim0.log"
SM=opensm start_sm sim0 -d 2
eventually 'OpenSM takes over' grep -q 'SUBNET UP' "$logs/sm-sim0.log"
for query in "${queries[@]}"; do
    check "$query takes several segments" test "$(wc -l < "$logs/$query.rsm")" -ge 10
    check "and equals OpenSM's table" diff "$logs/$query.rsm" <(table "$query")
done
finish
